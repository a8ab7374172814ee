package format

import (
	"encoding/binary"
	"math"

	"github.com/shardcache/shardcache/store"
)

// An entry is a header and then the value. Numbers are little-endian, and times
// are milliseconds.
//
//	bytes  field
//	1      kind
//	8      the stamp plus the shape
//	4      epoch
//	3      serial: tells one write from the next
//
// Every kind but the plain one goes on:
//
//	6      life: the TTL that the value was given, or zero if that is not known
//	6      tail: the time by which the key outlives the value
//	8      the token of a claim, or zero
//	4      the claim's epoch
//	6      the time by which the key outlives the claim
//
// So all times count back from the key's own expiry, on the server's clock, and
// a write needs no clock. Where they are zero, neither does a read.
const (
	plainHeaderSize = 1 + 8 + 4 + 3
	fullHeaderSize  = plainHeaderSize + 6 + 6 + 8 + 4 + 6
)

// A kind says what an entry holds. Any other is a miss.
type kind uint8

const (
	plainValue kind = iota + 1
	timedValue
	absence // the record that a loader found nothing
	onlyClaim
)

type header struct {
	kind          kind
	stamp         uint64 // with the shape
	epoch, serial uint32
	life, tail    int64

	token      store.Token
	tokenEpoch uint32
	tokenTail  int64

	// early is the time by which the key outlives an entry that is one of its parts.
	// It is counted in tail too.
	early int64
}

// storedEpoch may understate, which only makes readers refuse more.
func storedEpoch(epoch uint64) uint32 { return uint32(min(epoch, math.MaxUint32)) }

func (h *header) appendTo(b []byte) []byte {
	le := binary.LittleEndian
	b = le.AppendUint64(append(b, byte(h.kind)), h.stamp)
	b = append(le.AppendUint32(b, h.epoch), byte(h.serial), byte(h.serial>>8), byte(h.serial>>16))
	if h.kind == plainValue {
		return b
	}
	b = appendMillis(appendMillis(b, h.life), h.tail)
	return appendMillis(le.AppendUint32(le.AppendUint64(b, uint64(h.token)), h.tokenEpoch), h.tokenTail)
}

// parse fills in a zero header, and returns what follows it.
func (h *header) parse(stored []byte) (value []byte, ok bool) {
	if len(stored) < plainHeaderSize {
		return nil, false
	}
	le := binary.LittleEndian
	h.kind, h.stamp, h.epoch, h.serial = kind(stored[0]), le.Uint64(stored[1:]), le.Uint32(stored[9:]), le.Uint32(stored[12:])>>8
	if h.kind == plainValue {
		return stored[plainHeaderSize:], true
	}
	if h.kind < plainValue || h.kind > onlyClaim || len(stored) < fullHeaderSize {
		return nil, false
	}
	h.life, h.tail, h.tokenTail = readMillis(stored[16:]), readMillis(stored[22:]), readMillis(stored[40:])
	h.token, h.tokenEpoch = store.Token(le.Uint64(stored[28:])), le.Uint32(stored[36:])
	return stored[fullHeaderSize:], true
}

func appendMillis(b []byte, millis int64) []byte {
	return binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint32(b, uint32(millis)), uint16(millis>>32))
}

func readMillis(b []byte) int64 {
	return int64(binary.LittleEndian.Uint32(b)) | int64(binary.LittleEndian.Uint16(b[4:]))<<32
}
