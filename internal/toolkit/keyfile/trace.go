package keyfile

import (
	"context"
	"errors"
	"io"
	"math"
)

// A Trace is a sequence of requests, in which numbers stand for the keys. A
// cache only asks whether two keys are equal, so its hit ratio stays the same,
// and a request takes four bytes however long its key is.
type Trace struct {
	Requests []uint32 // keys, numbered from 0 in order of first use
	Distinct int
}

// ReadTrace reads the keys that [Each] would visit.
func ReadTrace(ctx context.Context, path string, stdin io.Reader) (Trace, error) {
	var requests []uint32
	numbers := map[string]uint32{}
	err := Each(ctx, path, stdin, func(key []byte) error {
		number, seen := numbers[string(key)]
		if !seen {
			if len(numbers) == math.MaxInt32 {
				return errors.New("more than 2,147,483,647 distinct keys")
			}
			number = uint32(len(numbers))
			numbers[string(key)] = number
		}
		requests = append(requests, number)
		return nil
	})
	if err != nil {
		return Trace{}, err
	}
	return Trace{requests, len(numbers)}, nil
}

// Capacities suggests cache sizes to try: the given percentages, in rising
// order, of the distinct keys. They are rounded to two digits, and none repeats.
func (t Trace) Capacities(percentages ...float64) []int {
	var sizes []int
	for _, percent := range percentages {
		exact := max(1, float64(t.Distinct)*percent/100)
		step := max(1, math.Pow10(int(math.Log10(exact))-1))
		size := int(math.Round(exact/step) * step)
		if len(sizes) == 0 || size > sizes[len(sizes)-1] {
			sizes = append(sizes, size)
		}
	}
	return sizes
}
