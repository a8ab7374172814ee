// Package claims orders the loads and the writes of one process, for a store that
// cannot do that itself.
//
// A load claims a key, and later fills it if it still has the claim. A write
// destroys the claim. The store cannot check a claim and fill in one step, so a
// write waits for a fill that is under way, and no fill starts during a write.
package claims

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
)

// A Table holds the claims of one namespace. It is safe for concurrent use.
type Table struct {
	life    time.Duration
	changes [256]atomic.Uint32 // by the hash of a key

	mu       sync.Mutex
	claims   map[string]claim
	sweepAt  int                      // the number of claims at which those that ran out are dropped
	fills    map[string]chan struct{} // under way, and closed when done
	writes   map[string]int           // under way
	clearing int                      // writes under way to every key
}

type claim struct {
	token   uint64
	renewed time.Time
}

// NewTable returns a table whose claims last for life unless they are renewed.
func NewTable(life time.Duration) *Table {
	return &Table{life: life, claims: map[string]claim{}, fills: map[string]chan struct{}{}, writes: map[string]int{}}
}

// Holder returns the token of the claim on key, or zero.
func (t *Table) Holder(key string) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.holderLocked(key)
}

func (t *Table) holderLocked(key string) uint64 {
	if c, found := t.claims[key]; found && time.Since(c.renewed) < t.life {
		return c.token
	}
	return 0
}

// Claim puts token on those keys that have no claim.
func (t *Table) Claim(token uint64, keys []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.claims) >= t.sweepAt {
		maps.DeleteFunc(t.claims, func(key string, _ claim) bool { return t.holderLocked(key) == 0 })
		t.sweepAt = 2*len(t.claims) + 64
	}
	t.passLocked(0, token, keys)
}

// Renew restarts the life of token on those keys that have it.
func (t *Table) Renew(token uint64, keys []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.passLocked(token, token, keys)
}

// Release takes token off those keys that have it.
func (t *Table) Release(token uint64, keys []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.releaseLocked(token, keys)
}

func (t *Table) passLocked(from, to uint64, keys []string) {
	for _, key := range keys {
		if t.holderLocked(key) == from {
			t.claims[key] = claim{to, time.Now()}
		}
	}
}

func (t *Table) releaseLocked(token uint64, keys []string) {
	for _, key := range keys {
		if t.claims[key].token == token {
			delete(t.claims, key)
		}
	}
}

// Fill returns the positions of the keys that token may store now. Writes to them
// wait until done is called, which also releases all the keys.
func (t *Table) Fill(token uint64, keys []string) (held []int, done func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	filled := make(chan struct{})
	for i, key := range keys {
		if t.holderLocked(key) == token && t.writes[key]+t.clearing == 0 && t.fills[key] == nil {
			t.fills[key], held = filled, append(held, i)
		}
	}
	return held, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, i := range held {
			delete(t.fills, keys[i])
		}
		t.releaseLocked(token, keys)
		close(filled)
	}
}

// Write calls send, which changes keys, once no fill of them is under way. It
// destroys their claims, even if ctx ends first.
func (t *Table) Write(ctx context.Context, keys []string, send func() error) error {
	var fills []chan struct{}
	t.mu.Lock()
	for _, key := range keys {
		t.writes[key]++
		if filled := t.fills[key]; filled != nil {
			fills = append(fills, filled)
		}
	}
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, key := range keys {
			if t.writes[key]--; t.writes[key] == 0 {
				delete(t.writes, key)
			}
			delete(t.claims, key)
			t.counter(key).Add(1)
		}
	}()
	return sendAfter(ctx, fills, send)
}

// WriteAll is Write for every key.
func (t *Table) WriteAll(ctx context.Context, send func() error) error {
	t.mu.Lock()
	t.clearing++
	fills := slices.Collect(maps.Values(t.fills))
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.clearing--
		clear(t.claims)
		for i := range t.changes {
			t.changes[i].Add(1)
		}
	}()
	return sendAfter(ctx, fills, send)
}

func sendAfter(ctx context.Context, fills []chan struct{}, send func() error) error {
	for _, filled := range fills {
		select {
		case <-filled:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return send()
}

// Changes returns a number that differs after each write to key.
func (t *Table) Changes(key string) uint32 { return t.counter(key).Load() }

func (t *Table) counter(key string) *atomic.Uint32 {
	return &t.changes[xxhash.Sum64String(key)%uint64(len(t.changes))]
}
