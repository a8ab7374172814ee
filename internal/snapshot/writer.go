package snapshot

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"time"

	"github.com/shardcache/shardcache/store"
)

const lengthSize = 4

// A writer writes one snapshot. After an error it must not be used.
type writer struct {
	to       io.Writer
	block    []byte // starts with room for the length
	checksum uint32
}

// newWriter begins a snapshot.
func newWriter(to io.Writer, h header) (*writer, error) {
	format, fields := uint16(version), []uint64{uint64(h.Saved.UnixNano()), h.KeyShape, h.ValueShape, h.Records}
	if h.Tags != 0 {
		format, fields = taggedVersion, append(fields, h.Tags, h.Position)
	}
	if _, err := to.Write(binary.LittleEndian.AppendUint16([]byte(magic), format)); err != nil {
		return nil, err
	}
	w := &writer{to: to, block: make([]byte, lengthSize, 2*blockSize)}
	for _, field := range fields {
		w.block = binary.LittleEndian.AppendUint64(w.block, field)
	}
	return w, w.flush()
}

// Write adds a record, whose key and value are within the limits of package store.
func (w *writer) Write(r *record) error {
	b := appendTTL(appendTTL(append(w.block, r.Heat), r.TTL), r.Limit)
	b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(len(r.Key))), uint64(len(r.Value)))
	if w.block = append(append(b, r.Key...), r.Value...); len(w.block) >= blockSize {
		return w.flush()
	}
	return nil
}

func appendTTL(b []byte, ttl time.Duration) []byte {
	if ttl == store.NoExpiry {
		ttl = 0
	}
	return binary.AppendUvarint(b, uint64(ttl))
}

// Close ends the snapshot. It does not close the underlying writer.
func (w *writer) Close() error {
	if len(w.block) > lengthSize {
		if err := w.flush(); err != nil {
			return err
		}
	}
	return w.flush()
}

func (w *writer) flush() error {
	binary.LittleEndian.PutUint32(w.block, uint32(len(w.block)-lengthSize))
	w.checksum = crc32.Update(w.checksum, castagnoli, w.block)
	_, err := w.to.Write(binary.LittleEndian.AppendUint32(w.block, w.checksum))
	w.block = w.block[:lengthSize]
	return err
}
