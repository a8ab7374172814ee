package trouble

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"
)

// Interval is the time over which loads are counted together.
const Interval = 250 * time.Millisecond

// A Tally counts the calls of some clients.
type Tally struct {
	Reads, Hits  int
	Stale        int // reads that gave a value which an acknowledged write had replaced
	Errors       int
	FirstError   string
	SlowestWrite time.Duration
}

// HitShare returns the share of the reads that called no loader.
func (t Tally) HitShare() float64 { return float64(t.Hits) / float64(t.Reads) }

func (t *Tally) add(u Tally) {
	*t = Tally{
		t.Reads + u.Reads, t.Hits + u.Hits, t.Stale + u.Stale, t.Errors + u.Errors,
		cmp.Or(t.FirstError, u.FirstError), max(t.SlowestWrite, u.SlowestWrite),
	}
}

func failure(err error) Tally { return Tally{Errors: 1, FirstError: err.Error()} }

// A row is one key in the database. Its value is its version.
type row struct {
	version, acknowledged int
	writing               bool
	failed                map[int]bool // the versions whose write may yet land
}

// traffic is a database, and the calls that clients make in front of it.
type traffic struct {
	prefix string
	start  time.Time

	mu    sync.Mutex
	rows  []row
	loads []int
}

func newTraffic(prefix string, keys int) *traffic {
	return &traffic{prefix: prefix, start: time.Now(), rows: make([]row, keys)}
}

func (t *traffic) key(i int) string { return t.prefix + strconv.Itoa(i) }

// everyKey adds up a call for each key.
func (t *traffic) everyKey(call func(i int) Tally) (sum Tally) {
	var tallies [16]Tally
	var callers sync.WaitGroup
	for n := range tallies {
		callers.Go(func() {
			for i := n; i < len(t.rows); i += len(tallies) {
				tallies[n].add(call(i))
			}
		})
	}
	callers.Wait()
	for _, tally := range tallies {
		sum.add(tally)
	}
	return sum
}

// warm writes every key. A busy machine may fail a write, so each gets some chances.
func (t *traffic) warm(ctx context.Context, c Client) error {
	giveUpAt := time.Now().Add(2 * time.Minute)
	sum := t.everyKey(func(i int) Tally {
		for {
			if tally := t.write(ctx, c, i); tally.Errors == 0 || time.Now().After(giveUpAt) || !sleep(ctx, 100*ms) {
				return tally
			}
		}
	})
	if sum.Errors > 0 {
		return errors.New(sum.FirstError)
	}
	return nil
}

// kept returns the share of the keys that hit. The client may still be reconnecting,
// so a key gets some chances, in which a load does not bring it back.
func (t *traffic) kept(ctx context.Context, c Client) float64 {
	const reloaded = "reloaded"
	return t.everyKey(func(i int) Tally {
		for pause := 10 * ms; pause < 5*time.Second; pause *= 2 {
			loaded := false
			value, err := c.GetOrLoad(ctx, t.key(i), func() string { loaded = true; return reloaded })
			if err == nil && value != reloaded {
				return Tally{Reads: 1, Hits: 1}
			} else if err == nil && !loaded {
				break
			}
			sleep(ctx, pause)
		}
		return Tally{Reads: 1}
	}).HitShare()
}

// run starts calls at a steady rate, however long they take, until ctx ends. Then it
// lets them finish.
func (t *traffic) run(ctx context.Context, c Client, rate int) (sum Tally) {
	var mu sync.Mutex
	var calls sync.WaitGroup
	start, unbounded := time.Now(), context.WithoutCancel(ctx)
	for n := 0; sleep(ctx, time.Second/time.Duration(rate)); {
		for ; n < int(time.Since(start).Seconds()*float64(rate)); n++ {
			call := t.read
			if n%10 == 0 {
				call = t.write
			}
			calls.Go(func() {
				tally := call(unbounded, c, rand.IntN(len(t.rows)))
				mu.Lock()
				defer mu.Unlock()
				sum.add(tally)
			})
		}
	}
	calls.Wait()
	return sum
}

func (t *traffic) locked(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do()
}

func (t *traffic) read(ctx context.Context, c Client, i int) Tally {
	r, tally := &t.rows[i], Tally{Reads: 1, Hits: 1}
	var floor int
	t.locked(func() { floor = r.acknowledged })
	value, err := c.GetOrLoad(ctx, t.key(i), func() string {
		t.mu.Lock()
		defer t.mu.Unlock()
		at := int(time.Since(t.start) / Interval)
		t.loads = append(t.loads, make([]int, max(0, at+1-len(t.loads)))...)
		t.loads[at]++
		tally.Hits = 0
		return strconv.Itoa(r.version)
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		tally.Hits = 0
		tally.add(failure(err))
	} else if version, _ := strconv.Atoi(value); version < floor && !r.failed[version] {
		tally.Stale = 1
	}
	return tally
}

// write leaves a key alone while another write of it is under way, so that its
// versions have one order.
func (t *traffic) write(ctx context.Context, c Client, i int) (tally Tally) {
	r, version := &t.rows[i], 0
	t.locked(func() {
		if !r.writing {
			r.version++
			r.writing, version = true, r.version
		}
	})
	if version == 0 {
		return tally
	}
	start := time.Now()
	err := c.Set(ctx, t.key(i), strconv.Itoa(version))
	tally.SlowestWrite = time.Since(start)
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.writing = false; err == nil {
		r.acknowledged = version
		return tally
	}
	if r.failed == nil {
		r.failed = map[int]bool{}
	}
	r.failed[version] = true
	tally.add(failure(err))
	return tally
}
