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
	// Sizes holds each key's bytes, and is nil without [Format.Size]. A key has the
	// largest size of its requests, as logs show 0 for a miss, and at least 1.
	Sizes []int64
}

// ReadTrace reads the keys that [Format.Each] would visit, and their sizes.
func (f Format) ReadTrace(ctx context.Context, path string, stdin io.Reader) (Trace, error) {
	var t Trace
	numbers := map[string]uint32{}
	err := f.eachRequest(ctx, path, stdin, func(key []byte, size int64) error {
		number, seen := numbers[string(key)]
		if !seen {
			if len(numbers) == math.MaxInt32 {
				return errors.New("more than 2,147,483,647 distinct keys")
			}
			number = uint32(len(numbers))
			numbers[string(key)] = number
		}
		t.Requests = append(t.Requests, number)
		if f.Size != "" {
			if !seen {
				t.Sizes = append(t.Sizes, 1)
			}
			t.Sizes[number] = max(t.Sizes[number], size)
		}
		return nil
	})
	if err != nil {
		return Trace{}, err
	}
	t.Distinct = len(numbers)
	return t, nil
}

// Footprint is the capacity that holds every key: in bytes if the trace has sizes,
// and in entries otherwise.
func (t Trace) Footprint() (total int64) {
	if t.Sizes == nil {
		return int64(t.Distinct)
	}
	for _, size := range t.Sizes {
		total += size
	}
	return total
}

// Capacities suggests cache sizes to try: the given percentages, in rising
// order, of the footprint. They are rounded to two digits, and none repeats.
func (t Trace) Capacities(percentages ...float64) []int {
	var sizes []int
	footprint := float64(t.Footprint())
	for _, percent := range percentages {
		exact := max(1, footprint*percent/100)
		step := max(1, math.Pow10(int(math.Log10(exact))-1))
		size := int(math.Round(exact/step) * step)
		if len(sizes) == 0 || size > sizes[len(sizes)-1] {
			sizes = append(sizes, size)
		}
	}
	return sizes
}
