package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache/internal/testkit/redistest/relay"
	"github.com/shardcache/shardcache/internal/testkit/subprocess"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/redisbackend"
)

// A fleet is all that a soak has started.
type fleet struct {
	config Config
	mode   *mode
	// fail ends the run. The first cause is the one reported.
	fail context.CancelCauseFunc

	ledger     *ledger
	ledgerFile *os.File
	servers    redisproc.Fleet
	addrs      []string // of the nodes that clients may be given: servers, or what stands before them
	links      map[target]*relay.Relay
	nodes      []int // the addresses in use
	clients    [clients]*process
	closers    []func() error

	endpoint  *endpoint       // in the mode that has one
	sentinels redisproc.Fleet // likewise

	oldFiles  map[int][][]byte // by server
	inflicted map[*faultKind]*atomic.Int32
	// reshaping is held for writing by a fault of the whole fleet, and for reading by
	// those of servers and links.
	reshaping sync.RWMutex
}

// start is followed by close, even if it fails.
func (f *fleet) start() (err error) {
	if f.ledgerFile, err = os.CreateTemp("", "ledger"); err != nil {
		return err
	}
	f.closers = append(f.closers, f.ledgerFile.Close)
	if err := os.Remove(f.ledgerFile.Name()); err != nil {
		return err
	}
	ledger, unmap, err := mapLedger(f.ledgerFile)
	if err != nil {
		return err
	}
	f.ledger, f.closers = ledger, append(f.closers, unmap)

	f.nodes, f.links, f.oldFiles = f.mode.home(), map[target]*relay.Relay{}, map[int][][]byte{}
	f.inflicted = map[*faultKind]*atomic.Int32{}
	for _, kind := range f.mode.faults {
		f.inflicted[kind] = new(atomic.Int32)
	}
	if err := f.mode.start(f); err != nil {
		return err
	}
	for client := range clients {
		if err := f.startClient(client); err != nil {
			return err
		}
	}
	return nil
}

// own closes something when the fleet is closed, and removes its folders even if this process is killed.
func (f *fleet) own(c io.Closer, dirs ...string) error {
	remove, err := removeAfterwards(dirs)
	if err != nil {
		return errors.Join(err, c.Close())
	}
	f.closers = append(f.closers, remove, c.Close)
	return nil
}

// adopt takes the outcome of starting the fleet's servers.
func (f *fleet) adopt(servers redisproc.Fleet, err error) error {
	if err != nil {
		return err
	}
	f.servers = servers
	var dirs []string
	for _, server := range servers {
		dirs = append(dirs, filepath.Dir(server.RDBPath()))
	}
	return f.own(servers, dirs...)
}

// serveAt sets the fleet's addresses, and gives each client that is not direct its own links to them.
func (f *fleet) serveAt(addrs []string) error {
	f.addrs = addrs
	for client := directClients; client < clients; client++ {
		for node, addr := range addrs {
			if _, err := f.addLink(target{client, node}, addr); err != nil {
				return err
			}
		}
	}
	return nil
}

// addLink returns the address of a new link that leads to addr.
func (f *fleet) addLink(t target, addr string) (string, error) {
	link, err := relay.Start(addr)
	if err != nil {
		return "", err
	}
	f.links[t] = link
	f.closers = append(f.closers, func() error { link.Close(); return nil })
	return link.Addr(), nil
}

func (f *fleet) close() (err error) {
	for _, p := range f.clients {
		if p != nil {
			p.kill()
		}
	}
	for _, closer := range slices.Backward(f.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (f *fleet) nodesOf(client int) (nodes []redisbackend.Node) {
	for _, server := range f.nodes {
		addr := f.addrs[server]
		if link := f.links[target{client, server}]; link != nil {
			addr = link.Addr()
		}
		nodes = append(nodes, redisbackend.Node{Name: strconv.Itoa(server), URL: addr})
	}
	return nodes
}

// ask repeats a command that fails, as it can time out on a starved machine.
func ask(ctx context.Context, server *redisproc.Server, command ...string) (reply any, _ error) {
	err := await(ctx, 10*tick, func() (err error) {
		reply, err = server.DoAs(ctx, "", "", command...)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%.40q: %w", command, err)
	}
	return reply, nil
}

func askText(ctx context.Context, server *redisproc.Server, command ...string) (string, error) {
	reply, err := ask(ctx, server, command...)
	return fmt.Sprint(reply), err
}

func tell(ctx context.Context, server *redisproc.Server, command ...string) error {
	_, err := ask(ctx, server, command...)
	return err
}

// A process is a client, as the soak sees it.
type process struct {
	*subprocess.Process
	log     logTail
	killed  atomic.Bool
	watched chan struct{} // closed once its end has been judged
}

func (f *fleet) startClient(index int) (err error) {
	p := &process{watched: make(chan struct{})}
	setup := clientSetup{f.config, index, f.nodesOf(index)}
	if p.Process, err = clientRole.Start(setup, &p.log, f.ledgerFile); err != nil {
		return err
	}
	f.clients[index] = p
	go func() {
		defer close(p.watched)
		<-p.Exited()
		if log, evidence, found := strings.Cut(string(p.log), evidenceMark); found {
			f.fail(fmt.Errorf("client %d: %s\nIts log ended:\n%s", index, evidence, lastLines(log, 40)))
		} else if !p.killed.Load() {
			f.fail(fmt.Errorf("client %d died. Its log ended:\n%s", index, lastLines(log, 400)))
		}
	}()
	return nil
}

func (p *process) kill() {
	p.killed.Store(true)
	p.Kill()
	<-p.watched
}

// evidenceMark precedes a failed check in a client's log.
const evidenceMark = "CHECK FAILED: "

// A logTail keeps the end of what is written to it.
type logTail []byte

func (t *logTail) Write(data []byte) (int, error) {
	const kept = 256 << 10
	*t = append((*t)[max(0, len(*t)-kept):], data...)
	return len(data), nil
}

func lastLines(text string, n int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "")
}

// call ends the run if a client is too stuck for its own watchdog to say so.
func (f *fleet) call(ctx context.Context, client int, method string, argument, reply any) error {
	const patience = time.Minute
	done := f.clients[client].Go(method, argument, reply)
	for range patience / tick {
		select {
		case call := <-done:
			if call.Error != nil {
				return fmt.Errorf("client %d: %s: %w", client, method, call.Error)
			}
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(tick):
		}
	}
	err := fmt.Errorf("%w: client %d has not answered %s in %v", errStuck, client, method, patience)
	f.fail(err)
	return err
}

func (f *fleet) callAll(ctx context.Context, method string, argument any) error {
	for client := range clients {
		if err := f.call(ctx, client, method, argument, nil); err != nil {
			return err
		}
	}
	return nil
}
