// Package zipf makes the skewed request sequences of the demo and the benchmarks.
package zipf

import (
	"math"
	"math/rand/v2"
)

// Exponent is the skew: the key of rank r is requested in proportion to
// 1/r^Exponent. The value is YCSB's. [rand.Zipf] only takes exponents above 1.
const Exponent = 0.99

// minLength keeps a sequence too long for a branch predictor to learn.
const minLength = 1 << 17

// Sequences returns n different sequences, of equal length, of ranks below keys.
// Rank 0 is the most popular. The result is the same in every run.
//
// Independent draws would miss much of the tail. Here each rank appears as often
// as its share says, in shuffled order, and the sequences together are long
// enough to hold every rank: about 14 requests a key for a million keys.
func Sequences(keys, n int) [][]uint32 {
	cumulative := make([]float64, keys)
	var sum, rarest float64
	for rank := range cumulative {
		rarest = math.Pow(float64(rank+1), -Exponent)
		sum += rarest
		cumulative[rank] = sum
	}
	length := max(minLength, int(sum/rarest)/n+1)

	all := make([]uint32, length*n)
	rank, step := 0, sum/float64(len(all))
	for i := range all {
		for cumulative[rank] < (float64(i)+0.5)*step {
			rank++
		}
		all[i] = uint32(rank)
	}
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })

	sequences := make([][]uint32, n)
	for i := range sequences {
		sequences[i] = all[i*length:][:length:length]
	}
	return sequences
}

// Scramble maps ranks one-to-one to keys that look random, so that popular keys
// are not neighbours. It is the finalizer of SplitMix64.
func Scramble(rank uint64) uint64 {
	x := rank + 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
