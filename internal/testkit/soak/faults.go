package soak

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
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
				end, err := f.begin(ctx, fault)
				if err == nil && sleep(ctx, fault.lasts) {
					f.inflicted[fault.kind].Add(1)
					err = end()
				}
				if err != nil {
					f.fail(fmt.Errorf("the fault %v: %w", fault, err))
				}
			}
		})
	}
	playing.Wait()
}

func (f *fleet) begin(ctx context.Context, fault fault) (end func() error, _ error) {
	switch {
	case fault.target.client == nobody:
		return f.harmServer(ctx, fault)
	case fault.target.server == nobody:
		return f.harmClient(ctx, fault)
	}
	link := f.links[fault.target]
	switch fault.kind {
	case cutLink:
		link.Cut()
	case stallLink:
		link.Stall()
	case stallReplies:
		link.StallReplies()
	default:
		link.SetDelay(time.Duration(fault.variant%300) * time.Millisecond)
	}
	return func() error {
		link.SetDelay(0)
		link.Heal()
		return nil
	}, nil
}

func (f *fleet) harmServer(ctx context.Context, fault fault) (end func() error, _ error) {
	server := f.servers[fault.target.server]
	do := func(command ...string) error {
		_, err := ask(ctx, server, command...)
		return err
	}
	limit := func(bytes int64, policy string) error {
		return do("CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", fmt.Sprint(bytes))
	}
	unlimit := func() error { return limit(0, "noeviction") }
	switch fault.kind {
	case killServer:
		server.Kill()
		return func() error { return server.Restart() }, nil
	case revertServer:
		server.Kill()
		files := f.oldFiles[fault.target.server]
		return func() error { return server.RestartFrom(files[fault.variant%len(files)]) }, nil
	case pauseServer:
		return server.Resume, server.Pause()
	case flushServer:
		return func() error { return nil }, do("FLUSHALL")
	case fillServer:
		return unlimit, limit(1, "noeviction")
	}
	fields, err := askFields(ctx, server, "INFO", "memory")
	return unlimit, errors.Join(err, limit(fields["used_memory"]-64<<10, "allkeys-random"))
}

func (f *fleet) harmClient(ctx context.Context, fault fault) (end func() error, _ error) {
	index := fault.target.client
	p := f.clients[index]
	switch fault.kind {
	case pauseClient:
		return func() error { return p.Signal(continueSignal) }, p.Signal(stopSignal)
	case killClient:
		p.kill()
		f.ledger.abandon(index)
		return func() error { return f.startClient(index) }, nil
	}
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
		if _, err := ask(ctx, server, "SAVE"); err != nil {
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
