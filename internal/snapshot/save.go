package snapshot

import (
	"io"
	"slices"
	"time"

	"github.com/shardcache/shardcache/internal/encode"
	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/tags"
	"github.com/shardcache/shardcache/store"
)

// Codecs turn a map's entries into records and back.
type Codecs[K comparable, V any] struct {
	Key   store.KeyCodec[K]
	Value store.Codec[V]
}

func (c Codecs[K, V]) shapes() (key, value uint64) {
	// Key codecs name no format, so any one value codec serves to describe K.
	return store.Shape(store.JSON[K]()), store.Shape(c.Value)
}

// Save writes a snapshot of a map, hottest entries first. tagger is nil without tags.
func Save[K comparable, V any](w io.Writer, m *engine.Map[K, V], codecs Codecs[K, V], tagger *tags.Tagger[K, V]) error {
	h, now := header{Saved: time.Now()}, m.Clock().Now()
	h.KeyShape, h.ValueShape = codecs.shapes()
	if tagger != nil {
		h.Tags, h.Position = tagger.Space.Position()
	}
	var chunks []engine.Chunk[K, V]
	if chunks, h.Records = m.Export(now); m.Err() != nil {
		return m.Err() // some shards may have been emptied before they were copied
	}
	out, err := newWriter(w, h)
	if err != nil {
		return err
	}
	room := encode.Borrow()
	defer room.Return()
	for _, chunk := range chunks {
		if err := codecs.write(out, chunk, now, room); err != nil {
			return err
		}
	}
	return out.Close()
}

func (c Codecs[K, V]) write(out *writer, chunk engine.Chunk[K, V], now expiry.Time, room *encode.Arena) (err error) {
	var keys [32][]byte
	for some := range slices.Chunk(chunk.Entries, len(keys)) {
		// Several keys go first: in a tight loop, their cache misses overlap.
		room.Reset()
		for i := range some {
			if keys[i], err = encode.Key(c.Key, room, some[i].Key); err != nil {
				return err
			}
		}
		for i := range some {
			e := &some[i]
			r := record{Key: keys[i], Heat: chunk.Heat, TTL: e.Deadline.Sub(now), Limit: e.Limit.Sub(now)}
			if r.Value, err = encode.Value(c.Value, room, e.Value); err != nil {
				return err
			}
			if err := out.Write(&r); err != nil {
				return err
			}
		}
	}
	return nil
}
