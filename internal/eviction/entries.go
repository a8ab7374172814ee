package eviction

// Ref names one entry of a shard until the shard next gains or loses an entry.
type Ref uint64

// NoRef names no entry.
const NoRef = ^Ref(0)

// Mark is the policy's state for one entry. The table keeps its low MarkBits bits.
type Mark uint32

// MarkBits is the room that an entry has for its Mark.
const MarkBits = 28

// SampleSize is the most entries that one call of Entries.Sample yields.
const SampleSize = 8

// Candidate is one sampled entry.
type Candidate struct {
	Ref    Ref
	Mark   Mark
	Weight float32
}

// Entries is the policy's view of one shard's table. The policy calls it with
// the shard locked; readers may still change marks at any time.
type Entries interface {
	// Len returns the number of entries.
	Len() int
	// Weighted reports whether entries can differ in weight. If not, each weighs 1.
	Weighted() bool
	// Trend returns the one that all of the cache's shards share.
	Trend() *Trend
	// Find returns the entry whose key has this hash, or NoRef.
	Find(hash uint64) (Ref, Mark)
	// Sample yields the entries of the table group in which the hash at would
	// be stored, and returns how many there are, which may be none. The next
	// call is likely to be for at+Stride.
	Sample(at uint64, into *[SampleSize]Candidate) int
	// Hash returns the hash of an entry's key.
	Hash(ref Ref) uint64
}
