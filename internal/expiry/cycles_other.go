//go:build !amd64 || !gc || purego

package expiry

// With no cycle counter to vouch for an earlier reading, each one comes from the clock.
const hasCycles = false

func cycles() uint64 { return 0 }
