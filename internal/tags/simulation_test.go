package tags_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

var schedules = flag.Int("schedules", 60, "how many seeded schedules the simulation plays")

const staleRead = "a stale read"

// The simulation runs the real caches of three processes in a bubble. Every call of the store
// takes a random time on its way there and back. Records and pages are lost, appends
// fail, and notices are late.

func TestNoScheduleGivesAStaleReadOrLosesAnotherEntry(t *testing.T) {
	for seed := range *schedules {
		w := simulate(t, seed)
		if len(w.stale) > 0 {
			t.Fatalf("%s in seed %d: %s", staleRead, seed, w.stale[0])
		}
		assert.Positive(t, w.reads, "seed %d", seed)
		assert.Zero(t, w.lost, "seed %d", seed)
	}
}

// noticeLag is how late a notice may be, and so how far a local tier may lag.
const noticeLag = 40 * time.Millisecond

var topics = []string{"a", "b"}

// A world is the database and the store, and judges the reads.
type world struct {
	memory *storetest.Memory

	mu     sync.Mutex
	random *rand.Rand
	// written counts each topic's changes, and invalidated lists those whose Invalidate returned nil.
	written     map[string]int
	invalidated map[string][]change
	reads, lost int
	stale       []string
}

type change struct {
	number int
	at     time.Time
}

func (w *world) pick(n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.IntN(n)
}

// pause is mostly short, and now and then long enough for others to do several things.
func (w *world) pause() {
	longest := time.Millisecond
	if w.pick(8) == 0 {
		longest *= 30
	}
	time.Sleep(time.Duration(1 + w.pick(int(longest))))
}

func simulate(t *testing.T, seed int) (w *world) {
	synctest.Test(t, func(t *testing.T) {
		w = &world{
			memory: storetest.NewMemory(), random: rand.New(rand.NewPCG(uint64(seed), 1)),
			written: map[string]int{}, invalidated: map[string][]change{},
		}
		var actors sync.WaitGroup
		end := time.Now().Add(time.Second)
		repeat := func(rest time.Duration, act func()) {
			first := time.Duration(w.pick(int(rest)))
			actors.Go(func() {
				for time.Sleep(first); time.Now().Before(end); time.Sleep(time.Duration(w.pick(int(rest)))) {
					act()
				}
			})
		}
		for _, place := range []place{inStore, inTiers, {sharedTags: true, local: true}} {
			p := place.start(t, &client{world: w})
			products, pages := p.cache("products", options{}), p.cache("pages", options{})
			if seed%2 == 0 && place.remote {
				// All processes start to use a new tag at once, and go on prolonging its record.
				repeat(100*time.Millisecond, w.keeper(t, products, fmt.Sprint(place)))
			}
			for range 2 {
				repeat(20*time.Millisecond, func() { w.read(p, products, pages) })
			}
			repeat(150*time.Millisecond, func() { w.write(p) })
		}
		if seed%2 == 1 {
			repeat(100*time.Millisecond, w.lose)
		}
		actors.Wait()
		time.Sleep(time.Minute)
	})
	return w
}

func (w *world) write(p *process) {
	topic := topics[w.pick(len(topics))]
	invalid := []string{topic}
	if w.pick(2) == 0 {
		invalid = append(invalid, many(128, "noise")...) // fills a page of the log
	}
	w.mu.Lock()
	w.written[topic]++
	number := w.written[topic]
	w.mu.Unlock()
	if p.tags.Invalidate(context.Background(), invalid...) == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.invalidated[topic] = append(w.invalidated[topic], change{number, time.Now()})
	}
}

// read asks for a product, or for a page that is made of one.
func (w *world) read(p *process, products, pages *cache) {
	topic := topics[w.pick(len(topics))]
	product := func(context.Context, string) (string, error) {
		w.mu.Lock()
		value := fmt.Sprint(w.written[topic], " ", topic)
		w.mu.Unlock()
		for range w.pick(12) {
			w.pause()
		}
		return value, nil
	}
	c, load := products, product
	if w.pick(2) == 0 {
		c, load = pages, func(ctx context.Context, _ string) (string, error) {
			defer w.pause()
			return products.GetOrLoad(ctx, topic+"0", product)
		}
	}
	start := time.Now()
	if p.local {
		start = start.Add(-noticeLag)
	}
	value := getOrLoad(p.t, c, topic+strconv.Itoa(w.pick(3)), load)
	number, _ := strconv.Atoi(strings.Fields(value)[0])

	w.mu.Lock()
	defer w.mu.Unlock()
	w.reads++
	for _, c := range w.invalidated[topic] {
		if c.number > number && c.at.Before(start) {
			w.stale = append(w.stale, fmt.Sprintf("%+v read %q, %v after change %d", p.place, value, start.Sub(c.at), c.number))
		}
	}
}

// keeper returns a function that adds an entry whose tag is never invalidated, and looks for the earlier ones.
func (w *world) keeper(t *testing.T, c *cache, prefix string) func() {
	var keys []string
	return func() {
		keys = append(keys, prefix+strconv.Itoa(len(keys)))
		assert.NoError(t, c.Set(t.Context(), keys[len(keys)-1], "0 quiet"))
		values, _ := c.GetMany(t.Context(), keys)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.lost += len(keys) - len(values)
	}
}

// lose evicts all records, or the log's head.
func (w *world) lose() {
	ctx := context.Background()
	records, _ := w.memory.Open(store.Spec{Name: "shop#tags"})
	log, _ := w.memory.Open(store.Spec{Name: "shop#tag-log"})
	if w.pick(2) == 0 {
		_ = records.Clear(ctx)
	} else {
		_ = log.Delete(ctx, "head")
	}
}

// A client is one process's way to the store. It hears of its own writes at once, and of others' late.
type client struct {
	*world
	listeners sync.Map // by name
}

func (c *client) Open(spec store.Spec) (store.Namespace, error) {
	namespace, err := c.memory.Open(spec)
	return &link{namespace, c, spec.Name}, err
}

type link struct {
	store.Namespace
	client *client
	name   string
}

func (l *link) call(call func() error, written ...string) error {
	l.client.pause()
	err := call()
	l.client.pause()
	if listener, ok := l.client.listeners.Load(l.name); ok {
		for _, key := range written {
			listener.(store.Listener).Changed(key)
		}
	}
	return err
}

func (l *link) Look(ctx context.Context, keys []string, found []store.Found) error {
	err := l.call(func() error { return l.Namespace.Look(ctx, keys, found) })
	if strings.HasSuffix(l.name, "#tags") && l.client.pick(3) == 0 {
		found[0].TTL = 0 // so that a write must prolong the record
	}
	return err
}

func (l *link) Claim(ctx context.Context, token store.Token, keys []string, found []store.Found) error {
	return l.call(func() error { return l.Namespace.Claim(ctx, token, keys, found) })
}

func (l *link) Fill(ctx context.Context, token store.Token, fills []store.Fill) error {
	var keys []string
	for _, f := range fills {
		keys = append(keys, f.Key)
	}
	return l.call(func() error { return l.Namespace.Fill(ctx, token, fills) }, keys...)
}

// Set loses half of the log's pages.
func (l *link) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if strings.HasSuffix(l.name, "#tag-log") && l.client.pick(2) == 0 {
		return nil
	}
	return l.call(func() error { return l.Namespace.Set(ctx, key, value, ttl) })
}

func (l *link) Delete(ctx context.Context, key string) error { return l.DeleteMany(ctx, []string{key}) }

func (l *link) DeleteMany(ctx context.Context, keys []string) error {
	return l.call(func() error { return l.Namespace.DeleteMany(ctx, keys) }, keys...)
}

func (l *link) Update(ctx context.Context, keys []string, edit func([]store.Cell) error) error {
	if l.client.pick(12) == 0 {
		return errors.New("the update failed")
	}
	return l.call(func() error {
		return l.Namespace.Update(ctx, keys, func(cells []store.Cell) error {
			defer l.client.pause()
			return edit(cells)
		})
	})
}

func (l *link) Watch(listener store.Listener) (stop func()) {
	l.client.listeners.Store(l.name, listener)
	return l.Namespace.Watch(late{listener, l.client.world})
}

type late struct {
	listener store.Listener
	world    *world
}

func (l late) later(notice func()) {
	time.AfterFunc(time.Duration(l.world.pick(int(noticeLag))), notice)
}
func (l late) Changed(key string) { l.later(func() { l.listener.Changed(key) }) }
func (l late) Cleared()           { l.later(l.listener.Cleared) }
