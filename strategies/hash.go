package strategies

import (
	"crypto/md5"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"unsafe"

	"github.com/cespare/xxhash/v2"
)

// A Hash is a function that hashes keys. Zero means the strategy's default.
// Their text forms are twemproxy's names, where it has the function.
type Hash uint8

// The hashes, each with its text form.
const (
	CRC32   Hash = iota + 1 // crc32a: the IEEE CRC-32 of zlib
	CRC16                   // crc16: XMODEM, as in Redis Cluster
	FNV1a64                 // fnv1a_64: twemproxy's on x86, with 32 bits and signed bytes
	MD5                     // md5: the digest's first four bytes, little-endian
	Murmur                  // murmur: MurmurHash2 with twemproxy's seed
	XXHash                  // xxhash64: XXH64 with seed 0
)

var hashNames = []string{CRC32: "crc32a", CRC16: "crc16", FNV1a64: "fnv1a_64", MD5: "md5", Murmur: "murmur", XXHash: "xxhash64"}

// String returns the hash's name in a strategy's text form.
func (h Hash) String() string {
	if h.check() != nil {
		return fmt.Sprintf("Hash(%d)", uint8(h))
	}
	return hashNames[h]
}

func (h Hash) check() error {
	if h == 0 || int(h) >= len(hashNames) {
		return fmt.Errorf("unknown hash %d", uint8(h))
	}
	return nil
}

// parseHash finds a hash by its name, among those that the algorithm takes.
func (a *algorithm) parseHash(name string) (Hash, error) {
	var taken []string
	for hash := CRC32; int(hash) < len(hashNames); hash++ {
		if a.hashes != nil && !slices.Contains(a.hashes, hash) {
			continue
		}
		if strings.EqualFold(name, hash.String()) {
			return hash, nil
		}
		taken = append(taken, hash.String())
	}
	return 0, fmt.Errorf("unknown hash %.40q; want one of %s", name, strings.Join(taken, ", "))
}

func (h Hash) sum(key string) uint64 {
	b := unsafe.Slice(unsafe.StringData(key), len(key)) // only read
	switch h {
	case XXHash:
		return xxhash.Sum64(b)
	case CRC32:
		return uint64(crc32IEEE(b))
	case CRC16:
		return uint64(crc16XModem(b))
	case FNV1a64:
		return uint64(twemproxyFNV(b))
	case Murmur:
		return uint64(twemproxyMurmur(b))
	}
	digest := md5.Sum(b)
	return uint64(binary.LittleEndian.Uint32(digest[:]))
}

// In both sets of tables, [n][b] is the effect of the byte b followed by n zero
// bytes, which lets a CRC take four bytes a step.
var crc32Tables, crc16Tables = func() (t32 [4][256]uint32, t16 [4][256]uint16) {
	t32[0] = *crc32.IEEETable
	for b := range 256 {
		crc := uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
		t16[0][b] = crc
	}
	for n := 1; n < 4; n++ {
		for b := range 256 {
			t32[n][b] = t32[n-1][b]>>8 ^ t32[0][byte(t32[n-1][b])]
			t16[n][b] = t16[n-1][b]<<8 ^ t16[0][t16[n-1][b]>>8]
		}
	}
	return t32, t16
}()

// crc32IEEE equals crc32.ChecksumIEEE, which would move every key to the heap.
// Only on long keys do its vector instructions pay for a copy.
func crc32IEEE(b []byte) uint32 {
	if len(b) >= 64 {
		return withCopy(b, crc32.ChecksumIEEE)
	}
	t, crc := &crc32Tables, ^uint32(0)
	for ; len(b) >= 4; b = b[4:] {
		crc ^= binary.LittleEndian.Uint32(b)
		crc = t[3][byte(crc)] ^ t[2][byte(crc>>8)] ^ t[1][byte(crc>>16)] ^ t[0][crc>>24]
	}
	for _, c := range b {
		crc = crc>>8 ^ t[0][byte(crc)^c]
	}
	return ^crc
}

func crc16XModem(b []byte) (crc uint16) {
	t := &crc16Tables
	for ; len(b) >= 4; b = b[4:] {
		crc = t[3][byte(crc>>8)^b[0]] ^ t[2][byte(crc)^b[1]] ^ t[1][b[2]] ^ t[0][b[3]]
	}
	for _, c := range b {
		crc = crc<<8 ^ t[0][byte(crc>>8)^c]
	}
	return crc
}

func twemproxyFNV(b []byte) uint32 {
	h := uint32(0x84222325)
	for _, c := range b {
		h = (h ^ uint32(int8(c))) * 0x1b3
	}
	return h
}

func twemproxyMurmur(b []byte) uint32 {
	const m = 0x5bd1e995
	h := 0xdeadbeef*uint32(len(b)) ^ uint32(len(b))
	for ; len(b) >= 4; b = b[4:] {
		k := binary.LittleEndian.Uint32(b) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(b) > 0 {
		for i, c := range b {
			h ^= uint32(c) << (8 * i)
		}
		h *= m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}
