// Package storetest helps to test with stores. [Memory] stands in for Redis in unit
// tests, and [Run] checks that a [store.Store] keeps the contract.
//
// It links package testing and testify, so import it from test files only.
package storetest

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/store"
)

// Run runs the conformance suite as subtests of t, one after another. Each calls
// newStore once, and uses cache names of its own, so newStore may return the
// same store every time.
//
// The store must be healthy and have 100 MB of room: the contract always allows
// a miss, but the suite expects hits. Where its [store.Terms] rule a feature out,
// the suite skips the checks that need it. So it serves for [store.Adapt] too.
func Run(t *testing.T, newStore func(t *testing.T) store.Store) {
	for _, group := range []struct {
		needs  store.Capabilities
		checks []check
	}{
		{0, checks},
		{store.CanClaim, loadChecks},
		{store.CanClaim, shapeChecks},
		{store.CanClaim | store.CanWatch, watchChecks},
		{store.CanUpdate, updateChecks},
		{store.CanScan, scanChecks},
	} {
		for _, check := range group.checks {
			t.Run(check.name, func(t *testing.T) {
				f := &fixture{T: t, store: newStore(t), prefix: rand.Text()}
				if missing := f.terms().Lacks & group.needs; missing != 0 {
					t.Skipf("the store lacks %v", missing)
				}
				check.run(f)
			})
		}
	}
}

// longTTL outlasts any check.
const longTTL = 10 * time.Minute

type check struct {
	name string
	run  func(*fixture)
}

// A fixture is one check's view of the store.
type fixture struct {
	*testing.T
	store  store.Store
	prefix string
}

// A cache is a namespace whose calls fail the test on an error.
type cache struct {
	store.Namespace
	t *testing.T
}

func (f *fixture) terms() store.Terms { return f.open().Terms() }

func (c cache) has(needs store.Capabilities) bool { return c.Terms().Lacks&needs == 0 }

func (c cache) clears() bool { return c.has(store.CanClear) && !c.Terms().Blind }

// refuses reports whether the store keeps bare values, and checks that it then
// refuses spec.
func (f *fixture) refuses(spec store.Spec) bool {
	f.Helper()
	if !f.terms().Bare {
		return false
	}
	spec.Name, spec.Expires = f.prefix+spec.Name, true
	_, err := f.store.Open(spec)
	assert.Error(f, err)
	return true
}

// names returns awkward names that can be used together.
func (f *fixture) names() []string {
	if !f.refuses(store.Spec{Name: ":a"}) {
		return awkward
	}
	return slices.DeleteFunc(slices.Clone(awkward), func(name string) bool { return strings.Contains(name, ":") })
}

func (f *fixture) open() cache { return f.openAs("", 1) }

func (f *fixture) openAs(name string, shape uint64) cache {
	f.Helper()
	return f.openSpec(store.Spec{Name: name, Shape: shape})
}

func (f *fixture) openSpec(spec store.Spec) cache {
	f.Helper()
	spec.Name, spec.Expires = f.prefix+spec.Name, true
	namespace, err := f.store.Open(spec)
	require.NoError(f, err)
	return cache{namespace, f.T}
}

func (c cache) set(key, value string) {
	c.t.Helper()
	require.NoError(c.t, c.Set(c.t.Context(), key, []byte(value), longTTL))
}

func (c cache) get(key string) ([]byte, bool) {
	c.t.Helper()
	value, found, err := c.Get(c.t.Context(), key)
	require.NoError(c.t, err)
	return value, found
}

func (c cache) getMany(keys ...string) [][]byte {
	c.t.Helper()
	values := make([][]byte, len(keys))
	require.NoError(c.t, c.GetMany(c.t.Context(), keys, values))
	return values
}

// wantHit and wantMiss read both ways, since a batch must equal its single calls.
func (c cache) wantHit(key, want string) {
	c.t.Helper()
	value, found := c.get(key)
	assert.True(c.t, found && string(value) == want, "Get(%.40q) = %.40q, %v; want %.40q", key, value, found, want)
	value = c.getMany(key)[0]
	assert.True(c.t, value != nil && string(value) == want, "GetMany(%.40q) = %.40q, %v; want %.40q", key, value, value != nil, want)
}

func (c cache) wantMiss(key string) {
	c.t.Helper()
	value, found := c.get(key)
	assert.False(c.t, found, "Get(%.40q) = %.40q; want a miss", key, value)
	value = c.getMany(key)[0]
	assert.True(c.t, value == nil, "GetMany(%.40q) = %.40q; want a miss", key, value)
}

// awaitNot waits until key no longer yields the value.
func (c cache) awaitNot(key, value string) {
	c.t.Helper()
	for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		if got, found := c.get(key); !found || string(got) != value {
			return
		}
		require.True(c.t, time.Now().Before(deadline), "%q still yields %q", key, value)
	}
}
