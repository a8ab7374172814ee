package flight

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache/internal/expiry"
)

var errSlow = errors.New("too slow")

type nobody struct{}

func (nobody) Ending(error) {}

func wait(f *Flight) error {
	<-f.Done()
	return f.Cause()
}

func start(ctx context.Context, g *Group) *Flight {
	var f Flight
	g.Start(ctx, &f, nobody{})
	return &f
}

func TestEachFlightTimesOutAtItsOwnDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGroup(new(expiry.NewClock()), time.Second, errSlow)
		var flights []*Flight
		for range 100 {
			flights = append(flights, start(t.Context(), g))
			time.Sleep(2 * time.Millisecond)
		}
		for i := 0; i < len(flights); i += 3 {
			flights[i].End(nil)
		}
		for i, f := range flights {
			if i%3 == 0 {
				assert.NoError(t, wait(f))
				assert.Equal(t, context.Canceled, f.Err())
				continue
			}
			assert.NoError(t, f.Err())
			assert.Equal(t, errSlow, wait(f))
			deadline, _ := f.Deadline()
			assert.Zero(t, time.Since(deadline))
			f.End(nil)
			assert.Equal(t, context.DeadlineExceeded, f.Err())
		}
	})
}

func TestFlightKeepsValuesButNotCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type key struct{}
		parent, cancel := context.WithCancelCause(context.WithValue(t.Context(), key{}, 7))
		g := NewGroup(new(expiry.NewClock()), time.Second, errSlow)
		f := start(parent, g)
		child, cancelChild := context.WithCancel(f)
		defer cancelChild()

		cancel(errors.New("the first caller left"))
		assert.NoError(t, f.Err())
		assert.Equal(t, 7, child.Value(key{}))
		assert.NoError(t, context.Cause(f))

		errClosed := errors.New("closed")
		g.Close(errClosed)
		<-child.Done()
		assert.Equal(t, errClosed, wait(f))
		assert.Equal(t, errClosed, wait(start(t.Context(), g)))
	})
}

// Only flights outside a bubble share the group's timer.
func TestGroupsTimerEndsAllButPausedFlights(t *testing.T) {
	g := NewGroup(new(expiry.NewClock()), 200*time.Millisecond, errSlow)
	paused := start(t.Context(), g)
	paused.Pause()
	first, second := start(t.Context(), g), start(t.Context(), g)
	assert.Equal(t, []error{errSlow, errSlow}, []error{wait(first), wait(second)})
	assert.False(t, paused.Ended())
	paused.Restart()
	assert.Equal(t, errSlow, wait(paused))
}
