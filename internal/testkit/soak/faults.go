package soak

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/shardcache/shardcache/internal/testkit/redistest/relay"
)

// A faultKind is one thing that can go wrong.
type faultKind struct {
	name  string
	aim   aim
	begin beginFunc
}

type (
	beginFunc func(context.Context, *fleet, fault) (endFunc, error)
	endFunc   func() error
)

// harmlessFaults make no server lose a write, unless it keeps none through a restart.
var harmlessFaults = []*faultKind{
	{"kill -9 of a server, restart", someServers, killServer},
	{"SIGSTOP of a server", someServers, pauseServer},
	{"maxmemory, no eviction", someServers, fillServer},
	{"cut link", someLinks, onLink(func(link *relay.Relay, _ int) { link.Cut() })},
	{"stalled link", someLinks, onLink(func(link *relay.Relay, _ int) { link.Stall() })},
	{"stalled replies", someLinks, onLink(func(link *relay.Relay, _ int) { link.StallReplies() })},
	{"slow link", someLinks, onLink(func(link *relay.Relay, variant int) {
		link.SetDelay(time.Duration(variant%300) * time.Millisecond)
	})},
	{"SIGSTOP of a client", anyClient, pauseClient},
	{"kill -9 of a client", theMortalClient, killClient},
}

// dataLosses are for the cache modes alone.
var dataLosses = []*faultKind{
	oldFile,
	{"FLUSHALL", someServers, flushServer},
	{"maxmemory, random eviction", someServers, squeezeServer},
}

var (
	oldFile = &faultKind{"kill -9, restart from an old file", someServers, revertServer}
	reweigh = &faultKind{"one client's weights differ", anyClient, reweighClient}
)

// storm plays faults, and returns when all have ended. Each target has a goroutine,
// so that its faults keep their order however late they run.
func (f *fleet) storm(ctx context.Context, faults []fault) {
	lanes := map[target][]fault{}
	for _, fault := range faults {
		lanes[fault.target] = append(lanes[fault.target], fault)
	}
	start := time.Now()
	var playing sync.WaitGroup
	for _, lane := range lanes {
		playing.Go(func() {
			for _, fault := range lane {
				if !sleep(ctx, fault.at-time.Since(start)) {
					return
				}
				if err := f.inflict(ctx, fault); err != nil {
					f.fail(fmt.Errorf("the fault %v: %w", fault, err))
				}
			}
		})
	}
	playing.Wait()
}

func (f *fleet) inflict(ctx context.Context, fault fault) error {
	rest := fault.lasts
	switch {
	case fault.target == wholeTarget:
		// It takes its own time. Redis could lose writes if a server failed meanwhile.
		rest = 0
		f.reshaping.Lock()
		defer f.reshaping.Unlock()
	case fault.target.server != nobody:
		f.reshaping.RLock()
		defer f.reshaping.RUnlock()
	}
	end, err := fault.kind.begin(ctx, f, fault)
	if err != nil || !sleep(ctx, rest) {
		return err
	}
	f.inflicted[fault.kind].Add(1)
	return end()
}

func onLink(harm func(link *relay.Relay, variant int)) beginFunc {
	return func(_ context.Context, f *fleet, fault fault) (endFunc, error) {
		link := f.links[fault.target]
		harm(link, fault.variant)
		return func() error {
			link.SetDelay(0)
			link.Heal()
			return nil
		}, nil
	}
}

func killServer(_ context.Context, f *fleet, fault fault) (endFunc, error) {
	server := f.servers[fault.target.server]
	server.Kill()
	return func() error { return server.Restart() }, nil
}

func revertServer(_ context.Context, f *fleet, fault fault) (endFunc, error) {
	server, files := f.servers[fault.target.server], f.oldFiles[fault.target.server]
	server.Kill()
	return func() error { return server.RestartFrom(files[fault.variant%len(files)]) }, nil
}

func pauseServer(_ context.Context, f *fleet, fault fault) (endFunc, error) {
	server := f.servers[fault.target.server]
	return server.Resume, server.Pause()
}

func flushServer(ctx context.Context, f *fleet, fault fault) (endFunc, error) {
	// A replica refuses, and is left as it is.
	return func() error { return nil }, await(ctx, 10*tick, func() error {
		if _, err := f.servers[fault.target.server].DoAs(ctx, "", "", "FLUSHALL"); err != nil && !strings.HasPrefix(err.Error(), "READONLY") {
			return err
		}
		return nil
	})
}

func fillServer(ctx context.Context, f *fleet, fault fault) (endFunc, error) {
	return f.limitMemory(ctx, fault, 1, "noeviction")
}

func squeezeServer(ctx context.Context, f *fleet, fault fault) (endFunc, error) {
	fields, infoErr := askFields(ctx, f.servers[fault.target.server], "INFO", "memory")
	end, err := f.limitMemory(ctx, fault, fields["used_memory"]-64<<10, "allkeys-random")
	return end, errors.Join(infoErr, err)
}

func (f *fleet) limitMemory(ctx context.Context, fault fault, bytes int64, policy string) (endFunc, error) {
	limit := func(bytes int64, policy string) error {
		server := f.servers[fault.target.server]
		return errors.Join(
			tell(ctx, server, "CONFIG", "SET", "maxmemory-policy", policy),
			tell(ctx, server, "CONFIG", "SET", "maxmemory", fmt.Sprint(bytes)))
	}
	return func() error { return limit(0, "noeviction") }, limit(bytes, policy)
}

func pauseClient(_ context.Context, f *fleet, fault fault) (endFunc, error) {
	p := f.clients[fault.target.client]
	return func() error { return p.Signal(continueSignal) }, p.Signal(stopSignal)
}

func killClient(_ context.Context, f *fleet, fault fault) (endFunc, error) {
	index := fault.target.client
	f.clients[index].kill()
	f.ledger.abandon(index)
	return func() error { return f.startClient(index) }, nil
}

func reweighClient(ctx context.Context, f *fleet, fault fault) (endFunc, error) {
	index := fault.target.client
	nodes := f.nodesOf(index)
	nodes[fault.variant%len(nodes)].Weight = 2 + fault.variant/len(nodes)%8
	// Other faults can make either change fail. The calm begins by repeating the second.
	_ = f.call(ctx, index, "SetNodes", nodes, nil)
	return func() error {
		_ = f.call(ctx, index, "SetNodes", f.nodesOf(index), nil)
		return nil
	}, nil
}

// saveFiles gives each server one more old file to restart from.
func (f *fleet) saveFiles(ctx context.Context) error {
	const kept = 3
	for i, server := range f.servers {
		if err := tell(ctx, server, "SAVE"); err != nil {
			return err
		}
		file, err := os.ReadFile(server.RDBPath())
		if err != nil {
			return err
		}
		f.oldFiles[i] = append(f.oldFiles[i][max(0, len(f.oldFiles[i])+1-kept):], file)
	}
	return nil
}
