// Package snapshot saves a cache to a stream, and restores it.
//
// Version 1, in which integers are little-endian:
//
//	snapshot = "shardcache" version:u16 block(header) block(record...)... block()
//	block    = length:u32 payload checksum:u32
//	header   = saved:i64 keyShape:u64 valueShape:u64 records:u64
//	record   = heat:u8 ttl:uvarint limit:uvarint keyLength:uvarint valueLength:uvarint key value
//
// saved is in Unix nanoseconds. ttl and limit are nanoseconds from then, and zero
// for never. A checksum is the CRC-32C of all lengths and payloads up to it, so a
// block that is missing or out of place shows as well as one that is damaged.
//
// A cache with tags writes version 2, whose header says where its invalidations stood:
//
//	header   = saved:i64 keyShape:u64 valueShape:u64 records:u64 tags:u64 position:u64
package snapshot

import (
	"hash/crc32"
	"time"

	"github.com/shardcache/shardcache/store"
)

const (
	magic         = "shardcache"
	version       = 1
	taggedVersion = 2

	// A block is written once it has reached blockSize.
	blockSize = 64 << 10
	maxBlock  = 3*blockSize + store.MaxKeySize + store.MaxValueSize
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// header describes a snapshot.
type header struct {
	Saved                time.Time
	KeyShape, ValueShape uint64
	// Records is only a hint, for making room.
	Records uint64
	// Tags is the identity of the cache's tags, or zero, and Position is theirs.
	Tags, Position uint64
}

// record is one entry.
type record struct {
	Key, Value []byte
	// TTL is what the entry had left at Header.Saved, and Limit is the most that
	// hits could have made of that. Both are positive, or store.NoExpiry.
	TTL, Limit time.Duration
	// Heat is the eviction policy's rating of the entry.
	Heat uint8
}
