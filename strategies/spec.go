package strategies

import (
	"errors"
	"fmt"
	"slices"
)

// An algorithm is one built-in way to place keys, with its default settings.
type algorithm struct {
	name     string
	options  []string // those of its text form, besides tag
	hash     Hash
	hashes   []Hash // those that it takes, if not all
	tags     Tags
	weighted bool // it can honour unequal weights
	weight   int  // of a node that states none, if not 1
	defaults func(*spec)
	check    func(*spec) error
	build    func(*spec, *Placement) error
}

// algorithms lists what Parse knows, in the order of Names.
var algorithms = []*algorithm{
	rendezvous, jumpHash, bounded, modulo, presharded, cluster,
	ketama, modula, redisRB4, redisRB5, predisHashRing, predisKetama,
}

// external stands for a user's Strategy.
var external = &algorithm{name: "custom", weighted: true, build: func(s *spec, p *Placement) (err error) {
	if p.custom, err = s.custom.Locator(p.Nodes()); err == nil && p.custom == nil {
		err = fmt.Errorf("%T returned a nil Locator", s.custom)
	}
	return err
}}

// A spec is an algorithm with its settings. It is the only Strategy in this
// package, so no other type can pass for a built-in one, even by embedding it.
// It does not change once it has been handed out.
type spec struct {
	algorithm  *algorithm
	hash       Hash
	tags       Tags
	partitions int
	replicas   int
	load       float64
	table      []PartitionRange // sorted, with neighbours merged
	ranges     []IDRange        // sorted; the rest describes their fallback
	custom     Strategy
	err        error // a constructor's complaint, which New reports
}

func newSpec(a *algorithm) *spec {
	s := &spec{algorithm: a, hash: a.hash, tags: a.tags}
	if a.defaults != nil {
		a.defaults(s)
	}
	return s
}

func (s *spec) withHash(h Hash) *spec {
	if h != 0 {
		s.hash = h
	}
	return s
}

// specOf returns a spec for s that the caller may change.
func specOf(s Strategy) *spec {
	switch s := s.(type) {
	case nil:
		return newSpec(rendezvous)
	case *spec:
		clone := *s
		return &clone
	}
	return &spec{algorithm: external, custom: s}
}

// Locator lets a user's strategy delegate to a built-in one.
func (s *spec) Locator(nodes []Node) (Locator, error) {
	p, err := New(s, nodes)
	if err != nil {
		return nil, err
	}
	return p.OwnerBytes, nil
}

// check finds the faults that do not depend on the nodes.
func (s *spec) check() error {
	if err := errors.Join(s.err, s.tags.err, checkRanges(s.ranges)); err != nil {
		return err
	}
	if s.hash != s.algorithm.hash {
		if err := s.hash.check(); err != nil {
			return err
		}
		if _, err := s.algorithm.parseHash(s.hash.String()); err != nil {
			return fmt.Errorf("%s: %w", s.algorithm.name, err)
		}
	}
	if s.algorithm.check != nil {
		if err := s.algorithm.check(s); err != nil {
			return fmt.Errorf("%s: %w", s.algorithm.name, err)
		}
	}
	return nil
}

func (s *spec) place(nodes []Node) (*Placement, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	a := s.algorithm
	nodes, err := checkNodes(nodes, max(a.weight, 1))
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(nodes, func(n Node) bool { return n.Weight != nodes[0].Weight }); i >= 0 && !a.weighted {
		return nil, fmt.Errorf("%s needs equal weights, but %q has %d and %q has %d",
			a.name, nodes[0].Name, nodes[0].Weight, nodes[i].Name, nodes[i].Weight)
	}
	p := &Placement{spec: s, nodes: nodes, tags: s.tags, hash: s.hash, ranking: newRanking(nodes)}
	if p.ranges, err = newRangeIndex(s.ranges, nodes); err != nil {
		return nil, err
	}
	if a.build != nil {
		if err := a.build(s, p); err != nil {
			return nil, fmt.Errorf("%s: %w", a.name, err)
		}
	}
	if err := p.checkNoNodeIsEmpty(); err != nil {
		return nil, fmt.Errorf("%s: %w", a.name, err)
	}
	return p, nil
}
