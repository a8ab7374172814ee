package strategies

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A PartitionRange gives a node the partitions or slots First to Last, inclusive.
type PartitionRange struct {
	First, Last int
	Node        string
}

// PreshardedOptions tunes [Presharded]. A zero field takes its default.
type PreshardedOptions struct {
	// Partitions is the fixed number of partitions, at least twice the number
	// of nodes. The default is 4096.
	Partitions int
	// Hash maps keys to partitions. The default is CRC32.
	Hash Hash
	// Table gives every partition its node. Without one the strategy is
	// ordered: the first node starts with all partitions, and each further node
	// takes its share from the fullest.
	Table []PartitionRange
}

// Presharded puts a key in the partition hash mod Partitions, under RedisTags,
// and gives whole partitions to nodes. A key that ends in a partition's number
// in braces, or has one as its hash tag, lives in that partition: see
// [Placement.TagKey]. A node added at the end of the list takes as few
// partitions as will balance; [Placement.Rebalance] does that for any change.
func Presharded(opts PreshardedOptions) Strategy {
	s := newSpec(presharded).withHash(opts.Hash)
	s.partitions = cmp.Or(opts.Partitions, s.partitions)
	s.table = tidyTable(opts.Table)
	return s
}

// ClusterSlots puts a key in one of Redis Cluster's 16,384 slots. The table
// gives every slot its node. Without one the strategy is ordered: the nodes get
// consecutive slots in proportion to their weights.
func ClusterSlots(table ...PartitionRange) Strategy {
	s := newSpec(cluster)
	s.table = tidyTable(table)
	return s
}

const (
	clusterSlots  = 16384
	maxPartitions = 1 << 17
)

var presharded = &algorithm{
	name: "presharded", options: []string{optionPartitions, optionHash, optionTable}, hash: CRC32, tags: RedisTags(), weighted: true,
	defaults: func(s *spec) { s.partitions = 4096 },
	check: func(s *spec) error {
		if s.hash == CRC16 && s.partitions > 1<<16 {
			return fmt.Errorf("crc16 cannot reach %d partitions", s.partitions)
		}
		return checkTable(s)
	},
	build: func(s *spec, p *Placement) error {
		if s.partitions < 2*len(p.nodes) {
			return fmt.Errorf("%d partitions are too few for %d nodes; want at least twice as many", s.partitions, len(p.nodes))
		}
		p.partitions = &partitionTable{namedByTags: true}
		return p.partitions.fill(s, p.nodes, dealInOrder)
	},
}

var cluster = &algorithm{
	name: "cluster", options: []string{optionTable}, hash: CRC16, tags: RedisTags(), weighted: true,
	defaults: func(s *spec) { s.partitions = clusterSlots },
	check:    checkTable,
	build: func(s *spec, p *Placement) error {
		if len(p.nodes) > clusterSlots {
			return fmt.Errorf("%d slots are too few for %d nodes", clusterSlots, len(p.nodes))
		}
		p.partitions = new(partitionTable)
		return p.partitions.fill(s, p.nodes, dealConsecutively)
	},
}

// A partitionTable holds each partition's node.
type partitionTable struct {
	owners      []uint16
	namedByTags bool // "{5}" means partition 5
}

func (t *partitionTable) of(hash uint64) int { return int(hash % uint64(len(t.owners))) }

// named returns the partition that key names, and the digits that do so. A final
// "{5}" outranks the hash tag, so that TagKey works on keys that hold braces.
func (t *partitionTable) named(key, hashed string) (tag string, partition int, ok bool) {
	if strings.HasSuffix(key, "}") {
		if i := strings.LastIndexByte(key, '{'); i >= 0 {
			tag = key[i+1 : len(key)-1]
			if partition, ok = t.parse(tag); ok {
				return tag, partition, true
			}
		}
	}
	if len(hashed) == len(key) {
		return "", 0, false
	}
	partition, ok = t.parse(hashed)
	return hashed, partition, ok
}

func (t *partitionTable) parse(digits string) (int, bool) {
	n, ok := parseID(digits)
	return int(n), ok && n < uint64(len(t.owners)) && (digits[0] != '0' || digits == "0")
}

// fill takes the owners from the spec's table, or from deal if it has none.
func (t *partitionTable) fill(s *spec, nodes []Node, deal func(owners []uint16, nodes []Node)) error {
	t.owners = make([]uint16, s.partitions)
	if len(s.table) == 0 {
		deal(t.owners, nodes)
		return nil
	}
	index := indexByName(nodes)
	for _, r := range s.table {
		node, ok := index[r.Node]
		if !ok {
			return fmt.Errorf("%v names an unknown node", r)
		}
		for partition := r.First; partition <= r.Last; partition++ {
			t.owners[partition] = uint16(node)
		}
	}
	return nil
}

// checkNoNodeIsEmpty refuses a node that has neither a partition nor a range.
// Other tools' rings have no partitions, and are reproduced as they are.
func (p *Placement) checkNoNodeIsEmpty() error {
	if p.partitions == nil {
		return nil
	}
	hasKeys := make([]bool, len(p.nodes))
	for _, owner := range p.partitions.owners {
		hasKeys[owner] = true
	}
	for _, spans := range p.ranges {
		for _, span := range spans {
			hasKeys[span.node] = true
		}
	}
	empty := slices.Index(hasKeys, false)
	if empty < 0 {
		return nil
	}
	remedy := "bring the weights closer together"
	switch {
	case len(p.spec.table) > 0:
		remedy = "give it some in the table, or take it off the list"
	case slices.Contains(p.spec.algorithm.options, optionLoad):
		remedy = "raise partitions or replicas, or lower load"
	}
	return errEmptyNode(p.nodes[empty], len(p.partitions.owners), remedy)
}

func errEmptyNode(node Node, partitions int, remedy string) error {
	return fmt.Errorf("node %q gets none of the %d partitions, and so no keys; %s", node.Name, partitions, remedy)
}

// String returns the range as it stands in a strategy's text form.
func (r PartitionRange) String() string {
	span := strconv.Itoa(r.First)
	if r.Last != r.First {
		span += "-" + strconv.Itoa(r.Last)
	}
	return span + "=" + quote(r.Node)
}

// tidyTable returns the one way to write table: sorted, with neighbours merged.
func tidyTable(table []PartitionRange) (tidy []PartitionRange) {
	byFirst := func(a, b PartitionRange) int { return cmp.Compare(a.First, b.First) }
	for _, r := range slices.SortedStableFunc(slices.Values(table), byFirst) {
		if n := len(tidy); n > 0 {
			if prev := &tidy[n-1]; prev.Node == r.Node && prev.First <= prev.Last && prev.Last+1 == r.First && r.First <= r.Last {
				prev.Last = r.Last
				continue
			}
		}
		tidy = append(tidy, r)
	}
	return tidy
}

func checkPartitionCount(n int) error {
	if n < 1 || n > maxPartitions {
		return fmt.Errorf("partitions is %d; want 1 to %d", n, maxPartitions)
	}
	return nil
}

func checkTable(s *spec) error {
	if err := checkPartitionCount(s.partitions); err != nil || len(s.table) == 0 {
		return err
	}
	next := 0
	for i, r := range s.table {
		switch {
		case r.First > r.Last:
			return fmt.Errorf("%v ends before it starts", r)
		case r.First < 0 || r.Last >= s.partitions:
			return fmt.Errorf("%v lies outside 0-%d", r, s.partitions-1)
		case r.First < next:
			return fmt.Errorf("%v overlaps %v", r, s.table[i-1])
		case r.First > next:
			return fmt.Errorf("the table gives %d-%d to no node", next, r.First-1)
		}
		next = r.Last + 1
	}
	if next < s.partitions {
		return fmt.Errorf("the table gives %d-%d to no node", next, s.partitions-1)
	}
	return nil
}

// TagKey appends key's partition to it, as in "my-cool-document{5}". The result
// lives in that partition, also with a prefix such as "idx:" put before it. It
// fails unless the strategy is [Presharded], or if a [Range] has taken the key.
func (p *Placement) TagKey(key string) (string, error) {
	if p.spec.algorithm != presharded {
		return "", errors.New("strategies: only a presharded placement tags keys with their partition")
	}
	partition := p.Locate(key).Partition
	tagged := key + "{" + strconv.Itoa(partition) + "}"
	if partition < 0 || p.Locate(tagged).Partition != partition {
		return "", fmt.Errorf("strategies: key %.64q is placed by a range, not in a partition", key)
	}
	return tagged, nil
}
