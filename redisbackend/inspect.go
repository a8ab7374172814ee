package redisbackend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
)

const (
	inspectTimeout = time.Second
	latencySamples = 5
	shareSamples   = 100_000
)

// A NodeReport is what [Inspect] finds at one node.
type NodeReport struct {
	Name string
	Addr string // without credentials

	// State is Up or Down as the fleet's clients have agreed, and Suspect for a
	// node that they have as up and that did not answer. In the other modes than
	// Remap it is Up if the server answers and its node has one primary.
	State State
	// Replica says that the server stands by, in Fixed or Cluster mode.
	Replica bool
	// Share is the part of the keys that the node owns at present, from a sample.
	Share float64
	// Err says why the node did not answer or cannot serve. The fields below are
	// then zero, and through a proxy so are all but Latency.
	Err error

	Keys           int64 // in its database, whoever wrote them
	UsedMemory     int64 // in bytes
	MaxMemory      int64 // in bytes; zero is no limit
	EvictionPolicy string
	Version        string
	Latency        time.Duration // the median of a few round trips
}

// Inspect looks at a fleet without joining it, and writes nothing. It reports on
// options.Nodes in their order, and gives each a second to answer. It fails only
// for bad options or with the context.
//
// In Fixed mode each address of a node has a report. In Cluster mode the reports
// are on the servers that the cluster names, if any of options.Nodes answers.
func Inspect(ctx context.Context, options Options) ([]NodeReport, error) {
	options, err := options.checked()
	if err != nil {
		return nil, err
	}
	layout, err := options.place(options.Nodes)
	if err != nil {
		return nil, err
	}
	var reports []NodeReport
	switch options.Mode {
	case Remap:
		reports = options.inspectFleet(ctx, slices.Concat(layout.endpoints...), layout.shared)
	case Cluster:
		reports = options.inspectCluster(ctx, layout.endpoints)
	default:
		shared, err := membership.NewPlacement(options.Strategy, "", layout.placement.Nodes())
		if err != nil {
			return nil, fmt.Errorf("redisbackend: %w", err)
		}
		shares := shared.Shares(slices.Repeat([]bool{true}, len(layout.endpoints)), shareSamples)
		reports, _ = options.inspectOwners(ctx, layout.endpoints, shares)
	}
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("redisbackend: %w", err)
	}
	return reports, nil
}

func (o Options) inspectFleet(ctx context.Context, endpoints []endpoint, placement *membership.Placement) []NodeReport {
	reports, records := make([]NodeReport, len(endpoints)), make([]*membership.Record, len(endpoints))
	var visits sync.WaitGroup
	for i, e := range endpoints {
		visits.Go(func() {
			var answer membership.Answer
			reports[i] = o.visit(ctx, e, func(ctx context.Context, c *conn) error {
				next, err := register{c, viewKey(o.Fleet)}.exchange(ctx, membership.Request{Known: answer.Revision})
				if err == nil && !next.Unchanged {
					answer = next
				}
				return err
			})
			records[i] = answer.Record
		})
	}
	visits.Wait()

	records = slices.DeleteFunc(records, func(r *membership.Record) bool { return r == nil })
	up := placement.UpIn(records)
	for i := range reports {
		r := &reports[i]
		switch {
		case len(records) == 0 && r.Err == nil:
			r.State, up[i] = Unused, true
		case up[i] && r.Err == nil:
			r.State = Up
		case up[i]:
			r.State = Suspect
		}
	}
	for i, share := range placement.Shares(up, shareSamples) {
		reports[i].Share = share
	}
	return reports
}

// inspectOwners reports on the servers of each owner, judging them as a backend
// would. It also returns the slots, if a server of a Cluster has told them.
func (o Options) inspectOwners(ctx context.Context, owners [][]endpoint, shares []float64) ([]NodeReport, []slotRange) {
	roster, all, _ := enrol(layout{endpoints: owners}, nil)
	reports, slots := make([]NodeReport, len(all)), make([][]slotRange, len(all))
	var visits sync.WaitGroup
	for i, n := range all {
		visits.Go(func() {
			var role error
			reports[i] = o.visit(ctx, n.endpoint, func(ctx context.Context, c *conn) (err error) {
				if n.register.conn = c; o.Mode == Cluster && slots[i] == nil {
					if slots[i], err = c.askSlots(ctx, n.endpoint); err != nil {
						return err
					}
				}
				if role = c.checkRole(ctx); errors.Is(role, errReplica) {
					return nil
				}
				return role
			})
			n.noteRole(cmp.Or(reports[i].Err, role))
		})
	}
	visits.Wait()
	rest := reports
	for i, owner := range roster {
		fault := owner.choose()
		for j, n := range owner.servers {
			r := &rest[j]
			switch r.Replica = n.standing == replica; {
			case r.Err != nil:
			case fault != nil:
				*r = NodeReport{Name: r.Name, Addr: r.Addr, Replica: r.Replica, Err: fault}
			default:
				r.State = Up
			}
			if n == owner.inUse {
				r.Share = shares[i]
			}
		}
		rest = rest[len(owner.servers):]
	}
	return reports, slices.MaxFunc(slots, func(a, b []slotRange) int { return len(a) - len(b) })
}

func (o Options) inspectCluster(ctx context.Context, seeds [][]endpoint) []NodeReport {
	reports, ranges := o.inspectOwners(ctx, seeds, make([]float64, len(seeds)))
	if len(ranges) == 0 {
		return reports
	}
	primaries := newSlotTable(ranges).primaries
	owners, shares := make([][]endpoint, len(primaries)), make([]float64, len(primaries))
	for _, r := range ranges {
		i, _ := slices.BinarySearch(primaries, r.primary)
		shares[i] += float64(r.last-r.first+1) / slotCount
		owners[i] = nil
		for _, address := range slices.Concat([]string{r.primary}, r.replicas) {
			owners[i] = append(owners[i], seeds[0][0].peer(address))
		}
	}
	reports, _ = o.inspectOwners(ctx, owners, shares)
	return reports
}

// visit connects to a server, and times a few calls of ask.
func (o Options) visit(ctx context.Context, e endpoint, ask func(context.Context, *conn) error) NodeReport {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	c, err := o.dial(ctx, e, probeCapacity, nil)
	if err != nil {
		return NodeReport{Name: e.name, Addr: e.String(), Err: err}
	}
	defer c.close()
	defer c.closeOnCancel(ctx)()

	var trips []time.Duration
	for range latencySamples {
		start := time.Now()
		if err := ask(ctx, c); err != nil {
			return NodeReport{Name: e.name, Addr: e.String(), Err: err}
		}
		trips = append(trips, time.Since(start))
	}
	slices.Sort(trips)

	report := NodeReport{
		Name: e.name, Addr: e.String(),
		Keys: c.info.keysIn("db" + strconv.Itoa(e.database)), UsedMemory: c.info.number("used_memory"), MaxMemory: c.info.number("maxmemory"),
		EvictionPolicy: c.info["maxmemory_policy"], Version: c.info["redis_version"], Latency: trips[len(trips)/2],
	}
	if version := c.info["valkey_version"]; version != "" {
		report.Version = "valkey " + version
	}
	return report
}
