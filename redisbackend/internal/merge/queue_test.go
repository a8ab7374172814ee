package merge_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend/internal/merge"
)

var errTest = errors.New("test")

// A doubler is a queue whose requests each take a second, and double their items.
type doubler struct {
	*merge.Queue[int, int]
	t *testing.T

	mu   sync.Mutex
	sent [][]int
}

func inBubble(t *testing.T, limits merge.Limits, window int, test func(t *testing.T, d *doubler)) {
	synctest.Test(t, func(t *testing.T) {
		d := &doubler{t: t}
		d.Queue = merge.New(limits, window, func(items []int) (doubled []int) {
			d.mu.Lock()
			d.sent = append(d.sent, append([]int(nil), items...))
			d.mu.Unlock()
			time.Sleep(time.Second)
			for _, item := range items {
				doubled = append(doubled, 2*item)
			}
			return doubled
		})
		defer d.Close(errTest)
		test(t, d)
	})
}

// add uses each item as its size, and lets the queue react to each.
func (d *doubler) add(items ...int) (tickets []merge.Ticket[int, int]) {
	for _, item := range items {
		ticket, err := d.Add(d.t.Context(), item, item)
		require.NoError(d.t, err)
		tickets = append(tickets, ticket)
		synctest.Wait()
	}
	return tickets
}

func (d *doubler) results(tickets []merge.Ticket[int, int]) (results []int) {
	for _, ticket := range tickets {
		result, err := ticket.Wait(d.t.Context())
		require.NoError(d.t, err)
		results = append(results, result)
	}
	return results
}

var roomy = merge.Limits{Items: 100, Bytes: 1000, Waiting: 100}

func TestWhatWaitsGoesOutTogether(t *testing.T) {
	inBubble(t, roomy, 1, func(t *testing.T, d *doubler) {
		assert.Equal(t, []int{2, 4, 6, 8}, d.results(d.add(1, 2, 3, 4)))
		assert.Equal(t, [][]int{{1}, {2, 3, 4}}, d.sent)
	})
}

func TestAWiderWindowSendsSooner(t *testing.T) {
	inBubble(t, roomy, 1, func(t *testing.T, d *doubler) {
		d.SetWindow(2)
		d.results(d.add(1, 2, 3, 4))
		assert.Equal(t, [][]int{{1}, {2}, {3, 4}}, d.sent)
	})
}

func TestBatchesKeepToTheirLimits(t *testing.T) {
	inBubble(t, merge.Limits{Items: 3, Bytes: 20, Waiting: 10}, 1, func(t *testing.T, d *doubler) {
		items := []int{1, 2, 3, 4, 15, 50, 5}
		tickets := make([]merge.Ticket[int, int], len(items))
		require.NoError(t, d.AddAll(t.Context(), len(items),
			func(i int) (int, int) { return items[i], items[i] },
			func(i int, ticket merge.Ticket[int, int]) { tickets[i] = ticket }))
		assert.Equal(t, []int{2, 4, 6, 8, 30, 100, 10}, d.results(tickets))
		assert.Equal(t, [][]int{{1, 2, 3}, {4, 15}, {50}, {5}}, d.sent)
	})
}

func TestAFullQueueMakesCallersWait(t *testing.T) {
	inBubble(t, merge.Limits{Items: 1, Bytes: 100, Waiting: 1}, 1, func(t *testing.T, d *doubler) {
		d.add(1, 2)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := d.Add(ctx, 3, 3)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		d.results(d.add(4))
		assert.Equal(t, [][]int{{1}, {2}, {4}}, d.sent)
	})
}

func TestGivingUpLeavesTheBatchAlone(t *testing.T) {
	inBubble(t, roomy, 1, func(t *testing.T, d *doubler) {
		tickets := d.add(1, 2, 3)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := tickets[1].Wait(ctx)
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, []int{2, 4, 6}, d.results(tickets))
	})
}

func TestOnlyUnsentItemsCanBeAmended(t *testing.T) {
	inBubble(t, roomy, 1, func(t *testing.T, d *doubler) {
		tickets := d.add(1, 2)
		assert.False(t, d.Amend(tickets[0], func(item *int) { *item = 10 }))
		assert.True(t, d.Amend(tickets[1], func(item *int) { *item = 20 }))
		assert.Equal(t, []int{2, 40}, d.results(tickets))
	})
}

func TestExpireFailsOldBatchesOnly(t *testing.T) {
	inBubble(t, merge.Limits{Items: 1, Bytes: 100, Waiting: 10}, 1, func(t *testing.T, d *doubler) {
		old := d.add(1, 2)
		d.Expire(2, errTest)
		young := d.add(3)
		d.Expire(2, errTest)
		for _, ticket := range old {
			_, err := ticket.Wait(t.Context())
			require.ErrorIs(t, err, errTest)
		}
		assert.Equal(t, []int{6}, d.results(young))
		assert.Equal(t, [][]int{{1}, {3}}, d.sent)
	})
}

func TestCloseFailsWhatWasNotSent(t *testing.T) {
	inBubble(t, roomy, 1, func(t *testing.T, d *doubler) {
		tickets := d.add(1, 2)
		d.Close(errTest)
		assert.Equal(t, []int{2}, d.results(tickets[:1]))
		_, err := tickets[1].Wait(t.Context())
		require.ErrorIs(t, err, errTest)
		_, err = d.Add(t.Context(), 3, 3)
		require.ErrorIs(t, err, errTest)
	})
}
