package strategies

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/cespare/xxhash/v2"
)

// Limits on what New accepts.
const (
	MaxNodes  = 1 << 16
	MaxWeight = 1_000_000
)

// A Node is a place for keys.
type Node struct {
	// Name is what placement depends on, so a node can change its address and
	// keep its keys.
	Name string
	// Weight sets the node's share of the keys, relative to the other weights.
	// Zero means 1, or 100 under the Predis strategies.
	Weight int
}

// A Strategy decides which node owns each key. Pass it to [New], which adds
// validation and a ranking of the nodes that take over.
type Strategy interface {
	// Locator prepares lookups over nodes, which New has checked and given
	// their default weights.
	Locator(nodes []Node) (Locator, error)
}

// A Locator returns the index of the node that owns key. Any other number, such
// as -1, leaves the key to rendezvous hashing. It is called from many
// goroutines, must give the same answer in every process, and must not keep key.
type Locator func(key []byte) int

// A Placement is a strategy applied to a list of nodes. It is immutable, and
// names nodes by their index in that list.
//
// Each key ranks all nodes: first its owner, then the rest by weighted
// rendezvous hashing of the key's hashed part. Health plays no part in the
// ranking, so a node that goes down gives up only its own keys, they spread over
// the survivors, and they come back with it.
type Placement struct {
	// A lookup goes: key -> hashed part -> hash -> partition or point -> node.
	// Only numbers cross an interface, so keys do not escape to the heap.
	spec       *spec
	nodes      []Node
	tags       Tags
	hash       Hash
	ranges     rangeIndex      // consulted first; nil without Range
	partitions *partitionTable // at most one of these three is set;
	picker     picker          // with none, the ranking
	custom     Locator         // chooses the owner too
	ranking    ranking

	emptyHashesToZero bool // as in twemproxy, whatever the hash
}

// A picker maps a key's hash to a node.
type picker interface{ pick(hash uint64) int }

// New places keys on nodes by the strategy s. A nil s means [Rendezvous].
// It refuses a strategy with partitions that leaves a node without keys.
func New(s Strategy, nodes []Node) (*Placement, error) {
	p, err := specOf(s).place(nodes)
	if err != nil {
		return nil, fmt.Errorf("strategies: %w", err)
	}
	return p, nil
}

// checkNodes returns a copy of nodes with every weight filled in.
func checkNodes(nodes []Node, defaultWeight int) ([]Node, error) {
	if len(nodes) == 0 {
		return nil, errors.New("the node list is empty")
	}
	if len(nodes) > MaxNodes {
		return nil, fmt.Errorf("%d nodes are more than the limit of %d", len(nodes), MaxNodes)
	}
	nodes = slices.Clone(nodes)
	seen := make(map[string]bool, len(nodes))
	for i, node := range nodes {
		switch {
		case node.Name == "":
			return nil, fmt.Errorf("node %d of %d has no name", i+1, len(nodes))
		case seen[node.Name]:
			return nil, fmt.Errorf("duplicate node name %q", node.Name)
		case node.Weight < 0 || node.Weight > MaxWeight:
			return nil, fmt.Errorf("node %q has weight %d; want 1 to %d", node.Name, node.Weight, MaxWeight)
		case node.Weight == 0:
			nodes[i].Weight = defaultWeight
		}
		seen[node.Name] = true
	}
	return nodes, nil
}

func totalWeight(nodes []Node) (total int64) {
	for _, node := range nodes {
		total += int64(node.Weight)
	}
	return total
}

func indexByName(nodes []Node) map[string]int {
	index := make(map[string]int, len(nodes))
	for i, node := range nodes {
		index[node.Name] = i
	}
	return index
}

// sortedIndexes returns the indexes of nodes in the order that compare gives.
func sortedIndexes(nodes []Node, compare func(a, b Node) int) []int {
	order := make([]int, len(nodes))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return compare(nodes[a], nodes[b]) })
	return order
}

// Nodes returns the nodes in the order given to New, with default weights
// filled in.
func (p *Placement) Nodes() []Node { return slices.Clone(p.nodes) }

// Owner returns the index of the node that owns key while all nodes are up.
func (p *Placement) Owner(key string) int {
	node, _, _ := p.locate(key)
	return node
}

// OwnerBytes is Owner for a key in a buffer, which may be on the stack.
func (p *Placement) OwnerBytes(key []byte) int {
	return p.Owner(unsafe.String(unsafe.SliceData(key), len(key)))
}

// Route returns the first node in key's ranking that is up, or -1 if none is.
// It appends to above the nodes that rank higher, best first, and returns the
// result. Node i is up if up[i] is true, so a nil up yields the whole ranking.
func (p *Placement) Route(key string, up []bool, above []int) (int, []int) {
	first, hashed, _ := p.locate(key)
	if isUp(up, first) {
		return first, above
	}
	return p.ranking.takeOver(xxhash.Sum64String(hashed), first, up, append(above, first))
}

func isUp(up []bool, node int) bool { return node < len(up) && up[node] }

// A Location explains where a key lives.
type Location struct {
	// Node is the index of the owner while all nodes are up.
	Node int
	// Hashed is the part of the key that placed it: its hash tag, or all of it.
	// Keys with the same Hashed and Partition rank the nodes alike.
	Hashed string
	// Partition is the key's partition or Cluster slot, or -1 if it has none.
	Partition int
}

// Locate returns key's owner, and what led to it.
func (p *Placement) Locate(key string) Location {
	node, hashed, partition := p.locate(key)
	return Location{Node: node, Hashed: hashed, Partition: partition}
}

func (p *Placement) locate(key string) (node int, hashed string, partition int) {
	hashed = p.tags.hashed(key)
	if p.ranges != nil {
		if node, ok := p.ranges.find(hashed); ok {
			return node, hashed, -1
		}
	}
	if t := p.partitions; t != nil {
		if t.namedByTags {
			if tag, partition, ok := t.named(key, hashed); ok {
				return int(t.owners[partition]), tag, partition
			}
		}
		partition = t.of(p.hash.sum(hashed))
		return int(t.owners[partition]), hashed, partition
	}
	if p.picker != nil {
		if hashed == "" && p.emptyHashesToZero {
			return p.picker.pick(0), hashed, -1
		}
		return p.picker.pick(p.hash.sum(hashed)), hashed, -1
	}
	if p.custom != nil {
		if node = withCopy(hashed, p.custom); node >= 0 && node < len(p.nodes) {
			return node, hashed, -1
		}
	}
	return p.ranking.best(xxhash.Sum64String(hashed)), hashed, -1
}

var keyBuffers = sync.Pool{New: func() any { return new([]byte) }}

// withCopy calls use on a copy of key, so that key itself does not escape.
func withCopy[Key string | []byte, Result any](key Key, use func([]byte) Result) Result {
	buf := keyBuffers.Get().(*[]byte)
	*buf = append((*buf)[:0], key...)
	result := use(*buf)
	keyBuffers.Put(buf)
	return result
}

func compareNames(a, b Node) int { return strings.Compare(a.Name, b.Name) }
