package ops

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardcache/shardcache/redisbackend/internal/format"
	"github.com/shardcache/shardcache/redisbackend/internal/link"
)

// batchSlice is the number of keys that a batch call has under way at once.
// A read takes a server less time than a write.
const batchSlice, readBatchSlice = 4096, 8192

// lanes is the number of goroutines that share a large batch. While one waits for the
// servers, the others route their keys or decode their replies.
const lanes = 4

// inSlices calls do for parts of the range from 0 to n, which at any time cover no
// more than limit between them.
func inSlices(n, limit int, do func(first, end int, scratch *scratch)) {
	size := limit / lanes
	var taken atomic.Int64
	lane := func() {
		scratch := borrowScratch()
		defer scratch.release()
		for {
			first := int(taken.Add(int64(size))) - size
			if first >= n {
				return
			}
			do(first, min(first+size, n), scratch)
		}
	}
	var others sync.WaitGroup
	for range min(lanes-1, (n-1)/size) {
		others.Go(lane)
	}
	lane()
	others.Wait()
}

// A scratch is the working memory of a batch call.
type scratch struct {
	reads   []read
	result  format.Result
	writes  []write
	changes []link.Change
	owners  []int
	steps   []pendingStep

	groups  [][]int32
	counts  []int
	indexes []int32
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func borrowScratch() *scratch { return scratches.Get().(*scratch) }

func (s *scratch) release() {
	s.result = format.Result{}
	resize(&s.reads, 0)
	resize(&s.writes, 0)
	resize(&s.changes, 0)
	resize(&s.steps, 0)
	scratches.Put(s)
}

// resize makes *slice hold n zero elements, and returns it.
func resize[T any](slice *[]T, n int) []T {
	clear(*slice)
	*slice = slices.Grow((*slice)[:0], n)[:n]
	return *slice
}

// groupByOwner returns the indexes 0 to n-1, sorted into one list for each owner.
// It leaves out those for which ownerOf is negative.
func (s *scratch) groupByOwner(owners, n int, ownerOf func(i int) int) [][]int32 {
	groups, counts, rest := resize(&s.groups, owners), resize(&s.counts, owners), resize(&s.indexes, n)
	for i := range n {
		if owner := ownerOf(i); owner >= 0 {
			counts[owner]++
		}
	}
	for owner, count := range counts {
		groups[owner], rest = rest[:0:count], rest[count:]
	}
	for i := range n {
		if owner := ownerOf(i); owner >= 0 {
			groups[owner] = append(groups[owner], int32(i))
		}
	}
	return groups
}
