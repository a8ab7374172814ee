package strategies

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/buraksezer/consistent"
	"github.com/cespare/xxhash/v2"
)

// BoundedOptions tunes [Bounded]. A zero field takes its default.
type BoundedOptions struct {
	// Partitions is the number of units that are dealt out to the nodes. The
	// default is 7919. There must be enough for every node to get one.
	Partitions int
	// Replicas is the number of points on the ring for each node. The default
	// is 160.
	Replicas int
	// Load caps a node's partitions at this multiple of the mean, rounded up.
	// The default is 1.25.
	Load float64
}

// Bounded is consistent hashing with bounded loads. It places keys as
// github.com/buraksezer/consistent does with XXHash and the same settings, after
// applying RedisTags. Weights must be equal. It takes up to 1,024 nodes.
//
// That library sorts its ring again for each node, so the time to build grows
// with the square of the nodes. It is seconds at the limit.
func Bounded(opts BoundedOptions) Strategy {
	s := newSpec(bounded)
	s.partitions = cmp.Or(opts.Partitions, s.partitions)
	s.replicas = cmp.Or(opts.Replicas, s.replicas)
	s.load = cmp.Or(opts.Load, s.load)
	return s
}

const (
	maxBoundedNodes  = 1024
	maxBoundedPoints = 160 * maxBoundedNodes
	maxBoundedLoad   = 1000
)

var bounded = &algorithm{
	name: "bounded", options: []string{optionPartitions, optionReplicas, optionLoad}, hash: XXHash, tags: RedisTags(),
	defaults: func(s *spec) { s.partitions, s.replicas, s.load = 7919, 160, 1.25 },
	check: func(s *spec) error {
		if s.replicas < 1 || s.replicas > maxBoundedPoints {
			return fmt.Errorf("replicas is %d; want 1 to %d", s.replicas, maxBoundedPoints)
		}
		if inRange := s.load >= 1 && s.load <= maxBoundedLoad; !inRange { // also catches NaN
			return fmt.Errorf("load is %v; want 1 to %d", s.load, maxBoundedLoad)
		}
		return checkPartitionCount(s.partitions)
	},
	build: buildBounded,
}

type boundedMember struct {
	name string
	node uint16
}

func (m *boundedMember) String() string { return m.name }

type boundedHasher struct{}

func (boundedHasher) Sum64(b []byte) uint64 { return xxhash.Sum64(b) }

func buildBounded(s *spec, p *Placement) error {
	switch n := len(p.nodes); {
	case n > maxBoundedNodes:
		return fmt.Errorf("%d nodes are more than its limit of %d", n, maxBoundedNodes)
	case n*s.replicas > maxBoundedPoints:
		return fmt.Errorf("%d nodes with %d replicas are more than its limit of %d points", n, s.replicas, maxBoundedPoints)
	case n > s.partitions:
		return fmt.Errorf("%d partitions are too few for %d nodes", s.partitions, n)
	}
	p.partitions = &partitionTable{owners: make([]uint16, s.partitions)}
	return dealBounded(s, p.partitions.owners, p.nodes)
}

var errNoRoom = errors.New("colliding points leave no room for some partitions; raise load or replicas")

// dealBounded copies the library's table, whose own lookups take a lock.
func dealBounded(s *spec, owners []uint16, nodes []Node) (err error) {
	defer func() {
		if recover() != nil { // its only panic under checked settings
			err = errNoRoom
		}
	}()
	var members []consistent.Member
	for _, i := range sortedIndexes(nodes, compareNames) {
		members = append(members, &boundedMember{name: nodes[i].Name, node: uint16(i)})
	}
	built := consistent.New(members, consistent.Config{
		Hasher: boundedHasher{}, PartitionCount: s.partitions, ReplicationFactor: s.replicas, Load: s.load,
	})
	for partition := range owners {
		owners[partition] = built.GetPartitionOwner(partition).(*boundedMember).node
	}
	return nil
}
