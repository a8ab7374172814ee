package remap

import (
	"cmp"
	"context"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

const (
	// roleEvery is the number of plain probes per check of a node's role.
	roleEvery = 10
	// unwatchedAfter is a time between probes in which a server may have changed its role twice.
	unwatchedAfter = 2 * membership.Heartbeat
	// probeTimeout lets a probe sit out a stall that costs no key. On a long link, a new
	// connection would take up the time that is left until the node's ejection.
	probeTimeout = 1800 * time.Millisecond
)

// A prober is what one node's probes remember. Only that node's goroutine uses it.
type prober struct {
	count   int
	sentAt  time.Duration // of the latest
	slow    bool          // the latest was, so the next brings its checks along
	serving bool          // the node was, when the latest began
	history history
}

// Probe implements [topology.Topology]. It asks the machine what to send to a node,
// and tells it the outcome.
func (t *Topology) Probe(ctx context.Context, n *link.Node, doubted bool) (record func(time.Duration) error) {
	var request membership.Request
	p := new(prober)
	t.fleet.Locked(func(now time.Duration) {
		if ctx.Err() == nil { // under the lock, or the node may have been removed
			p = cmp.Or(t.probes[n], p)
			t.probes[n], request = p, t.machine.Ask(now, n.Name)
			p.serving = t.machine.Serving(n.Name) // a large fleet's table can be older than its last probe
		}
	})
	answer, err := t.exchange(ctx, n, p, request, doubted)
	if err != nil {
		n.CloseControl()
	}
	return func(now time.Duration) error {
		if err != nil {
			t.machine.Failed(now, n.Name, wire.NothingListens(err))
		} else {
			t.machine.Answered(now, n.Name, answer)
		}
		return err
	}
}

// exchange succeeds only if the node is fit for data too.
func (t *Topology) exchange(ctx context.Context, n *link.Node, p *prober, request membership.Request, doubted bool) (membership.Answer, error) {
	if err := t.Connect(ctx, n); err != nil {
		return membership.Answer{}, err
	}
	view, loop := newViewStore(n.Control(), t.config.KeyPrefix), t.fleet.Loop()
	ctx, done := view.Within(ctx, probeTimeout)
	defer done()
	lastSentAt := p.sentAt
	p.count, p.sentAt = p.count+1, loop.Now()
	var checks []rueidis.Completed
	if doubted {
		checks = view.checks()
	} else if p.count%roleEvery == 0 || request.Known == "" || p.slow || p.sentAt-lastSentAt >= unwatchedAfter {
		checks = view.roleCheck()
	}
	answer, err := view.exchange(ctx, request, checks)
	took := loop.Now() - p.sentAt
	if p.slow = took >= unwatchedAfter/3; err == nil && checks == nil && took >= unwatchedAfter {
		_, err = view.ask(ctx, view.roleCheck())
	}
	if err == nil {
		answer.Rewound, err = p.history.check(ctx, view, p.serving, !answer.Unchanged && answer.Revision == "")
	}
	return answer, err
}
