package keylock

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWaitersAreServedInOrderButForThoseWhoLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var set Set
		held, err := set.Lock(t.Context(), []uint64{7, 7})
		require.NoError(t, err)
		impatient, cancel := context.WithCancel(t.Context())
		var served []int
		var waiters sync.WaitGroup
		for i, ctx := range []context.Context{impatient, t.Context(), impatient, t.Context(), impatient} {
			waiters.Go(func() {
				if ids, err := set.Lock(ctx, []uint64{uint64(i), 7}); err == nil {
					served = append(served, i)
					set.Unlock(ids)
				}
			})
			synctest.Wait()
		}
		cancel()
		synctest.Wait()
		set.Unlock(held)
		waiters.Wait()
		assert.Equal(t, []int{1, 3}, served)
		for i := range set.stripes {
			assert.Empty(t, set.stripes[i].taken)
		}
	})
}
