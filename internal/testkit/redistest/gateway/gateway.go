// Package gateway stands in front of real servers, and imitates what a hosted
// service puts there: an address that moves or leads to any of several servers, and
// a proxy that denies, rewrites or answers commands.
package gateway

import (
	"bufio"
	"io"
	"net"
	"sync"
	"time"
)

// A Gateway listens on loopback. It is safe for concurrent use.
type Gateway struct {
	listener   net.Listener
	goroutines sync.WaitGroup

	mu      sync.Mutex
	targets []string
	turn    int
	rules   []Rule
	clients map[net.Conn]struct{} // nil once it is closed
}

// Start returns a gateway at the address listen, which leads to the target host:port.
func Start(listen, target string, rules ...Rule) (*Gateway, error) {
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return nil, err
	}
	g := &Gateway{listener: listener, targets: []string{target}, rules: rules, clients: map[net.Conn]struct{}{}}
	g.goroutines.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			g.goroutines.Go(func() { g.serve(client) })
		}
	})
	return g, nil
}

// Addr returns the host:port that clients dial.
func (g *Gateway) Addr() string { return g.listener.Addr().String() }

// MoveTo sends new connections to the targets in turn. Open ones stay where they are.
func (g *Gateway) MoveTo(targets ...string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.targets, g.turn = targets, 0
}

// SetRules replaces the rules, for open connections too.
func (g *Gateway) SetRules(rules ...Rule) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.rules = rules
}

// Connections returns how many connections the gateway has taken since the latest MoveTo.
func (g *Gateway) Connections() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.turn
}

// HangUp closes the open connections.
func (g *Gateway) HangUp() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for client := range g.clients {
		client.Close()
	}
}

// Close ends all connections and waits for the gateway's goroutines.
func (g *Gateway) Close() {
	g.listener.Close()
	g.mu.Lock()
	for client := range g.clients {
		client.Close()
	}
	g.clients = nil
	g.mu.Unlock()
	g.goroutines.Wait()
}

// admit returns a new client's target, or "" if the gateway is closed.
func (g *Gateway) admit(client net.Conn) (target string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.clients == nil {
		return ""
	}
	g.clients[client] = struct{}{}
	g.turn++
	return g.targets[(g.turn-1)%len(g.targets)]
}

func (g *Gateway) dismiss(client net.Conn) {
	client.Close()
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.clients, client)
}

func (g *Gateway) serve(client net.Conn) {
	defer g.dismiss(client)
	server, err := net.DialTimeout("tcp", g.admit(client), time.Second)
	if err != nil {
		return
	}
	defer server.Close()
	unanswered := make(chan *Call, 1<<16)
	g.goroutines.Go(func() {
		defer client.Close()
		passReplies(server, client, unanswered)
	})
	g.passCommands(client, server, unanswered)
}

func (g *Gateway) passCommands(client io.Reader, server io.Writer, unanswered chan<- *Call) {
	for in := bufio.NewReader(client); ; {
		words, err := readCommand(in)
		if err != nil {
			return
		}
		call := &Call{Words: words}
		g.mu.Lock()
		rules := g.rules
		g.mu.Unlock()
		for _, rule := range rules {
			if !call.answered {
				rule(call)
			}
		}
		if call.answered {
			// The reply to a stand-in keeps the answer's place in the order.
			call.Words = []string{"PING"}
		}
		unanswered <- call
		if _, err := io.WriteString(server, Array(call.Words...)); err != nil {
			return
		}
	}
}

func passReplies(server io.Reader, client io.Writer, unanswered <-chan *Call) {
	for in := bufio.NewReader(server); ; {
		reply, err := readFrame(in)
		if err != nil {
			return
		}
		if reply[0] != '>' {
			select {
			case call := <-unanswered:
				for _, edit := range call.edits {
					reply = edit(reply)
				}
			default: // a message for a subscriber
			}
		}
		if _, err := io.WriteString(client, reply); err != nil {
			return
		}
	}
}
