package starvation

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

type recorder struct {
	*testing.T
	verdicts []string
}

func (r *recorder) Errorf(string, ...any) { r.verdicts = append(r.verdicts, "fail") }
func (r *recorder) Skipf(string, ...any)  { r.verdicts = append(r.verdicts, "skip") }

func TestAFailureIsExcusedOnlyAfterAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &recorder{T: t}
		w := Watch(r)
		t.Cleanup(func() { time.Sleep(tick) }) // in which the watcher ends
		time.Sleep(time.Minute)
		w.Errorf("in steady time")

		w.mu.Lock()
		w.awakeAt = w.awakeAt.Add(-time.Second)
		w.mu.Unlock()
		w.Errorf("as a pause ends")
		time.Sleep(time.Minute)
		w.Errorf("long after it")
		assert.Equal(t, []string{"fail", "skip", "skip"}, r.verdicts)
	})
}
