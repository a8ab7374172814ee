package service

import "testing"

func TestAWriterThatComesJustAfterItsShardHasStoppedDoesNotWait(t *testing.T) {
	t.Parallel()
	last := &term{beats: newBeats()}
	last.ended.Store(true)
	last.beats.release()
	select {
	case <-last.Next(0):
	default:
		t.Fatal("it waits for a beat that will never come")
	}
}
