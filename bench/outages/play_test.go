package main

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRequestsCountErrorsHalfFilledValuesAndQueries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		db.behave(time.Hour, nil)
		o := request(t.Context(), []reader{
			func(ctx context.Context, _ string) (bool, error) { return true, db.query(ctx) },
			func(context.Context, string) (bool, error) { return false, nil },
			func(context.Context, string) (bool, error) { return true, nil },
		}, 90)
		o.calls, o.atOnce = db.counts()
		assert.Equal(t, outcome{calls: 30, atOnce: 30, errors: 30, halfFilled: 30, p99: deadline}, o)
	})
}
