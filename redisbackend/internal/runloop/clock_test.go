package runloop

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestClockCountsASuspensionAndNeverGoesBack(t *testing.T) {
	c := newClock()
	read := func(monotonic, wall time.Duration) time.Duration {
		for {
			if now, ok := c.reading(c.lead.Load(), monotonic*time.Second, wall*time.Second); ok {
				return now / time.Second
			}
		}
	}
	assert.EqualValues(t, 1, read(1, 1))
	assert.EqualValues(t, 62, read(2, 62), "suspended for a minute")
	assert.EqualValues(t, 63, read(3, -1000), "the wall clock is set back")
	assert.EqualValues(t, 74, read(4, -989), "suspended for ten seconds")
}
