package load

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/shardcache/shardcache/internal/engine"
)

// The errors that package shardcache exports.
var (
	ErrNotFound = errors.New("shardcache: not found")
	ErrCycle    = errors.New("shardcache: a load would wait for itself")
)

var (
	// errPending is the Err of a request or a job that has no outcome yet.
	errPending = errors.New("shardcache: no outcome yet")
	// errAbandoned ends a load that nobody waits for. Whoever joins it too late starts over.
	errAbandoned    = errors.New("shardcache: the load was cancelled, as nobody waits for it")
	errLoaderExited = errors.New("shardcache: the loader called runtime.Goexit")
	errNilLoader    = errors.New("shardcache: the loader is nil")
)

// ErrOf returns ErrNotFound for an entry that records a missing key.
func ErrOf(meta *engine.Meta) error {
	if meta.IsAbsent() {
		return ErrNotFound
	}
	return nil
}

// wrapsSeveral is the type of an error that fmt.Errorf makes from several %w.
var wrapsSeveral = reflect.TypeOf(fmt.Errorf("%w%w", errPending, errPending))

// saysOnlyNotFound reports whether err is ErrNotFound with no failure joined to it.
// fmt.Errorf("%w: %w", ErrNotFound, sql.ErrNoRows) tells of one event, whereas
// errors.Join and its like list several.
func saysOnlyNotFound(err error) bool {
	switch wrapper := err.(type) { //nolint:errorlint // it walks the tree itself
	case interface{ Unwrap() []error }:
		if reflect.TypeOf(err) == wrapsSeveral {
			return slices.ContainsFunc(wrapper.Unwrap(), saysOnlyNotFound)
		}
		if slices.ContainsFunc(wrapper.Unwrap(), func(part error) bool { return !saysOnlyNotFound(part) }) {
			return false
		}
	case interface{ Unwrap() error }:
		if inner := wrapper.Unwrap(); errors.Is(inner, ErrNotFound) {
			return saysOnlyNotFound(inner)
		}
	}
	return errors.Is(err, ErrNotFound)
}

// asFailure returns err in a form that nobody can take for ErrNotFound.
func asFailure(err error) error {
	if errors.Is(err, ErrNotFound) {
		return &failure{err}
	}
	return err
}

// A failure matches all that its cause does, except ErrNotFound.
type failure struct{ cause error }

func (f *failure) Error() string { return "shardcache: the loader failed: " + f.cause.Error() }

func (f *failure) Is(target error) bool { return target != ErrNotFound && errors.Is(f.cause, target) }

func (f *failure) As(target any) bool { return errors.As(f.cause, target) }
