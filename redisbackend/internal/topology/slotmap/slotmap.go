// Package slotmap reads what the servers of a Redis Cluster say about its slots.
package slotmap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// A Range is one element of the answer to CLUSTER SLOTS.
type Range struct {
	First, Last int
	Primary     string
	Replicas    []string
	IDs         []string // of all those servers; no other cluster has them
}

// A Map gives each slot its primary. It is immutable.
type Map struct {
	Ranges    []Range
	Primaries []string              // sorted
	Owners    [wire.SlotCount]int16 // indexes of Primaries, or -1
	Partial   bool                  // some slots have no primary
}

// New returns the map of some ranges.
func New(ranges []Range) *Map {
	t := &Map{Ranges: ranges}
	for _, r := range ranges {
		t.Primaries = append(t.Primaries, r.Primary)
	}
	slices.Sort(t.Primaries)
	t.Primaries = slices.Compact(t.Primaries)
	for i := range t.Owners {
		t.Owners[i] = -1
	}
	for _, r := range ranges {
		owner, _ := slices.BinarySearch(t.Primaries, r.Primary)
		for slot := r.First; slot <= r.Last; slot++ {
			t.Owners[slot] = int16(owner)
		}
	}
	t.Partial = slices.Contains(t.Owners[:], -1)
	return t
}

// Agrees reports whether ranges are the map's own, whatever their replicas.
func (m *Map) Agrees(ranges []Range) bool {
	return slices.EqualFunc(ranges, m.Ranges, func(a, b Range) bool {
		return a.First == b.First && a.Last == b.Last && a.Primary == b.Primary
	})
}

var errMalformedSlots = errors.New("its answer to CLUSTER SLOTS is malformed")

// Ask returns the slots as the server at e knows them, in order.
func Ask(ctx context.Context, c *wire.Conn, e wire.Endpoint) ([]Range, error) {
	ctx, done := c.Within(ctx, wire.ProbeTimeout)
	defer done()
	reply, err := c.Client.Do(ctx, c.Command("CLUSTER", "SLOTS")).ToAny()
	if err != nil {
		return nil, err
	}
	elements, _ := reply.([]any)
	ranges := make([]Range, 0, len(elements))
	for _, element := range elements {
		fields, _ := element.([]any)
		if len(fields) < 3 {
			return nil, errMalformedSlots
		}
		first, _ := fields[0].(int64)
		last, _ := fields[1].(int64)
		var addresses, ids []string
		for _, field := range fields[2:] {
			server, _ := field.([]any)
			if len(server) < 3 || first < 0 || last >= wire.SlotCount {
				return nil, errMalformedSlots
			}
			host, _ := server[0].(string)
			port, _ := server[1].(int64)
			id, _ := server[2].(string)
			addresses, ids = append(addresses, e.PeerAddress(host, strconv.FormatInt(port, 10))), append(ids, id)
		}
		ranges = append(ranges, Range{int(first), int(last), addresses[0], addresses[1:], ids})
	}
	slices.SortFunc(ranges, func(a, b Range) int { return a.First - b.First })
	return ranges, nil
}

// InService reports whether a server that has told some ranges finds its cluster to be up.
// It asks by a write that changes nothing, as CLUSTER INFO would take another permission.
func InService(ctx context.Context, c *wire.Conn, ranges []Range) bool {
	reply := c.Sender(ctx)(c.Command("PERSIST", wire.AbsentKey+wire.SlotTag(ranges[0].First)))[0]
	return reply.NonRedisError() == nil && !wire.RefusedWith(reply.Error(), "CLUSTERDOWN")
}

// ErrResharding says that a key may have slipped from one server to another.
var ErrResharding = errors.New("slots of the cluster are on the move")

// AtRest returns the slots that each server claims, provided that they add up
// to all, and that none is being handed over. If two calls agree, scans made
// between them have met every key. For other servers than a Cluster's it returns nothing.
func AtRest(links []*link.Link) (claims []string, err error) {
	if links[0].Kind != wire.Cluster {
		return nil, nil
	}
	total := 0
	for _, l := range links {
		nodes, err := l.Do(l.Command("CLUSTER", "NODES"))[0].ToString()
		if err != nil {
			return nil, l.Node.Wrap(err)
		}
		own, err := Own(nodes)
		if err != nil {
			return nil, err
		}
		for _, r := range own {
			total += r.Last - r.First + 1
		}
		claims = append(claims, fmt.Sprint(own))
	}
	if total != wire.SlotCount {
		return nil, ErrResharding
	}
	return claims, nil
}

// Own returns the slots that a server claims in its answer to CLUSTER NODES.
// It fails if one is being handed over.
func Own(nodes string) ([]Range, error) {
	own, moving := Claims(nodes)
	if len(moving) > 0 {
		return nil, ErrResharding
	}
	return own, nil
}

// Claims returns the slots that a server owns by its answer to CLUSTER NODES, and those
// that it is handing over or taking in.
func Claims(nodes string) (own, moving []Range) {
	const firstSlotField = 8
	for line := range strings.Lines(nodes) {
		fields := strings.Fields(line)
		if len(fields) < firstSlotField || !strings.Contains(fields[2], "myself") {
			continue
		}
		for _, claim := range fields[firstSlotField:] {
			// A slot on the move is given as [SLOT->-ID] or [SLOT-<-ID].
			claim, moves := strings.CutPrefix(claim, "[")
			from, to, _ := strings.Cut(claim, "-")
			first, _ := strconv.Atoi(from)
			if last, _ := strconv.Atoi(cmp.Or(to, from)); moves {
				moving = append(moving, Range{First: first, Last: first})
			} else {
				own = append(own, Range{First: first, Last: last})
			}
		}
	}
	return own, moving
}
