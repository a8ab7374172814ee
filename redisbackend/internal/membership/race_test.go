//go:build race

package membership

// The simulation runs on one goroutine, so the race detector only slows it.
const (
	defaultSchedules = 100
	raceDetector     = true
)
