//go:build !race

package membership

const (
	defaultSchedules = 3000
	raceDetector     = false
)
