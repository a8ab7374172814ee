// Package heapsize measures memory for the demo and the benchmarks.
package heapsize

import (
	"runtime"
	"time"
)

// Live returns the bytes of reachable heap objects. It collects garbage until the
// figure stops falling, as pools, cleanups and goroutines that are about to exit
// hold objects past the first collection.
func Live() int64 {
	const minCollections, maxCollections = 3, 10
	var stats runtime.MemStats
	for i := 1; i <= maxCollections; i++ {
		before := stats.HeapAlloc
		time.Sleep(time.Millisecond)
		runtime.GC()
		runtime.ReadMemStats(&stats)
		if i >= minCollections && stats.HeapAlloc >= before {
			break
		}
	}
	return int64(stats.HeapAlloc)
}
