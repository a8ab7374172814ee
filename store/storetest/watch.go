package storetest

import (
	"context"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/store"
)

var watchChecks = []check{
	{"WritesAreToldBeforeTheyReturn", writesAreTold},
	{"WritesAreToldAfterTheyAreDone", writesAreToldAfterwards},
	{"ListenersHearOnlyTheirNameUntilStopped", listenersAreScoped},
	{"WritesAreCountedWithNoListener", writesAreCounted},
	{"GuardsHoldAndCopiesKnowTheirTTL", guardsHold},
}

// A recorder is a listener that remembers what it heard.
type recorder struct {
	stop func()

	mu      sync.Mutex
	changed map[string]bool
	cleared bool
}

func (c cache) watch() *recorder {
	r := &recorder{changed: map[string]bool{}}
	r.stop = sync.OnceFunc(c.Watch(r))
	c.t.Cleanup(r.stop)
	return r
}

func (r *recorder) Changed(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changed[key] = true
}

func (r *recorder) Cleared() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleared = true
}

// heard reports whether a notice has covered key since the last call.
func (r *recorder) heard(key string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	heard := r.cleared || r.changed[key]
	r.cleared = false
	clear(r.changed)
	return heard
}

func writesAreCounted(f *fixture) {
	c, writer := f.open(), f.openAs("", 2)
	for call, write := range map[string]func() error{
		"Set":        func() error { return writer.Set(f.Context(), "k", []byte("v"), time.Hour) },
		"DeleteMany": func() error { return writer.DeleteMany(f.Context(), []string{"other", "k"}) },
		"Clear":      func() error { return writer.Clear(f.Context()) },
	} {
		if call == "Clear" && !c.clears() {
			continue
		}
		before := c.Changes("k")
		require.NoError(f, write())
		assert.NotEqual(f, before, c.Changes("k"), call)
	}
}

func writesAreTold(f *fixture) {
	ended, cancel := context.WithCancel(f.Context())
	cancel()
	c, writer := f.open(), f.openAs("", 2)
	listeners := []*recorder{c.watch(), f.open().watch()}
	wantTold := func(key, call string) {
		for _, l := range listeners {
			assert.True(f, l.heard(key), "%s of %q", call, key)
		}
	}
	for _, key := range awkward {
		writer.set(key, "v")
		wantTold(key, "Set")
	}
	writer.claim(1, "filled")
	writer.fill(1, "filled", "v")
	wantTold("filled", "Fill")
	for _, ctx := range []context.Context{f.Context(), ended} {
		for _, write := range c.writes() {
			_ = write.do(ctx, writer) // failed or not
			wantTold("k", write.name)
		}
	}
}

// A copy is what a local tier holds of the key "k".
type copyOfKey struct {
	mu      sync.Mutex
	notices int
	value   string // empty if there is no copy
}

func (c *copyOfKey) Changed(string) { c.Cleared() }

func (c *copyOfKey) Cleared() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notices++
	c.value = ""
}

func (c *copyOfKey) state() (notices int, value string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.notices, c.value
}

// keep stores a copy unless a notice has come since the given count.
func (c *copyOfKey) keep(notices int, value string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.notices == notices {
		c.value = value
	}
}

// writesAreToldAfterwards catches a store that tells first: a look in between
// would leave a copy of the old value.
func writesAreToldAfterwards(f *fixture) {
	c, local := f.open(), new(copyOfKey)
	defer c.Watch(local)()
	ctx, stop := context.WithCancel(f.Context())
	var reader sync.WaitGroup
	defer reader.Wait()
	defer stop()
	reader.Go(func() {
		for ctx.Err() == nil {
			notices, _ := local.state()
			if found := make([]store.Found, 1); c.Look(ctx, []string{"k"}, found) == nil {
				local.keep(notices, string(found[0].Value))
			}
		}
	})
	writes := c.writes()
	for i := range 200 {
		c.set("k", "old")
		write := writes[i%len(writes)]
		require.NoError(f, write.do(ctx, c))
		_, value := local.state()
		require.NotEqual(f, "old", value, write.name)
	}
}

func listenersAreScoped(f *fixture) {
	c := f.openAs("a", 1)
	stopped, staying := c.watch(), c.watch()
	stopped.stop()
	names := []string{"", "ab"}
	if !c.Terms().Bare {
		names = append(names, "a:")
	}
	for _, name := range names {
		if f.openAs(name, 1).set("k", "v"); c.clears() {
			require.NoError(f, f.openAs(name, 1).Clear(f.Context()))
		}
	}
	assert.False(f, staying.heard("k"))
	c.set("k", "v")
	assert.True(f, staying.heard("k"))
	assert.False(f, stopped.heard("k"))
}

func guardsHold(f *fixture) {
	c := f.open()
	if !c.Terms().Bare {
		c = f.openSpec(store.Spec{Grace: time.Hour})
	}
	c.watch()
	start := time.Now()
	c.set("k", "v")
	f.openSpec(store.Spec{}).set("plain", "v")
	c.claim(1, "absent")
	c.fillWith(1, store.Fill{Key: "absent", NotFound: true, TTL: longTTL})
	written := time.Now()

	var guards []*store.Guard
	for _, key := range []string{"k", "plain", "absent"} {
		for c.look(key).Guard == nil && !c.Terms().Blind {
			require.Less(f, time.Since(written), 5*time.Second, "no guard for %q", key)
			time.Sleep(time.Millisecond)
		}
		left := longTTL - time.Since(written)
		found := c.look(key)
		assert.LessOrEqual(f, found.TTL, left+time.Millisecond, key)
		assert.Greater(f, found.TTL, longTTL-time.Since(start)-time.Second, key)
		if c.Terms().Blind {
			assert.Nil(f, found.Guard, key)
			continue
		}
		require.NotNil(f, found.Guard, key)
		assert.True(f, found.Guard.Holds(), key)
		guards = append(guards, found.Guard)
	}
	if len(guards) > 0 {
		time.Sleep(store.MaxLag + 100*time.Millisecond)
	}
	for _, guard := range guards {
		assert.Eventually(f, guard.Holds, 5*time.Second, time.Millisecond, "a guard lapsed while the store was idle")
	}
}
