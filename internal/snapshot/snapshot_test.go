package snapshot_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/cachetest"
	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

func save(t testing.TB, from interface{ SaveTo(io.Writer) error }) []byte {
	t.Helper()
	var file bytes.Buffer
	require.NoError(t, from.SaveTo(&file))
	return file.Bytes()
}

func TestSnapshotRoundTrip(t *testing.T) {
	options := shardcache.Options[string, []byte]{MaxEntries: 30_000}
	for _, n := range []int{0, 1, 20_000} {
		before, after := cachetest.NewLocal(t, options), cachetest.NewLocal(t, options)
		for i := range n {
			before.Set(strings.Repeat("\x00", i%3)+fmt.Sprint(i), []byte(fmt.Sprint("value", i)))
		}
		if n > 1 {
			before.Set("", bytes.Repeat([]byte("large"), 100_000))
		}
		file := bytes.NewBuffer(append(save(t, before), "next"...))
		require.NoError(t, after.LoadFrom(iotest.HalfReader(file)))
		assert.Equal(t, maps.Collect(before.All()), maps.Collect(after.All()))
		assert.Equal(t, "next", file.String(), "it reads nothing after the snapshot")
		cachetest.Audit(t, after)
	}
}

func TestSnapshotKeepsTheHottestWhenItDoesNotFit(t *testing.T) {
	before, after := cachetest.NewLocal(t, intOptions{MaxEntries: 2000}), cachetest.NewLocal(t, intOptions{MaxEntries: 201})
	cachetest.Replay(before, 20_000, func(i int) int { return []int{i / 2 % 200, 1000 + i}[i%2] })
	after.Set(7, -7)
	after.Set(-1, -1)
	require.NoError(t, after.LoadFrom(bytes.NewReader(save(t, before))))

	value, _ := after.Get(7)
	assert.Equal(t, -7, value, "a key that is present stays as it is")
	assert.Zero(t, after.Stats().Evictions)
	assert.Equal(t, 1.0, cachetest.Replay(after, 200, func(i int) int { return i }))
}

func TestSnapshotHonoursTTLsAcrossTheDowntime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := intOptions{MaxEntries: 10, IdleTTL: time.Hour}
		before := cachetest.NewLocal(t, options)
		before.SetWithTTL(1, 1, 15*time.Minute)
		before.SetWithTTL(2, 2, 30*time.Minute)
		before.SetWithTTL(3, 3, 90*time.Minute)
		before.Set(4, 4)
		before.Set(5, 5)
		elapse(10 * time.Minute)
		file := save(t, before)
		elapse(10 * time.Minute)

		after := cachetest.NewLocal(t, options)
		require.NoError(t, after.LoadFrom(bytes.NewReader(file)))
		assert.Equal(t, 4, after.Len())
		elapse(10*time.Minute - 1)
		assert.True(t, cachetest.Has(after, 2) && cachetest.Has(after, 3) && cachetest.Has(after, 4))
		elapse(1)
		assert.False(t, cachetest.Has(after, 2))
		elapse(30 * time.Minute)
		assert.Equal(t, []bool{true, true, false}, []bool{cachetest.Has(after, 3), cachetest.Has(after, 4), cachetest.Has(after, 5)})
		elapse(30 * time.Minute)
		assert.Equal(t, []bool{false, true}, []bool{cachetest.Has(after, 3), cachetest.Has(after, 4)})
	})
}

func TestSnapshotOfACache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := intOptions{MaxEntries: 10, NotFoundTTL: time.Hour, RefreshAfter: time.Minute, Codec: store.JSON[int]()}
		before, after, db := newCache(t, options), newCache(t, options), new(database)
		getOrLoad(t, before, 1, db)
		getOrLoad(t, before, -1, db)
		require.NoError(t, after.LoadFrom(bytes.NewReader(save(t, before))))
		assert.Equal(t, 1, after.Stats().Entries)
		db.Version.Store(10)
		assert.Equal(t, answer(1, nil), getOrLoad(t, after, 1, db))
		synctest.Wait()
		assert.Equal(t, 11, cached(t, after, 1))

		remote := newCache(t, intOptions{Remote: storetest.NewMemory()})
		assert.ErrorContains(t, remote.SaveTo(io.Discard), "Remote")
		assert.ErrorContains(t, remote.LoadFrom(nil), "Remote")
		assert.ErrorContains(t, remote.Resize(1), "MaxEntries")
		require.NoError(t, after.Close())
		assert.ErrorIs(t, after.SaveTo(io.Discard), shardcache.ErrClosed)
	})
}

// snapshotV1 holds 1 → 10 for ever and, hotter, 2 → 20 with an hour to live, as of
// the start of a synctest bubble. Every later release must read it.
const snapshotV1 = "7368617264636163686501002000000000004352cf4c230d3a1d8e7f87475b66cf99974ce4ed01d60200000000000000d053da7c180000000780c0e285e36880c0e285e368010132140200000101310ac4d1a775000000002d64aee9"

func goldenSnapshot(t testing.TB) []byte {
	file, err := hex.DecodeString(snapshotV1)
	require.NoError(t, err)
	return file
}

func TestSnapshotFormatIsPinned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := cachetest.NewLocal(t, intOptions{MaxEntries: 10})
		before.Set(1, 10)
		before.SetWithTTL(2, 20, time.Hour)
		before.Set(3, 30)
		before.Get(2)
		before.Delete(3)
		assert.Equal(t, snapshotV1, hex.EncodeToString(save(t, before)))

		after := cachetest.NewLocal(t, intOptions{MaxEntries: 10})
		require.NoError(t, after.LoadFrom(bytes.NewReader(goldenSnapshot(t))))
		assert.Equal(t, map[int]int{1: 10, 2: 20}, maps.Collect(after.All()))
		elapse(time.Hour)
		assert.Equal(t, map[int]int{1: 10}, maps.Collect(after.All()))
	})
}

func TestBadSnapshotsGiveTheirCause(t *testing.T) {
	file := goldenSnapshot(t)
	load := func(data []byte) error {
		return cachetest.NewLocal(t, intOptions{MaxEntries: 10}).LoadFrom(bytes.NewReader(data))
	}
	assert.ErrorContains(t, load(nil), "empty")
	for end := 1; end < len(file); end++ {
		assert.ErrorContains(t, load(file[:end]), "truncated")
	}
	for bit := range 8 * len(file) {
		damaged := bytes.Clone(file)
		damaged[bit/8] ^= 1 << (bit % 8)
		assert.Error(t, load(damaged), "bit %d", bit)
	}
	assert.ErrorContains(t, load([]byte("key,value\n1,2\n")), "not a shardcache snapshot")
	assert.ErrorContains(t, load([]byte("shardcache\x03\x00")), "version 3")
	assert.ErrorContains(t, cachetest.NewLocal(t, shardcache.Options[string, int]{MaxEntries: 1}).LoadFrom(bytes.NewReader(file)), "key type")
	assert.ErrorContains(t, cachetest.NewLocal(t, shardcache.Options[int, uint]{MaxEntries: 1}).LoadFrom(bytes.NewReader(file)), "value type")

	errDisk := errors.New("the disk failed")
	assert.ErrorIs(t, cachetest.NewLocal(t, intOptions{MaxEntries: 1}).LoadFrom(iotest.ErrReader(errDisk)), errDisk)
	_, broken := io.Pipe()
	broken.Close()
	assert.ErrorIs(t, cachetest.NewLocal(t, intOptions{MaxEntries: 1}).SaveTo(broken), io.ErrClosedPipe)
	type private struct{ Open, hidden int }
	l := cachetest.NewLocal(t, shardcache.Options[int, private]{MaxEntries: 1})
	l.Set(1, private{1, 2})
	assert.ErrorContains(t, l.SaveTo(io.Discard), "hidden")
}

// Checksums would stop nearly every mutation, so the fuzzer also gets to write a
// block that is then given a valid one.
func FuzzSnapshotReader(f *testing.F) {
	const prefix, header = len("shardcache") + 2, 4 + 32 + 4
	file := goldenSnapshot(f)
	f.Add(file, false)
	f.Add(file[prefix+header+4:len(file)-12], true)
	f.Fuzz(func(t *testing.T, data []byte, seal bool) {
		if seal {
			sealed := bytes.Clone(file[:prefix+header])
			checksum := binary.LittleEndian.Uint32(sealed[len(sealed)-4:])
			for _, payload := range [][]byte{data, nil} {
				block := append(binary.LittleEndian.AppendUint32(nil, uint32(len(payload))), payload...)
				checksum = crc32.Update(checksum, crc32.MakeTable(crc32.Castagnoli), block)
				sealed = binary.LittleEndian.AppendUint32(append(sealed, block...), checksum)
			}
			data = sealed
		}
		synctest.Test(t, func(t *testing.T) {
			l, again := cachetest.NewLocal(t, intOptions{MaxEntries: 5}), cachetest.NewLocal(t, intOptions{MaxEntries: 5})
			if err := l.LoadFrom(bytes.NewReader(data)); err != nil && seal {
				require.NotContains(t, err.Error(), "checksum")
			}
			cachetest.Audit(t, l)
			require.NoError(t, again.LoadFrom(bytes.NewReader(save(t, l))))
			require.Equal(t, maps.Collect(l.All()), maps.Collect(again.All()))
		})
	})
}

func TestSnapshotOfManyEntriesOfMixedSizes(t *testing.T) {
	options := shardcache.Options[int, string]{MaxEntries: 40_000}
	before, after := cachetest.NewLocal(t, options), cachetest.NewLocal(t, options)
	for key := range options.MaxEntries {
		size := key % 10
		if key%100 == 0 {
			size = key
		}
		before.Set(key, strings.Repeat("x", size))
	}
	require.NoError(t, after.LoadFrom(bytes.NewReader(save(t, before))))
	assert.True(t, maps.Equal(maps.Collect(before.All()), maps.Collect(after.All())))

	before.Set(0, strings.Repeat("x", store.MaxValueSize+1))
	assert.ErrorIs(t, before.SaveTo(io.Discard), shardcache.ErrTooLarge)
	assert.ErrorIs(t, after.SaveTo(&fullDisk{room: 1 << 20}), io.ErrShortWrite)
}

type fullDisk struct{ room int }

func (d *fullDisk) Write(data []byte) (int, error) {
	if d.room -= len(data); d.room < 0 {
		return 0, io.ErrShortWrite
	}
	return len(data), nil
}

// watchedCodec shows each value to a function before it encodes it.
type watchedCodec struct {
	store.Codec[int]
	see func(int)
}

func (c *watchedCodec) Append(dst []byte, value int) ([]byte, error) {
	c.see(value)
	return append(dst, 0), nil
}

// A panic in the second of four savers may keep the later ones from starting. The
// first must not wait for them.
func TestSnapshotEndsWhenItsCodecPanics(t *testing.T) {
	const chunk, entries = 512, 5 * 512
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var order []int
	codec := &watchedCodec{store.JSON[int](), func(value int) { order = append(order, value) }}
	l := cachetest.NewLocal(t, intOptions{MaxEntries: entries, Shards: 1, Codec: codec})
	fill(l, 0, entries)
	require.NoError(t, l.SaveTo(io.Discard))

	runtime.GOMAXPROCS(4)
	codec.see = func(value int) {
		if value == order[chunk] {
			panic("a bad value")
		}
	}
	synctest.Test(t, func(t *testing.T) { // which fails on a deadlock
		for range 100 {
			require.Panics(t, func() { _ = l.SaveTo(io.Discard) })
		}
	})
}

func TestNoEntryOutlivesTheTTLOfTheCacheThatLoadsIt(t *testing.T) {
	for name, options := range map[string]intOptions{
		"TTL":             {MaxEntries: 10, TTL: time.Minute},
		"TTLFunc":         {MaxEntries: 10, TTLFunc: func(int, int) time.Duration { return time.Minute }},
		"TTL and IdleTTL": {MaxEntries: 10, TTL: time.Minute, IdleTTL: 40 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			before := cachetest.NewLocal(t, intOptions{MaxEntries: 10})
			before.Set(1, 1)
			before.SetWithTTL(2, 2, time.Hour)
			before.SetWithTTL(3, 3, time.Second)
			after := cachetest.NewLocal(t, options)
			require.NoError(t, after.LoadFrom(bytes.NewReader(save(t, before))))
			for _, want := range []bool{true, false} {
				elapse(30 * time.Second)
				assert.Equal(t, []bool{want, want, false}, []bool{cachetest.Has(after, 1), cachetest.Has(after, 2), cachetest.Has(after, 3)}, name)
			}
		})
	}
}

func TestALoadNeverUndoesAWriteToAKeyThatASnapshotRestored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before, c := newCache(t, intOptions{MaxEntries: 10}), newCache(t, intOptions{MaxEntries: 10})
		require.NoError(t, before.SetWithTTL(t.Context(), 1, 40, time.Second))
		loading := cachetest.Begin(t.Context(), c, 1, (&database{Delay: 5 * time.Second}).Load)
		require.NoError(t, c.LoadFrom(bytes.NewReader(save(t, before))))
		require.NoError(t, c.SetWithTTL(t.Context(), 1, 50, 2*time.Second))
		<-loading
		assert.Equal(t, -1, cached(t, c, 1))
	})
}

func TestAnUpdateStartsOverIfASnapshotRestoresAKeyThatItRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before, c := newCache(t, intOptions{MaxEntries: 10}), newCache(t, intOptions{MaxEntries: 10})
		require.NoError(t, before.Set(t.Context(), 1, 40))
		require.NoError(t, c.SetWithTTL(t.Context(), 1, 0, time.Second))
		require.NoError(t, c.Update(t.Context(), []int{1}, func(tx *shardcache.Tx[int, int]) error {
			n, _ := tx.Get(1)
			if tx.Set(1, n+1); n == 0 {
				elapse(2 * time.Second)
				return errors.Join(c.LoadFrom(bytes.NewReader(save(t, before))), c.Set(t.Context(), 1, 50))
			}
			return nil
		}))
		assert.Equal(t, 51, cached(t, c, 1))
	})
}
