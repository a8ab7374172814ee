package merge

import "context"

// A Ticket stands for an item in a queue. The zero Ticket stands for none.
type Ticket[T, R any] struct {
	batch *batch[T, R]
	index int
}

// Valid reports whether the ticket stands for an item.
func (t Ticket[T, R]) Valid() bool { return t.batch != nil }

// Wait returns the item's result. The error is the context's, or that given to
// Expire, Refuse or Close. Giving up does not withdraw the item.
func (t Ticket[T, R]) Wait(ctx context.Context) (result R, err error) {
	shared, err := t.Result(ctx)
	if shared != nil {
		result = *shared
	}
	return result, err
}

// Result is Wait without the copy. The result must not be changed, and may be nil for zero.
func (t Ticket[T, R]) Result(ctx context.Context) (*R, error) {
	b := t.batch
	if !b.ended.Load() && !b.await(ctx) {
		return nil, ctx.Err()
	}
	if len(b.results) == 0 {
		return nil, b.err
	}
	return &b.results[min(t.index, len(b.results)-1)], nil
}

func (b *batch[T, R]) await(ctx context.Context) (ended bool) {
	cancelled := ctx.Done()
	if cancelled == nil {
		<-b.done
		return true
	}
	select {
	case <-b.done:
	case <-cancelled:
	}
	return b.ended.Load()
}
