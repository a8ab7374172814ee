package link

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

const (
	// redialGap spaces the connections that are made only to see where an address leads.
	redialGap = 250 * time.Millisecond
	// lookUpEvery is how often a host name is resolved again.
	lookUpEvery = 2 * time.Second
)

// Redial has a coming probe connect anew, as the node's address may have moved. The
// link stays if the address still leads to its server.
func (n *Node) Redial() { n.moved.Store(true) }

// Superseded reports whether the node's data now goes to another server than l does.
func (l *Link) Superseded() bool {
	current := l.Node.Link()
	return current != nil && (current.Server != l.Server || l.Anonymous() && current.Remote != l.Remote)
}

// followName redials when the node's host name no longer leads to the IP in use, until
// ctx ends. The old server may live on as a primary, so nothing else would tell. A
// lookup that fails changes nothing.
func (n *Node) followName(ctx context.Context) {
	host, _, _ := net.SplitHostPort(n.Address)
	if _, err := netip.ParseAddr(host); err == nil || n.Network != "tcp" || n.Locator != nil {
		return
	}
	// Nodes look at the same moments, so the resolver merges the lookups of one host.
	for runloop.Sleep(ctx, lookUpEvery-n.config.Loop.Now()%lookUpEvery) {
		ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		e := n.reached.Load()
		if err == nil && e != nil && !slices.ContainsFunc(ips, func(ip netip.Addr) bool { return ip.Unmap() == e.Resolved.Addr() }) {
			n.Redial()
		}
	}
}

// retireLink ends a link that leads to another place than the control connection. A
// proxy that is being left has the same keys as the next, so its calls may finish.
func (n *Node) retireLink() {
	l, loop := n.link.Swap(nil), n.config.Loop
	if l == nil {
		return
	}
	linger := func() {
		runloop.Sleep(loop.Context(), time.Duration(proxyReadTicks)*runloop.Tick)
		l.close()
	}
	if l.Kind != wire.Proxy || l.Broken() || !loop.Go(linger) {
		l.close()
	}
}
