package counter

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// countDeep counts at every depth of a stack that grows and moves meanwhile.
func countDeep(r *Reads, depth int) {
	if r.Count(Hit); depth > 1 {
		countDeep(r, depth-1)
	}
	r.Count(Miss)
	r.Count(Miss)
}

func TestCountsAreExact(t *testing.T) {
	const goroutines, rounds, depth = 50, 10, 500
	r := New()
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(func() {
			for range rounds {
				countDeep(&r, depth)
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, goroutines*rounds*depth, r.Total(Hit))
	assert.EqualValues(t, 2*goroutines*rounds*depth, r.Total(Miss))
}

func TestGoroutinesThatCollideMoveApart(t *testing.T) {
	for i := range choices {
		choices[i].Store(0)
	}
	r := New()
	moved := func() bool { return r.Total(Hit) > r.stripes[0].counts[Hit].Load() }
	var wg sync.WaitGroup
	for range 2 {
		wg.Go(func() {
			// On one processor they collide too, when one is preempted midway.
			for start := time.Now(); !moved() && time.Since(start) < time.Minute; {
				for range 1000 {
					r.Count(Hit)
				}
			}
		})
	}
	wg.Wait()
	assert.True(t, moved())
}
