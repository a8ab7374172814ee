package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

const (
	keys     = 1000
	interval = time.Millisecond // between requests, which do not wait for each other
	deadline = 200 * time.Millisecond
)

// A scenario is what happens once every key is cached.
type scenario struct {
	name  string
	ttl   time.Duration
	delay time.Duration // of a query
	err   error         // of a query
	// deploy makes the second of the two instances a new version, which starts only then.
	killRedis, deploy bool
}

var scenarios = []scenario{
	{name: "the database hangs", ttl: 2 * time.Second, delay: time.Hour},
	{name: "the database is down", ttl: 2 * time.Second, delay: queryTime, err: errRefused},
	{name: "Redis is down", ttl: time.Hour, delay: queryTime, killRedis: true},
	{name: "a deploy adds a field", ttl: time.Hour, delay: queryTime, deploy: true},
}

type outcome struct {
	calls, atOnce, errors, halfFilled int
	p99                               time.Duration
}

// A reader serves one request, and says whether its value had every field.
type reader func(ctx context.Context, key string) (whole bool, err error)

func play(ctx context.Context, s scenario, subject subject, during time.Duration) (o outcome, err error) {
	server, err := redisproc.Start()
	if err != nil {
		return o, err
	}
	db := newDatabase()
	closers := []func() error{server.Close}
	defer func() {
		close(db.closed)
		for _, closer := range slices.Backward(closers) {
			err = errors.Join(err, closer())
		}
	}()

	var readers [2]reader
	for i := range readers {
		c, err := subject.openOld(ctx, setup[oldUser]{server.Addr(), s.ttl, func(ctx context.Context, key string) (oldUser, error) {
			return oldUser{key}, db.query(ctx)
		}})
		if err != nil {
			return o, err
		}
		closers = append(closers, c.close)
		readers[i] = func(ctx context.Context, key string) (bool, error) {
			user, err := c.get(ctx, key)
			return user == oldUser{key}, err
		}
	}
	// The second pass gives each instance a copy of what it loaded itself.
	for i := range 2 * len(readers) * keys {
		if _, err := readers[i%len(readers)](ctx, strconv.Itoa(i/len(readers)%keys)); err != nil {
			return o, err
		}
	}

	if s.deploy {
		c, err := subject.openNew(ctx, setup[newUser]{server.Addr(), s.ttl, func(ctx context.Context, key string) (newUser, error) {
			return newUser{key, key}, db.query(ctx)
		}})
		if err != nil {
			return o, err
		}
		closers = append(closers, c.close)
		readers[1] = func(ctx context.Context, key string) (bool, error) {
			user, err := c.get(ctx, key)
			return user == newUser{key, key}, err
		}
	}
	if s.killRedis {
		server.Kill()
	}
	db.behave(s.delay, s.err)
	o = request(ctx, readers[:], int(during/interval))
	o.calls, o.atOnce = db.counts()
	return o, ctx.Err()
}

// request sends n requests at a fixed rate, to the readers in turn. All caches get the same keys.
func request(ctx context.Context, readers []reader, n int) (o outcome) {
	var (
		mu       sync.Mutex
		requests sync.WaitGroup
		times    = make([]time.Duration, max(n, 1))
		random   = rand.New(rand.NewPCG(1, 2))
		start    = time.Now()
	)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		time.Sleep(time.Until(start.Add(time.Duration(i) * interval)))
		key := strconv.Itoa(random.IntN(keys))
		requests.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, deadline)
			defer cancel()
			began := time.Now()
			whole, err := readers[i%len(readers)](ctx, key)
			times[i] = time.Since(began)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				o.errors++
			} else if !whole {
				o.halfFilled++
			}
		})
	}
	requests.Wait()
	slices.Sort(times)
	o.p99 = times[len(times)*99/100]
	return o
}
