//go:build unix

package engine_test

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/subprocess"
)

const readerRole subprocess.Role[time.Duration] = "SHARDCACHE_TEST_READER"

func TestMain(m *testing.M) {
	readerRole.Main(func(ttl time.Duration) (any, error) {
		l, err := shardcache.NewLocal(intOptions{MaxEntries: 10, TTL: ttl})
		return &Reader{local: l, ttl: ttl}, err
	})
	os.Exit(m.Run())
}

// A Reader reads one key without pause until it has expired.
type Reader struct {
	local    *intLocal
	ttl      time.Duration
	readers  sync.WaitGroup
	lateHits atomic.Int64
}

// Start returns once the reads are in full swing.
func (r *Reader) Start(goroutines int, _ *struct{}) error {
	r.local.Set(1, 1)
	expired := time.Now().Add(r.ttl)
	var warm sync.WaitGroup
	warm.Add(goroutines)
	for range goroutines {
		r.readers.Go(func() {
			for range 10_000 {
				r.local.Get(1)
			}
			warm.Done()
			for found := true; found; {
				late := time.Until(expired) <= 0
				if _, found = r.local.Get(1); found && late {
					r.lateHits.Add(1)
				}
			}
		})
	}
	warm.Wait()
	return nil
}

// Finish gives the number of hits that began after the TTL had run out.
func (r *Reader) Finish(_ struct{}, lateHits *int64) error {
	r.readers.Wait()
	*lateHits = r.lateHits.Load()
	return nil
}

func TestNothingExpiredIsReturnedAfterSIGSTOP(t *testing.T) {
	t.Parallel()
	const ttl = 1500 * time.Millisecond
	child, err := readerRole.Start(ttl, os.Stderr)
	if errors.Is(err, syscall.ENOEXEC) {
		t.Skip("under an emulator, the test cannot start itself")
	}
	require.NoError(t, err)
	defer child.Kill()
	require.NoError(t, child.Call("Start", 2, nil))
	require.NoError(t, child.Signal(syscall.SIGSTOP))
	time.Sleep(ttl + 100*time.Millisecond)
	require.NoError(t, child.Signal(syscall.SIGCONT))

	var lateHits int64
	require.NoError(t, child.Call("Finish", struct{}{}, &lateHits))
	assert.Zero(t, lateHits)
}
