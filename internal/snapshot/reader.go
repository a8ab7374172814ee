package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"time"

	"github.com/shardcache/shardcache/store"
)

var (
	errForeign   = errors.New("the data is not a shardcache snapshot")
	errTruncated = fmt.Errorf("the snapshot is truncated: %w", io.ErrUnexpectedEOF)
	errDamaged   = errors.New("the snapshot is damaged")
)

// A reader reads one snapshot, and nothing after it.
type reader struct {
	Header header

	from     io.Reader
	buffer   bytes.Buffer
	unread   []byte // the rest of the current block, which has been checked
	checksum uint32
}

// newReader reads a snapshot's header.
func newReader(from io.Reader) (*reader, error) {
	r := &reader{from: from}
	start, err := r.read(len(magic) + 2)
	switch {
	case errors.Is(err, errTruncated) && len(start) == 0:
		return nil, fmt.Errorf("the snapshot is empty: %w", io.ErrUnexpectedEOF)
	case !bytes.HasPrefix([]byte(magic), start[:min(len(start), len(magic))]):
		return nil, errForeign
	case err != nil:
		return nil, err
	}
	fields := 4
	switch found := binary.LittleEndian.Uint16(start[len(magic):]); found {
	case version:
	case taggedVersion:
		fields += 2
	default:
		return nil, fmt.Errorf("the snapshot has format version %d, and this release reads versions %d and %d", found, version, taggedVersion)
	}
	block, err := r.readBlock()
	if err != nil {
		return nil, err
	}
	if len(block) != fields*8 {
		return nil, fmt.Errorf("%w: its header has %d bytes", errDamaged, len(block))
	}
	var field [6]uint64
	for i := range fields {
		field[i] = binary.LittleEndian.Uint64(block[8*i:])
	}
	r.Header = header{time.Unix(0, int64(field[0])), field[1], field[2], field[3], field[4], field[5]}
	return r, nil
}

// Next reads a record, whose slices last until the next call. It reports false
// at the end of the snapshot or on an error, and must then not be called again.
func (r *reader) Next(into *record) (more bool, err error) {
	if len(r.unread) == 0 {
		if r.unread, err = r.readBlock(); err != nil || len(r.unread) == 0 {
			return false, err
		}
	}
	rest := r.unread[1:]
	var fields [4]uint64
	for i := range fields {
		field, size := binary.Uvarint(rest)
		if size <= 0 || field > math.MaxInt64 {
			return false, fmt.Errorf("%w: a record is malformed", errDamaged)
		}
		fields[i], rest = field, rest[size:]
	}
	keyEnd, end := fields[2], fields[2]+fields[3]
	if end > uint64(len(rest)) {
		return false, fmt.Errorf("%w: a record is longer than its block", errDamaged)
	}
	*into = record{Heat: r.unread[0], TTL: ttlOf(fields[0]), Limit: ttlOf(fields[1]), Key: rest[:keyEnd], Value: rest[keyEnd:end]}
	r.unread = rest[end:]
	return true, nil
}

func ttlOf(field uint64) time.Duration {
	if field == 0 {
		return store.NoExpiry
	}
	return time.Duration(field)
}

func (r *reader) readBlock() ([]byte, error) {
	prefix, err := r.read(lengthSize)
	if err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint32(prefix)
	if length > maxBlock {
		return nil, fmt.Errorf("%w: a block claims %d bytes", errDamaged, length)
	}
	r.checksum = crc32.Update(r.checksum, castagnoli, prefix)
	block, err := r.read(int(length) + crc32.Size)
	if err != nil {
		return nil, err
	}
	if r.checksum = crc32.Update(r.checksum, castagnoli, block[:length]); r.checksum != binary.LittleEndian.Uint32(block[length:]) {
		return nil, fmt.Errorf("%w: a checksum does not match", errDamaged)
	}
	return block[:length], nil
}

// read returns the next n bytes, or as many as there were. Its memory follows the
// bytes that arrive, not those that a length claims.
func (r *reader) read(n int) ([]byte, error) {
	r.buffer.Reset()
	_, err := io.CopyN(&r.buffer, r.from, int64(n))
	if errors.Is(err, io.EOF) {
		err = errTruncated
	}
	return r.buffer.Bytes(), err
}
