package store

import (
	"errors"
	"fmt"
	"strings"
)

// Capabilities is a set of the optional interfaces. It has no member for
// [Batcher], as loops do the same.
type Capabilities uint8

// The capabilities, each of which stands for an interface.
const (
	CanClear  Capabilities = 1 << iota // Clearer
	CanUpdate                          // Updater
	CanScan                            // Scanner
	CanClaim                           // Claimer
	CanWatch                           // Watcher
)

// String names the interfaces, as in "store.Claimer and store.Watcher".
func (c Capabilities) String() string {
	var names []string
	for bit, name := range []string{"Clearer", "Updater", "Scanner", "Claimer", "Watcher"} {
		if c&(1<<bit) != 0 {
			names = append(names, "store."+name)
		}
	}
	return strings.Join(names, " and ")
}

// lacking returns c unless basic is an I.
func lacking[I any](basic Basic, c Capabilities) Capabilities {
	if _, has := basic.(I); has {
		return 0
	}
	return c
}

// need returns an error if the store lacks any of what a feature needs.
func (n *adapted) need(feature string, needs Capabilities) error {
	if missing := n.terms.Lacks & needs; missing != 0 {
		return fmt.Errorf("store: %s needs %v, which %T does not implement: %w", feature, missing, n.Basic, errors.ErrUnsupported)
	}
	return nil
}

// serves returns an error for each option of the cache that the store cannot honour.
func (n *adapted) serves(spec Spec) error {
	var refusals []error
	for _, option := range []struct {
		set   bool
		name  string
		needs Capabilities
	}{
		{spec.Grace > 0, "StaleIfError", CanClaim},
		{spec.Ages, "RefreshAfter", CanClaim},
		{spec.Absences, "NotFoundTTL", CanClaim},
		{spec.Copies, "a local tier", CanClaim | CanWatch},
	} {
		if option.set {
			refusals = append(refusals, n.need(option.name, option.needs))
		}
	}
	return errors.Join(refusals...)
}
