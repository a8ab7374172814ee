package format

import (
	"encoding/binary"
	"math/rand/v2"
)

// During a deploy, two versions of a service may load one key in two shapes. A claim
// or a fill then keeps the other's entry. The key holds a header of the kind onlyClaim,
// with the key's one claim if there is any, and then one or two parts:
//
//	bytes  field
//	4      the size of the entry
//	6      the time by which the key outlives the entry
//	       the entry, just as it would be stored alone; its own claim does not count
//
// So each shape keeps its stamp, its epoch and its life, and the plain SET or DEL of
// any write removes both. A client that knows no parts sees a claim or a miss.
const partHeaderSize = 4 + 6

// choose takes a header of the kind onlyClaim and the parts after it. If one has the
// given stamp, it makes h that entry's header, with the key's claim, and returns its value.
func (h *header) choose(parts []byte, stamp uint64) (value []byte) {
	for len(parts) >= partHeaderSize {
		size, early := binary.LittleEndian.Uint32(parts), readMillis(parts[4:])
		if parts = parts[partHeaderSize:]; uint64(size) > uint64(len(parts)) {
			break
		}
		var own header
		if value, ok := own.parse(parts[:size:size]); ok && own.stamp == stamp {
			own.early, own.tail = early, own.tail+early
			own.token, own.tokenEpoch, own.tokenTail = h.token, h.tokenEpoch, h.tokenTail
			if h.stamp != stamp {
				own.token = disguise(h.token)
			}
			*h = own
			return value
		}
		parts = parts[size:]
	}
	return nil
}

// A header holds the sum of a stamp and a shape, so an entry of another shape looks like
// one that an old stamp has voided. That would be dead weight in every read. So a serial
// bears a mark of the stamp alone, and only entries with the present mark are kept.
// One voided entry in 64 passes for marked, and is a miss all the same.
const (
	serialMask = 1<<24 - 1
	randomMask = 1<<18 - 1
)

// markOf returns the number from which the claim script checks serials.
func markOf(stamp uint64) uint32 { return uint32(stamp)&serialMask | 1 }

// newSerial returns 18 random bits, under the top 6 of their product with the mark.
func newSerial(stamp uint64) uint32 {
	random := rand.Uint32() & randomMask
	return random*markOf(stamp)&(serialMask-randomMask) | random
}
