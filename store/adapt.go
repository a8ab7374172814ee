package store

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/shardcache/shardcache/store/internal/claims"
)

// Adapt makes a [Store] of a function that opens a [Basic] for each cache. Call it
// once for each underlying store, and share the result among the process's caches.
//
// The Basic keeps names apart, treats a value of another [Spec.Shape] as a miss,
// and bounds its own waits. It may have any of the optional interfaces:
//
//	Without    What happens
//	Batcher    A batch is a loop of single calls.
//	Clearer    Clear fails.
//	Updater    Update fails.
//	Scanner    Range fails.
//	Claimer    New refuses StaleIfError, RefreshAfter, NotFoundTTL and a local tier.
//	Watcher    New refuses a local tier.
//
// Each such error names the interface and wraps [errors.ErrUnsupported].
//
// GetOrLoad works without a Claimer, but its promises then end at the process.
// Callers in the process share one load, which never overwrites their writes.
// Other processes run loads of their own. A load may also overwrite a Set or Delete
// that another process made while it ran, and that old value stays for its TTL.
//
// A Basic may have the method Terms of a [Namespace]. Without it, the entries of a
// cache with no TTL are [Terms.Durable]. Unless they are, a Set or Delete that
// fails is followed by one Delete in the background.
func Adapt(open func(Spec) (Basic, error)) Store {
	return &adapter{open: open}
}

// removalTimeout bounds a Delete that its caller may not wait for.
const removalTimeout = 30 * time.Second

type adapter struct {
	open   func(Spec) (Basic, error)
	tables sync.Map // from a name to its *claims.Table
}

func (a *adapter) Open(spec Spec) (Namespace, error) {
	basic, err := a.open(spec)
	if err != nil {
		return nil, err
	}
	if whole, is := basic.(Namespace); is {
		return whole, nil
	}
	table, _ := a.tables.LoadOrStore(spec.Name, claims.NewTable(TokenLife))
	n := &adapted{Basic: basic, table: table.(*claims.Table), terms: termsOf(basic, spec)}
	var has bool
	if n.batcher, has = basic.(Batcher); !has {
		n.batcher = loops{basic}
	}
	if n.Claimer, has = basic.(Claimer); !has {
		n.Claimer = localClaimer{n}
	}
	if n.Watcher, has = basic.(Watcher); !has {
		n.Watcher = localWatcher{n.table}
	}
	if err := n.serves(spec); err != nil {
		return nil, err
	}
	return n, nil
}

func termsOf(basic Basic, spec Spec) Terms {
	terms := Terms{Durable: !spec.Expires}
	if own, has := basic.(interface{ Terms() Terms }); has {
		terms = own.Terms()
	}
	if _, looks := basic.(Claimer); !looks {
		terms.TTLs = false // the time left would come from Look
	}
	if terms.MaxKeySize == 0 {
		terms.MaxKeySize = MaxKeySize
	}
	terms.Lacks |= lacking[Clearer](basic, CanClear) | lacking[Updater](basic, CanUpdate) |
		lacking[Scanner](basic, CanScan) | lacking[Claimer](basic, CanClaim) | lacking[Watcher](basic, CanWatch)
	return terms
}

// adapted completes a Basic. Every write goes through the table, which orders it
// with the loads of this process.
type adapted struct {
	Basic
	Claimer
	Watcher
	batcher Batcher
	table   *claims.Table
	terms   Terms
}

func (n *adapted) Terms() Terms { return n.terms }

func (n *adapted) GetMany(ctx context.Context, keys []string, values [][]byte) error {
	return n.batcher.GetMany(ctx, keys, values)
}

func (n *adapted) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return n.write(ctx, []string{key}, func() error { return n.Basic.Set(ctx, key, value, ttl) })
}

func (n *adapted) Delete(ctx context.Context, key string) error {
	return n.remove(ctx, []string{key}, func(ctx context.Context) error { return n.Basic.Delete(ctx, key) })
}

func (n *adapted) SetMany(ctx context.Context, entries []Entry) error {
	keys := make([]string, len(entries))
	for i, e := range entries {
		keys[i] = e.Key
	}
	return n.write(ctx, keys, func() error { return n.batcher.SetMany(ctx, entries) })
}

func (n *adapted) DeleteMany(ctx context.Context, keys []string) error {
	keys = slices.Clone(keys) // the call may outlast its caller
	return n.remove(ctx, keys, func(ctx context.Context) error { return n.batcher.DeleteMany(ctx, keys) })
}

// remove sends a Delete. That of durable entries is never repeated, as it could
// remove a later write. It goes on instead when its caller leaves.
func (n *adapted) remove(ctx context.Context, keys []string, send func(context.Context) error) error {
	if !n.terms.Durable {
		return n.write(ctx, keys, func() error { return send(ctx) })
	}
	select {
	case err := <-n.detach(ctx, keys, send):
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// detach starts a write that the end of ctx does not stop.
func (n *adapted) detach(ctx context.Context, keys []string, send func(context.Context) error) <-chan error {
	done := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
		defer cancel()
		done <- n.table.Write(ctx, keys, func() error { return send(ctx) })
	}()
	return done
}

// write removes the old values where send fails, since the caller has moved on from them.
func (n *adapted) write(ctx context.Context, keys []string, send func() error) error {
	err := n.table.Write(ctx, keys, send)
	if err == nil || n.terms.Durable || errors.Is(err, ErrClosed) {
		return err
	}
	var failed []string
	for _, i := range failures(err, len(keys)) {
		failed = append(failed, keys[i])
	}
	n.detach(ctx, failed, func(ctx context.Context) error { return n.batcher.DeleteMany(ctx, failed) })
	return err
}

func (n *adapted) Clear(ctx context.Context) error {
	if err := n.need("Clear", CanClear); err != nil {
		return err
	}
	return n.table.WriteAll(ctx, func() error { return n.Basic.(Clearer).Clear(ctx) })
}

func (n *adapted) Update(ctx context.Context, keys []string, edit func([]Cell) error) error {
	if err := n.need("Update", CanUpdate); err != nil {
		return err
	}
	return n.table.Write(ctx, keys, func() error { return n.Basic.(Updater).Update(ctx, keys, edit) })
}

func (n *adapted) Partitions(ctx context.Context) ([]Partition, error) {
	if err := n.need("a scan", CanScan); err != nil {
		return nil, err
	}
	return n.Basic.(Scanner).Partitions(ctx)
}
