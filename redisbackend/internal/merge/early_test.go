package merge_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend/internal/merge"
)

func TestFewCallersGoEarlyAndACrowdMerges(t *testing.T) {
	inBubble(t, merge.Limits{Items: 4, Bytes: 1000, Waiting: 100, Early: 1}, 1, func(t *testing.T, d *doubler) {
		sent := func(items ...int) [][]int {
			d.sent = nil
			d.results(d.add(items...))
			return d.sent
		}
		assert.Equal(t, [][]int{{1}, {2}, {3, 4}}, sent(1, 2, 3, 4))
		sent(make([]int, 50)...)
		assert.Equal(t, [][]int{{1}, {2, 3, 4}}, sent(1, 2, 3, 4))
		for range 200 {
			sent(1)
		}
		assert.Equal(t, [][]int{{1}, {2}, {3, 4}}, sent(1, 2, 3, 4))
	})
}

func TestAFullBatchDoesNotWaitForTheWindow(t *testing.T) {
	inBubble(t, merge.Limits{Items: 2, Bytes: 1 << 30, Waiting: 100, Early: 3}, 1, func(t *testing.T, d *doubler) {
		const large = 1 << 20
		d.add(large, large, large, large, large, large)
		assert.Equal(t, [][]int{{large}, {large, large}}, d.sent)
	})
}

// hang is a try that gets no answer.
func hang(ctx context.Context, _ []int) ([]int, bool) {
	<-ctx.Done()
	return nil, false
}

func (d *doubler) addAndSend(ctx context.Context, item int, try func(context.Context, []int) ([]int, bool)) (int, error) {
	ticket, err := d.AddAndSend(ctx, item, item, try)
	require.NoError(d.t, err)
	return ticket.Wait(ctx)
}

func TestACallerSendsItsOwnItemWhileTheWindowHasRoom(t *testing.T) {
	inBubble(t, roomy, 1, func(t *testing.T, d *doubler) {
		var behind []merge.Ticket[int, int]
		triple := func(_ context.Context, items []int) ([]int, bool) {
			behind = d.add(2, 3)
			return []int{3 * items[0]}, true
		}
		result, err := d.addAndSend(t.Context(), 1, triple)
		require.NoError(t, err)
		assert.Equal(t, 3, result)

		synctest.Wait()
		result, err = d.addAndSend(t.Context(), 4, triple)
		require.NoError(t, err)
		assert.Equal(t, []int{4, 6, 8}, append(d.results(behind), result))
		assert.Equal(t, [][]int{{2, 3}, {4}}, d.sent)
	})
}

func TestASenderTakesOverWhatACallerGivesUp(t *testing.T) {
	inBubble(t, roomy, 1, func(t *testing.T, d *doubler) {
		result, err := d.addAndSend(t.Context(), 1, func(context.Context, []int) ([]int, bool) { return nil, false })
		require.NoError(t, err)
		assert.Equal(t, 2, result)
		synctest.Wait()

		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err = d.addAndSend(ctx, 2, hang)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		d.results(d.add(3, 4))
		assert.Equal(t, [][]int{{1}, {2}, {3, 4}}, d.sent, "what was given up keeps its place in the window")
	})
}

func TestExpireCallsBackACallerThatSends(t *testing.T) {
	inBubble(t, roomy, 1, func(t *testing.T, d *doubler) {
		time.AfterFunc(time.Minute, func() { d.Expire(1, errTest) })
		_, err := d.addAndSend(t.Context(), 1, hang)
		assert.ErrorIs(t, err, errTest)
	})
}

func TestASplitCrowdDoesNotWaitForTheWindow(t *testing.T) {
	for split, want := range map[bool][]int{false: {1}, true: {1, 16}} {
		inBubble(t, merge.Limits{Items: 100, Bytes: 1 << 30, Waiting: 100, Early: 1, Split: split}, 1, func(t *testing.T, d *doubler) {
			d.add(slices.Repeat([]int{1 << 20}, 40)...) // too large to go early
			var sizes []int
			for _, items := range d.sent {
				sizes = append(sizes, len(items))
			}
			assert.Equal(t, want, sizes)
		})
	}
}

func TestHeldCallersSleepOnButKeepTheirResults(t *testing.T) {
	inBubble(t, roomy, 1, func(t *testing.T, d *doubler) {
		until := make(chan struct{})
		d.Hold = func([]int) <-chan struct{} { return until }
		start, tickets := time.Now(), d.add(1, 2, 3)
		time.AfterFunc(time.Minute, func() { close(until) })
		impatient, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()

		var callers sync.WaitGroup
		call := func(ctx context.Context, i int, wakes time.Duration) {
			callers.Go(func() {
				result, err := tickets[i].Wait(ctx)
				assert.Equal(t, []any{2 * (i + 1), nil, wakes}, []any{result, err, time.Since(start)})
			})
		}
		call(t.Context(), 0, time.Second) // it is alone in its batch
		call(t.Context(), 1, time.Minute)
		call(impatient, 2, 10*time.Second)

		time.Sleep(3 * time.Second)
		assert.Equal(t, []int{8}, d.results(d.add(4)))
		assert.Equal(t, 4*time.Second, time.Since(start), "a held batch takes no place in the window")
		callers.Wait()
	})
}

func TestAnExpiryCostsOtherCallersThatCannotLeaveNoResult(t *testing.T) {
	inBubble(t, merge.Limits{Items: 4, Bytes: 1000, Waiting: 100, Early: 3}, 1, func(t *testing.T, d *doubler) {
		ctx := context.Background()
		go func() {
			_, err := d.addAndSend(ctx, 1, hang)
			assert.ErrorIs(t, err, errTest)
		}()
		synctest.Wait()
		d.Expire(2, errTest)
		time.AfterFunc(time.Minute, func() { d.Expire(2, errTest) })
		result, err := d.addAndSend(ctx, 2, hang)
		assert.Equal(t, []any{4, nil}, []any{result, err}, "the younger one is sent again")

		result, err = d.addAndSend(ctx, 3, func(ctx context.Context, _ []int) ([]int, bool) { return []int{9}, ctx.Err() == nil })
		assert.Equal(t, []any{9, nil}, []any{result, err}, "a later one is not called back")
	})
}
