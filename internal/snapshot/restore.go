package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/tags"
	"github.com/shardcache/shardcache/store"
)

// Restore adds the entries of a snapshot to a map, until that is full. A tagger, if there
// is one, treats them as the results of a load that began when the snapshot did.
func Restore[K comparable, V any](from io.Reader, m *engine.Map[K, V], codecs Codecs[K, V], tagger *tags.Tagger[K, V]) error {
	in, err := newReader(from)
	switch keyShape, valueShape := codecs.shapes(); {
	case err != nil:
		return err
	case in.Header.KeyShape != keyShape:
		return errors.New("it was saved with another key type")
	case in.Header.ValueShape != valueShape:
		return errors.New("it was saved with another value type or Codec")
	}
	// Only the wall clock runs on between processes. If it was set back, the
	// downtime is unknown and counts as none.
	now, downtime := m.Clock().Now(), max(time.Since(in.Header.Saved), 0)

	m.ExpectImports(in.Header.Records)
	defer m.ExpectImports(0)

	var since *tags.Mark
	if tagger != nil {
		since = tagger.Space.MarkAt(in.Header.Tags, in.Header.Position)
	}
	var r record
	for m.Err() == nil {
		if more, err := in.Next(&r); !more {
			return err
		}
		if r.TTL <= downtime && r.TTL != store.NoExpiry || m.Full() {
			continue // the rest is still checked
		}
		e := engine.Exported[K, V]{Deadline: endOf(r.TTL, downtime, now), Limit: endOf(r.Limit, downtime, now)}
		if e.Key, err = codecs.Key.DecodeKey(string(r.Key)); err != nil {
			return fmt.Errorf("a key does not decode: %w", err)
		}
		if e.Value, err = codecs.Value.Decode(bytes.Clone(r.Value)); err != nil {
			return fmt.Errorf("a value does not decode: %w", err)
		}
		if tagger == nil {
			m.Import(&e, r.Heat, nil, now)
		} else if held, err := tagger.TagsOf(context.Background(), since, e.Key, e.Value, r.Limit); err == nil {
			m.Import(&e, r.Heat, held, now)
		}
	}
	return nil
}

func endOf(ttl, downtime time.Duration, now expiry.Time) expiry.Time {
	if ttl == store.NoExpiry {
		return expiry.Never
	}
	return now.Add(max(ttl-downtime, 0))
}
