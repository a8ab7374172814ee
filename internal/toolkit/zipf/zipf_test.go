package zipf

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSequencesCoverEveryKeyWithTheRightSkew(t *testing.T) {
	const keys = 50_000 // enough that the length follows the keys, not minLength
	sequences := Sequences(keys, 3)
	require.Len(t, sequences, 3)
	assert.NotEqual(t, sequences[0][:100], sequences[1][:100])
	assert.False(t, slices.IsSorted(sequences[0]))

	counts := make([]float64, keys)
	for _, rank := range slices.Concat(sequences...) {
		counts[rank]++
	}
	assert.Positive(t, slices.Min(counts))
	for _, rank := range []int{1, 9, 99} {
		assert.InEpsilon(t, math.Pow(float64(rank+1), 0.99), counts[0]/counts[rank], 0.005)
	}
}

func TestOneKey(t *testing.T) {
	assert.Zero(t, slices.Max(Sequences(1, 1)[0]))
}

func TestScrambleIsSplitMix64(t *testing.T) {
	assert.Equal(t, uint64(0xe220a8397b1dcdaf), Scramble(0))
}
