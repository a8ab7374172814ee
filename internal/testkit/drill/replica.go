package drill

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/subprocess"
	"github.com/shardcache/shardcache/redisbackend"
)

const replicaRole subprocess.Role[[]redisbackend.Node] = "SHARDCACHE_DRILL_NODES"

// Main turns the process into a replica if a drill started it as one, and then
// does not return. A program that runs drills calls it first.
func Main() {
	replicaRole.Main(func(nodes []redisbackend.Node) (any, error) { return newReplica(context.Background(), nodes) })
}

// A Replica is one process's two-tier cache. Its exported methods are for net/rpc.
type Replica struct {
	backend *redisbackend.Backend
	cache   *shardcache.Cache[string, int64]
}

func newReplica(ctx context.Context, nodes []redisbackend.Node) (*Replica, error) {
	backend, err := redisbackend.New(ctx, redisbackend.Options{Nodes: nodes, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	cache, err := shardcache.New(shardcache.Options[string, int64]{Remote: backend, Name: "drill", TTL: time.Hour, MaxEntries: 10_000})
	if err != nil {
		return nil, errors.Join(err, backend.Close())
	}
	return &Replica{backend, cache}, nil
}

func (r *Replica) close() error { return errors.Join(r.cache.Close(), r.backend.Close()) }

// A Load is a crowd of callers that ask for one key at one time.
type Load struct {
	Key     string
	Callers int
	At      time.Time
	Takes   time.Duration // for the loader
}

// Load reports how often it called the loader.
func (r *Replica) Load(load Load, loads *int) error {
	const value = 42
	var calls atomic.Int32
	var callers sync.WaitGroup
	errs, start := make([]error, load.Callers), make(chan struct{})
	for i := range load.Callers {
		callers.Go(func() {
			<-start
			got, err := r.cache.GetOrLoad(context.Background(), load.Key, func(context.Context, string) (int64, error) {
				calls.Add(1)
				time.Sleep(load.Takes)
				return value, nil
			})
			if errs[i] = err; err == nil && got != value {
				errs[i] = fmt.Errorf("GetOrLoad returned %d", got)
			}
		})
	}
	time.Sleep(time.Until(load.At))
	close(start)
	callers.Wait()
	*loads = int(calls.Load())
	return errors.Join(errs...)
}

// Hang starts a load that never ends, and returns once its loader runs.
func (r *Replica) Hang(key string, _ *struct{}) error {
	running := make(chan error, 2)
	go func() {
		_, err := r.cache.GetOrLoad(context.Background(), key, func(ctx context.Context, _ string) (int64, error) {
			running <- nil
			<-ctx.Done()
			return 0, ctx.Err()
		})
		running <- fmt.Errorf("the load ended: %w", err)
	}()
	return <-running
}

// Stamp sets key to the time just before, in Unix nanoseconds.
func (r *Replica) Stamp(key string, _ *struct{}) error {
	return r.cache.Set(context.Background(), key, time.Now().UnixNano())
}

// Delete removes key.
func (r *Replica) Delete(key string, _ *struct{}) error {
	return r.cache.Delete(context.Background(), key)
}
