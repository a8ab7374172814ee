package soak

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/subprocess"
	"github.com/shardcache/shardcache/redisbackend"
)

const clientRole subprocess.Role[clientSetup] = "SHARDCACHE_SOAK_CLIENT"

type clientSetup struct {
	Config
	Index int
	Nodes []redisbackend.Node
}

// Main turns the process into a client if a soak started it as one, and then does
// not return. A program that runs soaks calls it first.
func Main() { clientRole.Main(func(setup clientSetup) (any, error) { return newClient(setup) }) }

// probes is the number of keys that show whether every node caches.
const probes = 64

// A client is one process's load. Its exported methods are for net/rpc. When a check
// fails, it writes the evidence to its log and exits.
//
// It has a backend and caches that last as long as it does, in which slow leaks
// add up, and guests that come and go while calls are under way.
type client struct {
	service
	mode    *mode
	rate    float64
	backend *redisbackend.Backend
	probe   *shardcache.Cache[int, int]
	caches  [cacheSlots]atomic.Pointer[cache]

	// resting is held for writing from Rest to Work, and for reading by each step.
	resting sync.RWMutex

	guests       sync.Mutex // held while they come or go, and while the nodes change
	nodes        []redisbackend.Node
	guestBackend *redisbackend.Backend
}

const (
	plainSlot = iota
	tieredSlot
	guestCacheSlot   // on the lasting backend
	guestBackendSlot // on guestBackend
	cacheSlots
)

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, evidenceMark+err.Error())
		os.Exit(1)
	}
}

func newClient(setup clientSetup) (*client, error) {
	ledger, _, err := mapLedger(os.NewFile(3, "ledger"))
	if err != nil {
		return nil, err
	}
	mode, err := modeNamed(setup.Mode)
	if err != nil {
		return nil, err
	}
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	c := &client{
		service: service{newWatchdog(&ledger.tallies[setup.Index]), mode.promises, ledger, setup.Index, logger},
		mode:    mode,
		rate:    setup.Rate,
		nodes:   setup.Nodes,
	}
	go func() { check(c.run(context.Background())) }()
	if c.backend, err = c.openBackend("lasting"); err != nil {
		return nil, err
	}
	lasting := &access{store: c.backend}
	plain, plainErr := c.openRows(lasting, false)
	tiered, tieredErr := c.openRows(lasting, true)
	passing, passingErr := c.openPassing(lasting)
	counters, countersErr := c.openCounters(lasting)
	c.probe, err = shardcache.New(shardcache.Options[int, int]{Remote: c.backend, Name: "probe", TTL: rowTTL})
	if err := errors.Join(err, plainErr, tieredErr, passingErr, countersErr); err != nil {
		return nil, err
	}
	c.caches[plainSlot].Store(plain)
	c.caches[tieredSlot].Store(tiered)

	seeds := rand.New(rand.NewPCG(setup.Seed, uint64(setup.Index)))
	for range 4 {
		go c.repeat(seeds.Uint64(), 25*time.Millisecond, func(r *rand.Rand) error { return c.read(r, c.anyCache(r)) })
	}
	for range 3 {
		go c.repeat(seeds.Uint64(), 60*time.Millisecond, func(r *rand.Rand) error { return c.write(r, c.anyCache(r)) })
	}
	for i := range updatersPerClient {
		updater := setup.Index*updatersPerClient + i
		go c.repeat(seeds.Uint64(), 80*time.Millisecond, func(r *rand.Rand) error { return c.update(r, counters, updater) })
	}
	go c.repeat(seeds.Uint64(), 50*time.Millisecond, func(r *rand.Rand) error { return c.pass(r, passing) })
	go c.repeat(seeds.Uint64(), time.Second, c.replaceGuest)
	if c.keepsWrites {
		return c, nil
	}
	tagged, err := c.openTagged(lasting)
	if err != nil {
		return nil, err
	}
	for range 2 {
		go c.repeat(seeds.Uint64(), 40*time.Millisecond, func(r *rand.Rand) error { return c.readTagged(r, tagged) })
	}
	go c.repeat(seeds.Uint64(), 100*time.Millisecond, func(r *rand.Rand) error { return c.invalidate(r, tagged) })
	return c, nil
}

// repeat bounds the load: it pauses between steps, and never makes up for lost time.
func (c *client) repeat(seed uint64, meanPause time.Duration, step func(*rand.Rand) error) {
	meanPause = time.Duration(float64(meanPause) / c.rate)
	for r := rand.New(rand.NewPCG(seed, 0)); ; {
		time.Sleep(meanPause/2 + time.Duration(r.Int64N(int64(meanPause))))
		c.resting.RLock()
		check(step(r))
		c.resting.RUnlock()
	}
}

func (c *client) anyCache(r *rand.Rand) *cache {
	if guest := c.caches[r.IntN(cacheSlots)].Load(); guest != nil && r.IntN(2) == 0 {
		return guest
	}
	return c.caches[r.IntN(tieredSlot+1)].Load()
}

func (c *client) openBackend(name string) (backend *redisbackend.Backend, _ error) {
	c.tally.add(backendsOpened, 1)
	err := c.watch(managing, "redisbackend.New", func() (err error) {
		options := c.mode.options(c.nodes)
		options.Logger = c.logger.With("backend", name)
		backend, err = redisbackend.New(context.Background(), options)
		return err
	})
	return backend, err
}

func (c *client) replaceGuest(r *rand.Rand) (err error) {
	c.guests.Lock()
	defer c.guests.Unlock()
	slot, in := guestCacheSlot, c.caches[plainSlot].Load().access
	if r.IntN(4) == 0 {
		slot = guestBackendSlot
	}
	if err := c.dismissLocked(slot); err != nil {
		return err
	}
	if slot == guestBackendSlot {
		if c.guestBackend, err = c.openBackend("guest"); err != nil {
			return err
		}
		in = &access{store: c.guestBackend}
	}
	guest, err := c.openRows(in, r.IntN(3) > 0)
	if err == nil {
		c.caches[slot].Store(guest)
	}
	return err
}

func (c *client) dismissLocked(slot int) error {
	guest := c.caches[slot].Swap(nil)
	if guest == nil {
		return nil
	}
	err := c.closeRows(guest)
	if slot == guestBackendSlot {
		err = errors.Join(err, c.watch(managing, "Backend.Close", c.guestBackend.Close))
		c.guestBackend = nil
	}
	return err
}

// SetNodes gives up where a fault keeps the other clients from hearing of the change.
func (c *client) SetNodes(nodes []redisbackend.Node, _ *struct{}) error {
	c.guests.Lock()
	defer c.guests.Unlock()
	check(c.dismissLocked(guestBackendSlot))
	c.nodes = nodes
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	return c.watch(managing, "SetNodes", func() error { return c.backend.SetNodes(ctx, nodes) })
}

// Healthy returns an error unless the client uses all its nodes.
func (c *client) Healthy(struct{}, *struct{}) error {
	status := c.backend.Status()
	healthy := !status.Fenced && !status.Rollout
	for _, node := range status.Nodes {
		healthy = healthy && node.State == redisbackend.Up
	}
	if !healthy {
		return fmt.Errorf("its status is %+v", status)
	}
	return nil
}

// WriteProbes gives every probe a value.
func (c *client) WriteProbes(value int, _ *struct{}) error {
	entries := map[int]int{}
	for key := range probes {
		entries[key] = value
	}
	return c.watch(writing, "SetMany", func() error { return c.probe.SetMany(context.Background(), entries) })
}

// ReadProbes returns an error unless every probe has the value.
func (c *client) ReadProbes(value int, _ *struct{}) error {
	keys := make([]int, probes)
	for key := range keys {
		keys[key] = key
	}
	return c.watch(reading, "GetMany", func() error {
		values, err := c.probe.GetMany(context.Background(), keys)
		for _, key := range keys {
			if values[key] != value {
				return errors.Join(fmt.Errorf("probe %d is not cached", key), err)
			}
		}
		return nil
	})
}

// Rest stops the load and closes the guests.
func (c *client) Rest(struct{}, *struct{}) error {
	c.resting.Lock()
	c.guests.Lock()
	defer c.guests.Unlock()
	return errors.Join(c.dismissLocked(guestCacheSlot), c.dismissLocked(guestBackendSlot))
}

// Work ends a rest.
func (c *client) Work(struct{}, *struct{}) error {
	c.resting.Unlock()
	return nil
}

// Measure reads the gauges of the process.
func (c *client) Measure(_ struct{}, r *map[gauge]int64) (err error) {
	*r, err = measureProcess(int64(c.mode.nodes))
	return err
}

// Profiles shows what holds goroutines and memory.
func (c *client) Profiles(_ struct{}, text *string) error {
	*text = profile("goroutine") + "\n" + profile("heap")
	return nil
}
