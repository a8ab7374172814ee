package registry

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/shardcache/shardcache/strategies"
)

// samples is the number of keys by which placements are compared. One more node
// beside a thousand takes about ten of them. It is part of the stored format.
const samples = 10_000

// A Layout is how a client spreads keys over nodes. Two are compared by where keys
// go, so names, order and strategy matter only as far as they move a key.
type Layout struct {
	record record
	// shares numbers the nodes, by name, in the order in which the samples reach them.
	// A node that none reaches has zero.
	shares map[string]int
}

// NewLayout returns the layout of a placement, which was made with the strategy.
// A layout replaces those of lower versions.
func NewLayout(p *strategies.Placement, strategy strategies.Strategy, version uint) *Layout {
	l := &Layout{record: record{Format: format, Version: version, Strategy: "custom"}, shares: map[string]int{}}
	if text, builtin := strategies.Format(strategy); builtin {
		l.record.Strategy = text[:min(len(text), maxStrategyText)]
	}
	nodes := p.Nodes()
	for _, n := range nodes {
		l.record.Nodes = append(l.record.Nodes, node(n))
	}
	owners := binary.AppendUvarint(nil, uint64(len(nodes)))
	for i := range samples {
		key := strconv.Itoa(i * i)
		if i%4 == 0 {
			key = "{" + key + "}tagged"
		}
		owner := nodes[p.Owner(key)].Name
		if l.shares[owner] == 0 {
			l.shares[owner] = len(l.shares) + 1
		}
		owners = binary.AppendUvarint(owners, uint64(l.shares[owner]))
	}
	l.record.Digest = strconv.FormatUint(xxhash.Sum64(owners), 16)
	return l
}

// recordFor returns the record for the server of a node. A nil layout has one that
// only shows the cache to exist.
func (l *Layout) recordFor(node string) record {
	if l == nil {
		return record{Format: format}
	}
	r := l.record
	r.Node, r.Share = node, l.shares[node]
	return r
}

// judge says whether the record that a server holds must be replaced, or else how
// it contradicts the layout, if it does.
func (l *Layout) judge(held record, at Server, all []Server) (replace bool, conflict string) {
	switch {
	case held.Format == 0:
		return true, ""
	case l == nil:
		return false, ""
	case held.Format > format:
		return false, "they run a later release, whose record this one cannot read"
	case held.Digest == "" || held.Version < l.record.Version:
		return true, ""
	case held.Digest != l.record.Digest:
		return false, difference(held, l.record)
	}
	// Several nodes can be on one server, and one that is out of reach may be.
	if slices.ContainsFunc(all, func(s Server) bool { return l.shares[s.Node] == held.Share && (s.ID == at.ID || s.ID == 0) }) {
		return false, ""
	}
	return false, fmt.Sprintf("this client has node %q on the server where they have node %q", at.Node, held.Node)
}

// difference says why two records with different digests place keys differently.
func difference(theirs, ours record) string {
	var found []string
	if names := namesOnlyIn(theirs.Nodes, ours.Nodes); names != "" {
		found = append(found, "only they have "+names)
	}
	if names := namesOnlyIn(ours.Nodes, theirs.Nodes); names != "" {
		found = append(found, "only this client has "+names)
	}
	if theirs.Strategy != ours.Strategy {
		return strings.Join(append(found, fmt.Sprintf("their strategy is %q, and this client's %q", theirs.Strategy, ours.Strategy)), "; ")
	}
	if len(found) > 0 {
		return fmt.Sprintf("their list has %d nodes and this client's %d; %s", len(theirs.Nodes), len(ours.Nodes), strings.Join(found, "; "))
	}
	for _, n := range theirs.Nodes {
		if !slices.Contains(ours.Nodes, n) {
			return fmt.Sprintf("for them the weight of %q is %d", n.Name, n.Weight)
		}
	}
	if !slices.Equal(theirs.Nodes, ours.Nodes) {
		return "their nodes are in the order " + namesOnlyIn(theirs.Nodes, nil)
	}
	return "their strategy gives other answers"
}

// namesOnlyIn lists the first few of the names that others lacks.
func namesOnlyIn(nodes, others []node) string {
	const most = 8
	var names []string
	for _, n := range nodes {
		if !slices.ContainsFunc(others, func(o node) bool { return o.Name == n.Name }) {
			names = append(names, strconv.Quote(n.Name))
		}
	}
	if len(names) > most {
		names = append(names[:most], fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(names, ", ")
}
