package link

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend/internal/merge"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// A refuser reports each key that it is to write, and fails it with its own text.
type refuser struct {
	Encoder
	sent chan string
}

func (r refuser) Write(_ *Batch, changes []Change) (failures []error) {
	for _, c := range changes {
		r.sent <- c.Key.Text
		failures = append(failures, errors.New(c.Key.Text))
	}
	return failures
}

func TestAWithdrawnChangeIsNotSentAndItsBatchGoesOn(t *testing.T) {
	sent := make(chan string)
	l := &Link{config: &Config{Loop: runloop.New(time.Second), Encoder: refuser{sent: sent}}}
	l.Writes = merge.New(merge.Limits{Items: 8, Bytes: 1 << 10, Waiting: 8}, 1, l.write)
	defer l.Writes.Close(wire.ErrClosed)
	tickets := map[string]WriteTicket{}
	add := func(keys ...string) {
		require.NoError(t, l.Writes.AddAll(t.Context(), len(keys),
			func(i int) (Change, int) { return Change{Key: wire.Key{Text: keys[i]}}, 1 },
			func(i int, ticket WriteTicket) { tickets[keys[i]] = ticket }))
	}
	add("first", "in flight")
	require.Equal(t, "first", <-sent)
	add("before", "withdrawn", "after")
	assert.False(t, l.Withdraw(tickets["in flight"]))
	assert.True(t, l.Withdraw(tickets["withdrawn"]))

	want := []string{"in flight", "before", "after"}
	assert.Equal(t, want, []string{<-sent, <-sent, <-sent})
	for _, key := range want {
		receipt, err := tickets[key].Wait(t.Context())
		require.NoError(t, err)
		assert.EqualError(t, receipt.Failure, key, "each change keeps its own outcome")
	}
}
