package store

import (
	"errors"
	"fmt"

	"github.com/shardcache/shardcache/store/internal/limit"
)

// ErrClosed reports a call on a cache or a store that has been closed.
var ErrClosed = errors.New("shardcache: closed")

// ErrUnavailable reports a call that a store could not serve in time.
var ErrUnavailable = errors.New("shardcache: unavailable")

// ErrTooLarge reports a key or a value whose encoding is over [MaxKeySize] or
// [MaxValueSize].
var ErrTooLarge = limit.ErrTooLarge

// ErrKeysApart reports keys that cannot be used in one atomic step.
var ErrKeysApart = errors.New("shardcache: the keys do not live together")

// A BatchError reports the keys for which a batch failed. It succeeded for all
// the others.
type BatchError struct {
	Failed []Failure // at least one, in any order, each position at most once
}

// A Failure is the error of one key of a batch.
type Failure struct {
	Index int // the key's position in the batch
	Err   error
}

// Error gives the number of failures and the first cause.
func (e *BatchError) Error() string {
	if len(e.Failed) == 0 {
		return "batch failed"
	}
	return fmt.Sprintf("batch failed for %d of its keys: %v", len(e.Failed), e.Failed[0].Err)
}

// Unwrap returns the causes, for [errors.Is] and [errors.As].
func (e *BatchError) Unwrap() []error {
	causes := make([]error, len(e.Failed))
	for i, f := range e.Failed {
		causes[i] = f.Err
	}
	return causes
}
