package table

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/counter"
	"github.com/shardcache/shardcache/internal/eviction"
	"github.com/shardcache/shardcache/internal/expiry"
)

var forever = &EntrySpec{Deadline: expiry.Never, Limit: expiry.Never, RefreshAt: expiry.Never, Weight: 1}

func newTable[V any](config *Config[int]) *Table[int, V] {
	var table Table[int, V]
	table.Init(config)
	return &table
}

func insert[V any](table *Table[int, V], key int, value V, spec *EntrySpec) {
	table.Insert(key, table.config.Hasher.Hash(key), &value, spec, 0)
}

// A player applies operations to a table and to a map, and compares them.
type player struct {
	t      *testing.T
	shards *Shards[int, int]
	table  *Table[int, int]
	model  map[int]Entry[int, int]
	now    expiry.Time
}

func (p *player) set(key, value int, ttl expiry.Time) {
	hash, spec := p.table.config.Hasher.Hash(key), &EntrySpec{Deadline: p.now + ttl, Limit: p.now + ttl, Weight: int64(value%3 + 1)}
	if ttl == 0 {
		spec.Deadline = expiry.Never
	}
	want, present := p.model[key]
	var oldValue int
	var old Entry[int, int]
	if p.table.Overwrite(key, hash, &value, spec, p.now, &oldValue) {
		if !present || want.Value != oldValue || want.Deadline <= p.now || want.Weight != spec.Weight {
			p.t.Fatalf("Overwrite(%d) replaced %d; the model has %v", key, oldValue, want)
		}
	} else if found := p.table.Replace(key, hash, &value, spec, &old); old != want || found != present {
		p.t.Fatalf("Replace(%d) gave %v, not %v", key, old, want)
	} else if !found {
		insert(p.table, key, value, spec)
	}
	p.model[key] = Entry[int, int]{key, value, spec.Deadline, spec.Weight, nil}
}

func (p *player) get(key int) {
	want, present := p.model[key]
	present = present && want.Deadline > p.now
	var got int
	if _, _, found := p.shards.Lookup(key, &got); found != present || found && got != want.Value || !found && got != 0 {
		p.t.Fatalf("Lookup(%d) gave %d, %v; the model has %v", key, got, found, want)
	}
}

func (p *player) removed(old Entry[int, int]) {
	if want := p.model[old.Key]; old != want {
		p.t.Fatalf("removed %v, not %v", old, want)
	}
	delete(p.model, old.Key)
}

func (p *player) delete(key int) {
	var old Entry[int, int]
	if p.table.Delete(key, p.table.config.Hasher.Hash(key), &old) {
		p.removed(old)
	} else if _, present := p.model[key]; present {
		p.t.Fatalf("Delete(%d) found nothing", key)
	}
}

func (p *player) evict(at uint64) {
	var sample [eviction.SampleSize]eviction.Candidate
	if n := p.table.Sample(at, &sample); n > 0 {
		ref := sample[n-1].Ref
		hash := p.table.Hash(ref)
		if found, _ := p.table.Find(hash); found == eviction.NoRef || p.table.Hash(found) != hash {
			p.t.Fatalf("Find(%x) gave %x", hash, found)
		}
		var old Entry[int, int]
		p.table.Evict(ref, hash, &old)
		p.removed(old)
	}
}

func (p *player) expire() {
	for p.table.NextExpiry() <= p.now {
		p.table.Expire(p.now, func(old Entry[int, int]) {
			if old.Deadline > p.now {
				p.t.Fatalf("%v expired at %d", old, p.now)
			}
			p.removed(old)
		})
	}
	for _, entry := range p.model {
		if entry.Deadline <= p.now {
			p.t.Fatalf("%v outlived the sweep at %d", entry, p.now)
		}
	}
}

// play reads operations of four bytes: what to do, from which key, to how many, and a TTL.
func play(t *testing.T, script []byte, collide bool) {
	shards, scale := &Shards[int, int]{Reads: counter.New()}, 100
	shards.Hasher, shards.Clock, shards.Weighted = NewHasher[int](), expiry.NewClock(), true
	if collide {
		shards.Hasher, scale = Hasher[int]{}, 2
	}
	p := player{t: t, shards: shards, table: new(Table[int, int]), model: map[int]Entry[int, int]{}}
	shards.Add(p.table)
	for step := 0; step < 50 && len(script) >= 4; step, script = step+1, script[4:] {
		op, first, ttl := script[0]%16, int(script[1])*scale/4, expiry.Time(script[3]%8)
		for key := first; key <= first+int(script[2])*scale; key++ {
			switch {
			case op < 6:
				p.set(key, key+step, ttl*expiry.Time(1+key%3))
			case op < 8:
				p.get(key)
			case op < 11:
				p.delete(key)
			case op < 13:
				p.evict(uint64(key) * 0x9e3779b97f4a7c15)
			}
		}
		time.Sleep(time.Duration(ttl / 2))
		p.now = shards.Clock.Now()
		if op >= 13 {
			p.expire()
		}
	}
	audit(t, p.table)
	for key := range p.model {
		p.get(key)
	}
	for old := range p.table.Clear() {
		p.removed(old)
	}
	require.Empty(t, p.model)
	audit(t, p.table)
}

func FuzzTableAgainstAMap(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 3 {
		script := make([]byte, 4*20)
		_, _ = random.Read(script)
		f.Add(script, i%3 == 0)
	}
	f.Fuzz(func(t *testing.T, script []byte, collide bool) {
		synctest.Test(t, func(t *testing.T) { play(t, script, collide) })
	})
}

func TestTableGrowsAndShrinksWithItsEntries(t *testing.T) {
	const n = 10 * splitCount
	table := newTable[int](&Config[int]{Hasher: NewHasher[int]()})
	for key := range n {
		insert(table, key, key, forever)
	}
	assert.Less(t, audit(t, table), n*3/2)
	for _, s := range table.directory.Load().all() {
		assert.Less(t, s.count, splitCount*3/2, "a rebuild would take too long")
	}
	for key := 10; key < n; key++ {
		table.Delete(key, table.config.Hasher.Hash(key), new(Entry[int, int]))
	}
	assert.Less(t, audit(t, table), 100)
	assert.Zero(t, table.directory.Load().depth)
}

func TestRefreshTimesSurviveRebuildsAndArePostponedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 1000
		shards, table := &Shards[int, int]{Reads: counter.New()}, new(Table[int, int])
		shards.Hasher, shards.Clock, shards.Refreshes = NewHasher[int](), expiry.NewClock(), true
		shards.Add(table)
		for key := range n {
			insert(table, key, key, &EntrySpec{Deadline: expiry.Never, RefreshAt: expiry.Time(key + 1), Weight: 1})
		}
		time.Sleep(n / 2)
		for key := range n {
			_, due, _ := shards.Lookup(key, new(int))
			require.Equal(t, key < n/2, due, key)
			require.Equal(t, due, table.Postpone(key, shards.Hasher.Hash(key), time.Second), key)
			require.False(t, table.Postpone(key, shards.Hasher.Hash(key), time.Second), key)
		}
	})
}

func assertEvenSpread(t *testing.T, hashOf func(i int) uint64, pattern ...any) {
	t.Helper()
	const parts, perPart = 16, 1000
	var byShard, byTop, byHome, byTag [parts]int
	for i := range parts * perPart {
		hash := hashOf(i)
		byShard[ShardOf(hash, parts)]++
		byTop[hash>>60]++
		byHome[uint16(hash>>homeShift)>>12]++
		byTag[hash%parts]++
	}
	for _, counts := range [][parts]int{byShard, byTop, byHome, byTag} {
		assert.InDelta(t, perPart, slices.Min(counts[:]), perPart/4, pattern...)
		assert.InDelta(t, perPart, slices.Max(counts[:]), perPart/4, pattern...)
	}
}

func TestPatternedIntegersSpreadEvenly(t *testing.T) {
	hasher := NewHasher[uint64]()
	for shift := range 48 {
		assertEvenSpread(t, func(i int) uint64 { return hasher.Hash(uint64(i) << shift) }, "keys << %d", shift)
	}
}

func TestStringsSpreadEvenlyWhereverTheyDiffer(t *testing.T) {
	hasher := NewHasher[string]()
	for _, length := range []int{8, 15, 17, 32, 33} {
		for at := length - 2; at >= 0; at -= 2 {
			text := make([]byte, length)
			assertEvenSpread(t, func(i int) uint64 {
				text[at], text[at+1] = byte(i>>7), byte(i&127)
				return hasher.Hash(string(text))
			}, "byte %d of %d", at, length)
		}
	}
}

func TestStringsThatDifferOnlyInLengthHashApart(t *testing.T) {
	hasher, hashes := NewHasher[string](), map[uint64]bool{}
	for length := range 40 {
		hashes[hasher.Hash(strings.Repeat("a", length))] = true
	}
	assert.Len(t, hashes, 40)
}

func TestScanMeetsEachKeyOnceThoughSegmentsMerge(t *testing.T) {
	const n, kept = 4 * splitCount, 500
	table := newTable[int](&Config[int]{Hasher: NewHasher[int]()})
	for key := range n {
		insert(table, key, key, forever)
	}
	var batch Batch[int, int]
	from := table.Scan(0, &batch)
	entries := slices.Clone(batch.Entries)
	require.NotZero(t, from)
	for key := kept; key < n; key++ {
		table.Delete(key, table.config.Hasher.Hash(key), new(Entry[int, int]))
	}
	for from != 0 {
		from = table.Scan(from, &batch)
		entries = append(entries, batch.Entries...)
	}
	met := map[int]int{}
	for _, e := range entries {
		met[e.Key]++
	}
	for key := range kept {
		require.Equal(t, 1, met[key])
	}
}

func TestPointerWords(t *testing.T) {
	type mixed struct {
		N     uintptr
		S     string
		Empty [0]*int
		Pairs [2]struct {
			P *int
			B byte
		}
		I error
		L []byte
	}
	assert.Equal(t, wordMask(0b001_11_0101_01_0), pointerWords(reflect.TypeFor[mixed]()))
	assert.Zero(t, pointerWords(reflect.TypeFor[[40]byte]()))
}
