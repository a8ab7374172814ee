package storetest

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/shardcache/shardcache/store"
)

// ErrUnreachable is the error of a write to a [Memory] that is unreachable.
var ErrUnreachable = errors.New("storetest: the store is unreachable")

// A Memory is a store in memory with every capability, for unit tests of code
// that uses a remote cache. Pass it as Options.Remote. Keys and values go
// through their codecs, as they do with Redis. Caches that share a Memory and a
// name act like processes that share a server.
//
// It starts no goroutine and needs no closing, so it works under
// testing/synctest. It has no bound on its size. The zero value is ready for use.
type Memory struct {
	mu          sync.Mutex
	entries     map[address]entry
	kept        map[address]entry // what a fill has kept of another shape
	claims      map[address]claim
	watchers    map[*watcher]struct{}
	writes      uint64       // numbers the entries
	guard       *store.Guard // nil until a look needs one
	unreachable bool
	notices     uint32
}

// NewMemory returns an empty store.
func NewMemory() *Memory { return new(Memory) }

type address struct{ name, key string }

type entry struct {
	number   uint64
	shape    uint64
	value    string
	notFound bool
	written  time.Time
	ttl      time.Duration
	grace    time.Duration
}

// Open accepts every cache.
func (m *Memory) Open(spec store.Spec) (store.Namespace, error) {
	return memoryNamespace{m, spec}, nil
}

// SetUnreachable makes the store act as a dead server would, or ends that. While
// it is unreachable, reads miss, looks and claims cannot tell, fills are dropped
// and writes fail. The guards that it gave before never hold again.
func (m *Memory) SetUnreachable(unreachable bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unreachable = unreachable
	if unreachable && m.guard != nil {
		m.guard.Revoke()
		m.guard = nil
	}
}

type memoryNamespace struct {
	*Memory
	spec store.Spec
}

// locked runs f under the store's lock, unless ctx has ended.
func (n memoryNamespace) locked(ctx context.Context, f func()) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.entries == nil {
		n.entries, n.kept = map[address]entry{}, map[address]entry{}
		n.claims, n.watchers = map[address]claim{}, map[*watcher]struct{}{}
	}
	f()
	return nil
}

func (n memoryNamespace) at(key string) address { return address{n.spec.Name, key} }

func (n memoryNamespace) Get(ctx context.Context, key string) ([]byte, bool, error) {
	values := [][]byte{nil}
	err := n.GetMany(ctx, []string{key}, values)
	return values[0], values[0] != nil, err
}

func (n memoryNamespace) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return n.SetMany(ctx, []store.Entry{{Key: key, Value: value, TTL: ttl}})
}

func (n memoryNamespace) Delete(ctx context.Context, key string) error {
	return n.DeleteMany(ctx, []string{key})
}

func (n memoryNamespace) GetMany(ctx context.Context, keys []string, values [][]byte) error {
	return n.locked(ctx, func() {
		for i, key := range keys {
			if found := n.lookLocked(key); found.State == store.Present {
				values[i] = found.Value
			}
		}
	})
}

func (n memoryNamespace) SetMany(_ context.Context, entries []store.Entry) error {
	fills := make([]store.Fill, len(entries))
	for i, e := range entries {
		fills[i] = store.Fill{Key: e.Key, Value: e.Value, TTL: e.TTL}
	}
	return n.write(fills)
}

func (n memoryNamespace) DeleteMany(_ context.Context, keys []string) error {
	fills := make([]store.Fill, len(keys))
	for i, key := range keys {
		fills[i].Key = key
	}
	return n.write(fills)
}

// write ignores its caller's context. A write that fails must still remove the
// old value, so it is simplest to let every write land.
func (n memoryNamespace) write(fills []store.Fill) (err error) {
	_ = n.locked(context.Background(), func() {
		for _, f := range fills {
			if n.unreachable {
				f.TTL, err = 0, ErrUnreachable
			}
			n.putLocked(f)
		}
	})
	for _, f := range fills {
		n.tell(func(l store.Listener) { l.Changed(f.Key) })
	}
	return err
}

func (n memoryNamespace) putLocked(f store.Fill) {
	delete(n.claims, n.at(f.Key))
	delete(n.kept, n.at(f.Key))
	if f.TTL <= 0 {
		delete(n.entries, n.at(f.Key))
		return
	}
	n.writes++
	n.entries[n.at(f.Key)] = entry{n.writes, n.spec.Shape, string(f.Value), f.NotFound, time.Now(), f.TTL, n.spec.Grace}
}

func (memoryNamespace) Terms() store.Terms {
	return store.Terms{TTLs: true, MaxKeySize: store.MaxKeySize}
}

func (n memoryNamespace) Clear(ctx context.Context) error {
	defer n.tell(store.Listener.Cleared)
	var failure error
	err := n.locked(ctx, func() {
		if n.unreachable {
			failure = ErrUnreachable
		}
		dropName(n.entries, n.spec.Name)
		dropName(n.kept, n.spec.Name)
		dropName(n.claims, n.spec.Name)
	})
	return errors.Join(err, failure)
}

func dropName[V any](m map[address]V, name string) {
	for a := range m {
		if a.name == name {
			delete(m, a)
		}
	}
}
