// Package relay passes TCP connections on to one address, as a network link
// that can be cut, stalled and slowed.
package relay

import (
	"io"
	"net"
	"sync"
	"time"

	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

type state int

const (
	open state = iota
	stalled
	repliesStalled
	cut
	closed
)

// A Relay listens on loopback. It is safe for concurrent use.
type Relay struct {
	target, addr string
	reservation  io.Closer // keeps the port through a refusal
	goroutines   sync.WaitGroup

	mu       sync.Mutex
	changed  sync.Cond    // the state changed, or a link was dropped
	listener net.Listener // nil while it refuses connections
	state    state
	delay    time.Duration
	links    map[*link]struct{} // the live ones
}

// A link is a client's connection and the one made for it to the target.
type link struct{ client, server net.Conn }

// Start returns a relay to the target host:port.
func Start(target string) (*Relay, error) {
	listener, reservation, err := redisproc.Listen()
	if err != nil {
		return nil, err
	}
	r := &Relay{target: target, addr: listener.Addr().String(), reservation: reservation, listener: listener, links: map[*link]struct{}{}}
	r.changed.L = &r.mu
	r.goroutines.Go(func() { r.accept(listener) })
	return r, nil
}

// Addr returns the host:port that clients dial.
func (r *Relay) Addr() string { return r.addr }

// Stall holds back all data in both directions, on new connections too, with
// no sign to either end. Heal delivers it, even if its sender has hung up.
func (r *Relay) Stall() { r.enter(stalled) }

// StallReplies is like Stall, but requests still reach the target.
func (r *Relay) StallReplies() { r.enter(repliesStalled) }

// Cut closes every connection, loses the data held back, and closes new
// connections as they come. It does not refuse them, as a dead server would.
func (r *Relay) Cut() { r.enter(cut) }

// Heal ends a stall or a cut.
func (r *Relay) Heal() { r.enter(open) }

// Refuse closes every connection and stops listening, as a dead server does, or a
// sidecar that is not ready.
func (r *Relay) Refuse() {
	r.stopListening()
	r.Cut()
}

// Listen ends a refusal.
func (r *Relay) Listen() error {
	r.Heal()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listener != nil || r.state == closed {
		return nil
	}
	listener, err := net.Listen("tcp", r.addr)
	if err == nil {
		r.listener = listener
		r.goroutines.Go(func() { r.accept(listener) })
	}
	return err
}

func (r *Relay) stopListening() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listener != nil {
		r.listener.Close()
		r.listener = nil
	}
}

// SetDelay adds d to every round trip, without limiting throughput.
func (r *Relay) SetDelay(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.delay = d
}

// Close ends all connections and waits for the relay's goroutines.
func (r *Relay) Close() {
	r.enter(closed)
	r.stopListening()
	r.goroutines.Wait()
	r.reservation.Close()
}

func (r *Relay) enter(next state) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state == closed {
		return
	}
	r.state = next
	if next == cut || next == closed {
		for l := range r.links {
			r.dropLocked(l)
		}
	}
	r.changed.Broadcast()
}

func (r *Relay) dropLocked(l *link) {
	delete(r.links, l)
	l.client.Close()
	l.server.Close()
	r.changed.Broadcast()
}

func (r *Relay) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		r.goroutines.Go(func() { r.connect(client) })
	}
}

func (r *Relay) connect(client net.Conn) {
	server, err := net.DialTimeout("tcp", r.target, time.Second)
	if err != nil {
		client.Close()
		return
	}
	l := &link{client, server}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state == cut || r.state == closed {
		r.dropLocked(l)
		return
	}
	r.links[l] = struct{}{}
	r.pump(l, client, server)
	r.pump(l, server, client)
}

// A chunk is data on its way.
type chunk struct {
	data []byte
	due  time.Time
}

// pump starts moving data one way. Reading goes on while earlier data waits, so
// that delays overlap as they do on a wire.
func (r *Relay) pump(l *link, from, to net.Conn) {
	replies := from == l.server
	inFlight := make(chan chunk, 1024)
	r.goroutines.Go(func() {
		defer close(inFlight)
		buf := make([]byte, 64<<10)
		for {
			n, err := from.Read(buf)
			if n > 0 {
				inFlight <- chunk{append([]byte(nil), buf[:n]...), r.dueTime(replies)}
			}
			if err != nil {
				return
			}
		}
	})
	r.goroutines.Go(func() {
		for c := range inFlight {
			time.Sleep(time.Until(c.due))
			r.awaitPassage(l, replies)
			_, _ = to.Write(c.data) // if that end is gone, its reader drops the link
		}
		r.awaitPassage(l, replies) // a hangup is held back like data
		r.mu.Lock()
		defer r.mu.Unlock()
		r.dropLocked(l)
	})
}

// dueTime puts the whole delay on replies, since timers are too coarse to split
// a millisecond in two.
func (r *Relay) dueTime(replies bool) time.Time {
	if !replies {
		return time.Time{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Now().Add(r.delay)
}

// awaitPassage waits until the link is dropped, or not stalled in one direction.
func (r *Relay) awaitPassage(l *link, replies bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.state == stalled || replies && r.state == repliesStalled {
		if _, live := r.links[l]; !live {
			return
		}
		r.changed.Wait()
	}
}
