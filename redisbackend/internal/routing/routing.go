// Package routing is the answer to where a key goes, which every topology gives and
// every call follows.
package routing

// A Verdict says what a client may do with a key. Those up to Contested allow a write.
type Verdict uint8

const (
	// Serve allows reads and writes at the owner, under the stamp.
	Serve Verdict = iota
	// Contested means that clients disagree on the owner. Reads miss. A write deletes
	// the key at this client's owner, the only place where others might serve it.
	Contested
	// Wait means that the key is out of reach for now, and that writes wait.
	Wait
	// Renewing is Wait for a lease that should be back in a moment, as after a pause,
	// so that a read may wait too.
	Renewing
	// Unreachable is Wait with no prospect of an end.
	Unreachable
)

// A Route is the way to one key.
type Route struct {
	Verdict Verdict
	Owner   int    // an index of the topology's owners, or -1
	Stamp   uint64 // changes whenever the key may have been written elsewhere
	Term    uint64 // the owner's
}
