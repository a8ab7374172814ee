package strategies

import (
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"slices"
)

// dealConsecutively gives the nodes runs of partitions, with each boundary
// rounded to the nearest.
func dealConsecutively(owners []uint16, nodes []Node) {
	total := totalWeight(nodes)
	var sum, next int64
	for i, node := range nodes {
		sum += int64(node.Weight)
		for end := (2*sum*int64(len(owners)) + total) / (2 * total); next < end; next++ {
			owners[next] = uint16(i)
		}
	}
}

// A holding is the partitions that one node has so far.
type holding struct {
	node       int
	weight     int64
	partitions []int32
}

// load is the node's partitions for each unit of weight, as a numerator over
// weight. Counting the last partition as a half (Sainte-Laguë's rule) favours
// neither heavy nor light nodes.
func (h *holding) load() int64 { return 2*int64(len(h.partitions)) - 1 }

// fullestFirst is a heap.Interface.
type fullestFirst []*holding

func (f fullestFirst) Len() int      { return len(f) }
func (f fullestFirst) Swap(i, j int) { f[i], f[j] = f[j], f[i] }
func (f *fullestFirst) Push(h any)   { *f = append(*f, h.(*holding)) }

func (f fullestFirst) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(f[i].load()*f[j].weight, f[j].load()*f[i].weight), f[i].node-f[j].node) > 0
}

func (f *fullestFirst) Pop() any {
	last := (*f)[len(*f)-1]
	*f = (*f)[:len(*f)-1]
	return last
}

// dealInOrder replays the growth of the list, node by node, so the table for a
// longer list differs only in what the added nodes took.
func dealInOrder(owners []uint16, nodes []Node) {
	first := &holding{weight: int64(nodes[0].Weight)}
	for partition := range owners {
		first.partitions = append(first.partitions, int32(partition))
	}
	holdings := fullestFirst{first}
	for i := 1; i < len(nodes); i++ {
		taker := &holding{node: i, weight: int64(nodes[i].Weight)}
		for giver := holdings[0]; (taker.load()+2)*giver.weight < giver.load()*taker.weight; giver = holdings[0] {
			last := len(giver.partitions) - 1
			owners[giver.partitions[last]] = uint16(i)
			taker.partitions = append(taker.partitions, giver.partitions[last])
			giver.partitions = giver.partitions[:last]
			heap.Fix(&holdings, 0)
		}
		heap.Push(&holdings, taker)
	}
}

// Rebalance returns p's strategy with a table for another list of nodes. The
// table gives each node its weighted share, to within one partition, and moves
// as few partitions as that allows. Keep its text form: it cannot be derived
// from the list alone. The strategy must be [Presharded] or [ClusterSlots].
func (p *Placement) Rebalance(nodes []Node) (Strategy, error) {
	if !slices.Contains(p.spec.algorithm.options, optionTable) {
		return nil, errors.New("strategies: only presharded and cluster placements have a table to rebalance")
	}
	nodes, err := checkNodes(nodes, 1)
	if err != nil {
		return nil, fmt.Errorf("strategies: %w", err)
	}
	index, held := indexByName(nodes), make([]int, len(nodes))
	for _, owner := range p.partitions.owners {
		if i, stays := index[p.nodes[owner].Name]; stays {
			held[i]++
		}
	}
	room := quotas(len(p.partitions.owners), nodes, held)
	if i := slices.Index(room, 0); i >= 0 {
		return nil, fmt.Errorf("strategies: %w", errEmptyNode(nodes[i], len(p.partitions.owners), "use fewer nodes, or bring the weights closer together"))
	}
	table := make([]PartitionRange, len(p.partitions.owners))
	for partition, owner := range p.partitions.owners {
		table[partition] = PartitionRange{First: partition, Last: partition}
		if i, stays := index[p.nodes[owner].Name]; stays && room[i] > 0 {
			table[partition].Node = nodes[i].Name
			room[i]--
		}
	}
	taker := 0
	for partition := range table {
		if table[partition].Node == "" {
			for room[taker] == 0 {
				taker++
			}
			table[partition].Node = nodes[taker].Name
			room[taker]--
		}
	}
	s := specOf(p.spec)
	s.table = tidyTable(table)
	if _, err := New(s, nodes); err != nil {
		return nil, err
	}
	return s, nil
}

// quotas rounds each node's exact share of the partitions down or up. It rounds
// up first for nodes that already hold the extra partition, which saves a move.
func quotas(partitions int, nodes []Node, held []int) []int {
	type claim struct {
		node, saves int
		remainder   int64
	}
	var claims []claim
	quota, total, spare := make([]int, len(nodes)), totalWeight(nodes), partitions
	for i, node := range nodes {
		share := int64(partitions) * int64(node.Weight)
		quota[i] = int(share / total)
		spare -= quota[i]
		if share%total != 0 {
			claims = append(claims, claim{node: i, saves: min(max(held[i]-quota[i], 0), 1), remainder: share % total})
		}
	}
	slices.SortStableFunc(claims, func(a, b claim) int {
		return cmp.Or(b.saves-a.saves, cmp.Compare(b.remainder, a.remainder))
	})
	for _, c := range claims[:spare] {
		quota[c.node]++
	}
	return quota
}
