package deepsize

import (
	"container/list"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/toolkit/heapsize"
)

func measure[T any](t *testing.T, value T) (int64, error) {
	t.Helper()
	s, err := For[T]("value")
	require.NoError(t, err)
	return s.Size(value)
}

func sizeOf[T any](t *testing.T, value T) int64 {
	t.Helper()
	bytes, err := measure(t, value)
	require.NoError(t, err)
	return bytes
}

type node struct {
	next, other *node
	_           [48]byte
}

func chain(length int) (head *node) {
	for range length {
		head = &node{next: head}
	}
	return head
}

func text(n int) string { return strings.Repeat("x", n) }

func mapOf[V any](n int, value func() V) map[int]V {
	m := map[int]V{}
	for i := range n {
		m[i] = value()
	}
	return m
}

// agreesWithTheHeap builds a megabyte or so of values.
func agreesWithTheHeap[T any](t *testing.T, name string, build func() T) {
	t.Run(name, func(t *testing.T) {
		size := sizeOf(t, build())
		require.Positive(t, size)
		values := make([]T, 1<<20/size+1)
		before := heapsize.Live()
		for i := range values {
			values[i] = build()
		}
		assert.InEpsilon(t, float64(heapsize.Live()-before)/float64(len(values)), size, 0.06)
		runtime.KeepAlive(values)
	})
}

func TestSizesAgreeWithTheHeap(t *testing.T) {
	type order struct {
		ID     string
		At     time.Time
		Total  *big.Int
		Labels [2]string
		lines  []*node
		Err    error
	}
	for _, n := range []int{33, 1025, 32_769} {
		agreesWithTheHeap(t, fmt.Sprint("string of ", n), func() string { return text(n) })
	}
	agreesWithTheHeap(t, "spare capacity", func() []int32 { return make([]int32, 1, 300) })
	agreesWithTheHeap(t, "header of a large object with pointers", func() []*int { return make([]*int, 128) })
	agreesWithTheHeap(t, "list", func() *node { return chain(100) })
	agreesWithTheHeap(t, "struct", func() *order {
		return &order{text(20), time.Now(), new(big.Int).Lsh(big.NewInt(1), 999), [2]string{text(50), text(70)},
			[]*node{chain(2), nil, chain(1)}, errors.New(text(30))}
	})
	for _, n := range []int{0, 1, 8, 9, 14, 15, 100, 5000} {
		agreesWithTheHeap(t, fmt.Sprint("map of ", n), func() map[int]string { return mapOf(n, func() string { return text(40) }) })
	}
	agreesWithTheHeap(t, "set", func() map[int]struct{} { return mapOf(50, func() (none struct{}) { return }) })
	agreesWithTheHeap(t, "map of large values", func() map[int][200]byte { return mapOf(20, func() (v [200]byte) { return }) })
	agreesWithTheHeap(t, "JSON", func() (v any) {
		const document = `{"the first long name": ["a string of some length", {"the second long name": null}], "the third long name": {}}`
		require.NoError(t, json.Unmarshal([]byte(document), &v))
		return v
	})
	agreesWithTheHeap(t, "ring with interfaces", func() *list.List {
		l := list.New()
		for range 50 {
			l.PushBack(struct{ *node }{chain(1)})
		}
		return l
	})
}

func TestCyclesAndSharedPartsCountOnce(t *testing.T) {
	for _, length := range []int{1, 3, 10 * fewBlocks} {
		head := chain(length)
		plain := sizeOf(t, head)
		for n := head; n != nil; n = n.next {
			n.other = head
		}
		assert.Equal(t, plain, sizeOf(t, head))
	}

	long := text(1024)
	assert.EqualValues(t, 1024, sizeOf(t, [3]string{long, long, long}))

	m := map[string]any{"": nil}
	plain := sizeOf(t, m)
	m[""] = m
	assert.Equal(t, plain, sizeOf(t, m))

	type nest []nest
	s := make(nest, 1)
	plain = sizeOf(t, s)
	s[0] = s
	assert.Equal(t, plain, sizeOf(t, s))
}

func TestPointerToAFirstFieldDoesNotHideItsStruct(t *testing.T) {
	type record struct {
		id   int
		body string
	}
	r := &record{body: text(4096)}
	assert.Greater(t, sizeOf(t, []any{&r.id, r}), int64(4096))
}

func TestWorkForOneValueIsBounded(t *testing.T) {
	s, err := For[[]string]("value")
	require.NoError(t, err)
	_, err = s.Size(make([]string, MaxParts+1))
	require.ErrorIs(t, err, ErrTooManyParts)
	_, err = s.Size(make([]string, MaxParts))
	require.NoError(t, err, "the next value starts afresh")

	_, err = measure(t, chain(MaxParts+1))
	require.ErrorIs(t, err, ErrTooManyParts)
	assert.EqualValues(t, 4*MaxParts, sizeOf(t, make([]byte, 4*MaxParts)), "a buffer is one part")
}

func refusal[T any]() string {
	_, err := For[T]("value")
	return fmt.Sprint(err)
}

func TestUnsafeTypesAreRefusedByField(t *testing.T) {
	type guarded struct {
		Seen map[string]int
		Mu   sync.RWMutex
	}
	type base struct{ Once sync.Once }
	for want, got := range map[string]string{
		"value is a chan int":              refusal[chan int](),
		"value[i].Done is a func()":        refusal[[]struct{ Done func() }](),
		"a key of value is a chan":         refusal[map[chan int]int](),
		"value[k].Mu is a lock":            refusal[map[int]*guarded](),
		"value.P is a atomic.Pointer[int]": refusal[*struct{ P atomic.Pointer[int] }](),
		"value.V is a atomic.Value":        refusal[*struct{ V atomic.Value }](),
		"value is a sync.Map":              refusal[*sync.Map](),
		"value.Mu is a lock":               refusal[struct{ Mu *sync.Mutex }](),
		"value.L is a lock":                refusal[struct{ L sync.Locker }](),
		"value.base is a lock": refusal[*struct {
			base
			Lazy []int
		}](),
	} {
		assert.Contains(t, got, want)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := measure(t, []any{1, ctx})
	assert.ErrorContains(t, err, "in an interface, (*context.cancelCtx).mu is a lock")
}

func TestNumbersThatOthersWriteAreNeverRead(t *testing.T) {
	type counter struct {
		sync.Mutex
		n int
	}
	type page struct {
		views atomic.Int64
		body  string
	}
	c, p := new(counter), &page{body: text(64)}
	var writer sync.WaitGroup
	writer.Go(func() {
		c.Lock()
		defer c.Unlock()
		c.n++
		p.views.Add(1)
	})
	assert.EqualValues(t, 16, sizeOf(t, c))
	assert.Greater(t, sizeOf(t, p), int64(64))
	writer.Wait()
}

func TestWhatTheProgramSharesIsFree(t *testing.T) {
	s, err := For[struct {
		At   [2]time.Time
		From netip.Addr
		Type reflect.Type
		_    [0]func()
	}]("value")
	require.NoError(t, err)
	assert.True(t, s.AlwaysZero())
}

func TestSizeAllocatesNothing(t *testing.T) {
	buffers, _ := For[[]byte]("value")
	lists, _ := For[*node]("value")
	buffer, head := make([]byte, 10), chain(5)
	// The race detector makes a pool drop a quarter of what it gets. The average rounds that away.
	assert.LessOrEqual(t, testing.AllocsPerRun(1000, func() { _, _ = lists.Size(head) }), 1.0)
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = buffers.Size(buffer) }))
}
