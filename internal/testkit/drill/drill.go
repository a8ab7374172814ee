// Package drill puts two-tier caches in separate processes through stampedes,
// races, deaths and outages on real servers, and reports what came of them. Tests
// check the outcomes loosely, and bench/tiers prints them.
package drill

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/shardcache/shardcache/internal/testkit/redistest/relay"
	"github.com/shardcache/shardcache/internal/testkit/subprocess"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
	"github.com/shardcache/shardcache/redisbackend"
)

// patience bounds every wait for something that should take a second at most.
const patience = 30 * time.Second

// A Fleet is three servers, and the replicas that were started on them.
type Fleet struct {
	servers redisproc.Fleet
	keys    int
	closers []func() error
}

// Run calls drill with a new fleet, and ends all that it started.
func Run(drill func(*Fleet) error) (err error) {
	var f Fleet
	if f.servers, err = redisproc.StartFleet(3); err != nil {
		return err
	}
	defer func() {
		for i := len(f.closers) - 1; i >= 0; i-- {
			err = errors.Join(err, f.closers[i]())
		}
		err = errors.Join(err, f.servers.Close())
	}()
	return drill(&f)
}

func nodesAt(addrs []string) (nodes []redisbackend.Node) {
	for i, addr := range addrs {
		nodes = append(nodes, redisbackend.Node{Name: strconv.Itoa(i), URL: addr})
	}
	return nodes
}

func (f *Fleet) newKey() string {
	f.keys++
	return strconv.Itoa(f.keys)
}

func (f *Fleet) here(ctx context.Context, addrs []string) (*Replica, error) {
	r, err := newReplica(ctx, nodesAt(addrs))
	if err == nil {
		f.closers = append(f.closers, r.close)
	}
	return r, err
}

// elsewhere starts a replica in another process, and waits until it has joined the fleet.
func (f *Fleet) elsewhere(ctx context.Context) (*subprocess.Process, error) {
	p, err := replicaRole.Start(nodesAt(f.servers.Addrs()), os.Stderr)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, p.Kill)
	f.closers = append(f.closers, func() error { p.Kill(); return nil })
	return p, p.Call("Delete", "greeting", nil)
}

// pair returns a replica in this process that uses addrs, and one in another.
func (f *Fleet) pair(ctx context.Context, addrs []string) (*Replica, *subprocess.Process, error) {
	r, err := f.here(ctx, addrs)
	if err != nil {
		return nil, nil, err
	}
	p, err := f.elsewhere(ctx)
	return r, p, err
}

// Stampede has callers, shared out over processes, ask for a cold key at one
// instant. It returns the number of loads in each of the rounds.
func (f *Fleet) Stampede(ctx context.Context, processes, callers, rounds int, loadTakes time.Duration) ([]int, error) {
	all := make([]*subprocess.Process, processes)
	for i := range all {
		var err error
		if all[i], err = f.elsewhere(ctx); err != nil {
			return nil, err
		}
	}
	totals := make([]int, rounds)
	for round := range totals {
		load := Load{f.newKey(), callers / processes, time.Now().Add(50 * time.Millisecond), loadTakes}
		loads, errs := make([]int, processes), make([]error, processes)
		var calls sync.WaitGroup
		for i, p := range all {
			calls.Go(func() { errs[i] = p.Call("Load", load, &loads[i]) })
		}
		calls.Wait()
		if err := errors.Join(errs...); err != nil {
			return nil, err
		}
		for _, n := range loads {
			totals[round] += n
		}
	}
	return totals, nil
}

// DeleteRace deletes keys while their loaders hold the old value, and counts those
// that are cached afterwards. Half the loaders return after the delete, and half at
// about the same time. The deletes come from this process, or from another.
func (f *Fleet) DeleteRace(ctx context.Context, rounds int, across bool) (stored int, _ error) {
	r, other, err := f.pair(ctx, f.servers.Addrs())
	if err != nil {
		return 0, err
	}
	for round := range rounds {
		key := f.newKey()
		var deleting sync.WaitGroup
		var deleteErr error
		_, err := r.cache.GetOrLoad(ctx, key, func(context.Context, string) (int64, error) {
			deleting.Go(func() {
				if across {
					deleteErr = other.Call("Delete", key, nil)
				} else {
					deleteErr = r.Delete(key, nil)
				}
			})
			if round%2 == 0 {
				deleting.Wait()
			}
			for until := time.Now().Add(rand.N(200 * time.Microsecond)); time.Now().Before(until); {
				runtime.Gosched()
			}
			return 1, nil
		})
		deleting.Wait()
		_, found, getErr := r.cache.Get(ctx, key)
		if err := errors.Join(err, deleteErr, getErr); err != nil {
			return 0, err
		}
		if found {
			stored++
		}
	}
	return stored, nil
}

// Takeover kills a process some time into its load. It returns how long after
// that a caller in this process, who was waiting for the load, had its answer.
func (f *Fleet) Takeover(ctx context.Context, after time.Duration) (time.Duration, error) {
	r, victim, err := f.pair(ctx, f.servers.Addrs())
	if err != nil {
		return 0, err
	}
	key := f.newKey()
	if err := victim.Call("Hang", key, nil); err != nil {
		return 0, err
	}
	answered := make(chan error, 1)
	go func() { answered <- r.Load(Load{Key: key, Callers: 10}, new(int)) }()
	select {
	case err := <-answered:
		return 0, errors.Join(errors.New("the caller did not wait for the other process"), err)
	case <-time.After(after):
	}
	killed := time.Now()
	victim.Kill()
	err = <-answered
	return time.Since(killed), err
}

// Propagation has another process overwrite a key that is a local hit here. It
// returns the times from the start of each write until it was read here.
func (f *Fleet) Propagation(ctx context.Context, writes int) ([]time.Duration, error) {
	r, writer, err := f.pair(ctx, f.servers.Addrs())
	if err != nil {
		return nil, err
	}
	lags := make([]time.Duration, writes)
	for i := range lags {
		key := strconv.Itoa(i % 100)
		old, err := r.warm(ctx, key)
		if err != nil {
			return nil, err
		}
		write := writer.Go("Stamp", key, nil)
		stamp, err := r.poll(ctx, key, func(value int64, found bool) bool { return found && value != old })
		lags[i] = time.Since(time.Unix(0, stamp))
		if err := errors.Join(err, (<-write).Error); err != nil {
			return nil, err
		}
	}
	return lags, nil
}

// SilentLink stalls all links of this process, after which another overwrites a
// key. It returns for how long after the stall the old value was a local hit.
func (f *Fleet) SilentLink(ctx context.Context, after time.Duration) (time.Duration, error) {
	var links []*relay.Relay
	var addrs []string
	for _, addr := range f.servers.Addrs() {
		link, err := relay.Start(addr)
		if err != nil {
			return 0, err
		}
		f.closers = append(f.closers, func() error { link.Close(); return nil })
		links, addrs = append(links, link), append(addrs, link.Addr())
	}
	r, writer, err := f.pair(ctx, addrs)
	if err != nil {
		return 0, err
	}
	key := f.newKey()
	if _, err := r.warm(ctx, key); err != nil {
		return 0, err
	}
	time.Sleep(after)
	for _, link := range links {
		link.Stall()
	}
	stalled := time.Now()
	if err := writer.Call("Stamp", key, nil); err != nil {
		return 0, err
	}
	lastHit, asked := stalled, time.Now()
	_, err = r.poll(ctx, key, func(_ int64, found bool) bool {
		if found {
			lastHit = asked
			time.Sleep(time.Millisecond)
		}
		asked = time.Now()
		return !found
	})
	return lastHit.Sub(stalled), err
}

// warm gives key a value, and reads it until it is a local hit.
func (r *Replica) warm(ctx context.Context, key string) (int64, error) {
	if err := r.Stamp(key, nil); err != nil {
		return 0, err
	}
	before := r.cache.Stats().RemoteHits
	return r.poll(ctx, key, func(_ int64, found bool) bool {
		remoteHits := r.cache.Stats().RemoteHits
		local := found && remoteHits == before
		before = remoteHits
		return local
	})
}

// poll reads key until done is content. It does not spin, which on few cores would
// hold up the very work that it waits for.
func (r *Replica) poll(ctx context.Context, key string, done func(value int64, found bool) bool) (int64, error) {
	for start := time.Now(); time.Since(start) < patience; time.Sleep(20 * time.Microsecond) {
		if value, found, err := r.cache.Get(ctx, key); err != nil || done(value, found) {
			return value, err
		}
	}
	return 0, fmt.Errorf("key %s stayed as it was for %v", key, patience)
}

// A Call is one GetOrLoad during an outage.
type Call struct {
	Began time.Duration // after the outage did
	Took  time.Duration
}

// Outage kills every server, or makes it hang. Then it starts a GetOrLoad of a new
// key, with a loader that takes no time, about every millisecond.
func (f *Fleet) Outage(ctx context.Context, hang bool, lasts time.Duration) ([]Call, error) {
	r, err := f.here(ctx, f.servers.Addrs())
	if err != nil {
		return nil, err
	}
	if _, err := r.warm(ctx, f.newKey()); err != nil {
		return nil, err
	}
	for _, server := range f.servers {
		if !hang {
			server.Kill()
		} else if err := server.Pause(); err != nil {
			return nil, err
		}
	}
	var (
		callers sync.WaitGroup
		mu      sync.Mutex
		calls   []Call
	)
	for start := time.Now(); time.Since(start) < lasts; time.Sleep(time.Millisecond) {
		key := f.newKey()
		callers.Go(func() {
			began := time.Now()
			value, failure := r.cache.GetOrLoad(ctx, key, func(context.Context, string) (int64, error) { return 1, nil })
			took := time.Since(began)
			mu.Lock()
			defer mu.Unlock()
			if calls = append(calls, Call{began.Sub(start), took}); value != 1 {
				err = errors.Join(errors.New("GetOrLoad did not return the loader's value"), failure)
			}
		})
	}
	callers.Wait()
	return calls, err
}
