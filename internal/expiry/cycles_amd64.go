//go:build gc && !purego

package expiry

// hasCycles says that the processor's cycle counter runs at one rate, also while it sleeps.
var hasCycles = func() bool {
	const highestLeaf, powerLeaf, invariantTSC = 0x8000_0000, 0x8000_0007, 1 << 8
	if highest, _ := cpuid(highestLeaf); highest < powerLeaf {
		return false
	}
	_, features := cpuid(powerLeaf)
	return features&invariantTSC != 0
}()

// cycles reads the counter. Unlike the clock, it does not wait for earlier loads.
func cycles() uint64

func cpuid(leaf uint32) (eax, edx uint32)
