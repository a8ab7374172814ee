package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/redisbackend"
)

// impatience returns a context that now and then ends during the call, or before it.
func impatience(r *rand.Rand) (context.Context, context.CancelFunc) {
	after := time.Duration(r.Int64N(int64(100*time.Microsecond) << r.IntN(12)))
	ctx, cancel := context.WithCancel(context.Background())
	switch r.IntN(40) {
	case 0, 1:
		cancel()
		return context.WithTimeout(context.Background(), after)
	case 2, 3:
		time.AfterFunc(after, cancel)
	case 4:
		cancel()
	}
	return ctx, cancel
}

// expected reports whether the library documents err for such a call.
func (s *service) expected(ctx context.Context, kind callKind, closing bool, err error) bool {
	if batch, ok := errors.AsType[*shardcache.BatchError[int]](err); ok {
		return !slices.ContainsFunc(batch.Errs, func(err error) bool { return !s.expected(ctx, kind, closing, err) })
	}
	switch {
	case err == nil, ctx.Err() != nil && errors.Is(err, ctx.Err()), closing && errors.Is(err, shardcache.ErrClosed):
		return true
	case kind == loading:
		return errors.Is(err, errDatabase) || errors.Is(err, context.DeadlineExceeded)
	case errors.Is(err, redisbackend.ErrUnavailable):
		return kind != reading || s.keepsWrites
	case strings.Contains(err.Error(), "OOM"):
		return kind == updating || kind != reading && s.keepsWrites
	}
	return kind == updating && errors.Is(err, errDatabase)
}

// perform makes a call for a caller who may leave. It returns the call's own error,
// and a verdict if the library should not have given it.
func (s *service) perform(
	r *rand.Rand, kind callKind, name string, closing func() bool, call func(context.Context) error,
) (err, verdict error) {
	ctx, cancel := impatience(r)
	defer cancel()
	err = s.watch(kind, name, func() error { return call(ctx) })
	if !s.expected(ctx, kind, closing(), err) {
		verdict = fmt.Errorf("%s returned an error that it should not: %w", name, err)
	}
	return err, verdict
}

// attempt makes a call on a cache that stays open, and reports whether it succeeded.
func (s *service) attempt(r *rand.Rand, kind callKind, name string, call func(context.Context) error) (bool, error) {
	err, verdict := s.perform(r, kind, name, func() bool { return false }, call)
	return err == nil, verdict
}

// call makes a call on c, and returns the rows for which it succeeded.
func (s *service) call(
	r *rand.Rand, c *cache, kind callKind, name string, ids []int, call func(context.Context) error,
) (succeeded []int, _ error) {
	err, verdict := s.perform(r, kind, name, c.closing.Load, call)
	if batch, ok := errors.AsType[*shardcache.BatchError[int]](err); ok {
		return slices.DeleteFunc(slices.Clone(ids), func(id int) bool { return slices.Contains(batch.Keys, id) }), verdict
	} else if err != nil {
		return nil, verdict
	}
	return ids, nil
}
