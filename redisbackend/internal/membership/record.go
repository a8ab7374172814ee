package membership

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
	"unique"

	"github.com/fxamacker/cbor/v2"
)

// A subject is a node, by name, or a placement, by description. Descriptions
// can be long and every node's record repeats them, so they are interned.
type subject struct {
	isPlacement bool
	name        unique.Handle[string]
}

func nodeSubject(name string) subject { return subject{name: unique.Make(name)} }

// A term is the state of a subject. The zero term is that of a subject which
// the view does not mention.
type term struct {
	counter uint64
	server  uint64 // of a node that is up: the process that holds its data
}

func (t term) up() bool { return t.counter%2 == 1 }

func (t term) before(u term) bool {
	return t.counter < u.counter || t.counter == u.counter && t.server < u.server
}

// nextCounter returns the lowest counter above after that means up, or down.
func nextCounter(after uint64, up bool) uint64 {
	if (term{counter: after + 1}).up() == up {
		return after + 1
	}
	return after + 2
}

// A holding is a term in a record.
type holding struct {
	term
	since time.Duration // on the node's clock; zero until the record is stored
}

// A Record is the view as one node holds it.
type Record struct {
	server   uint64 // whose memory it is; a copy that another process loaded is void
	identity uint64
	holdings map[subject]holding
	marks    map[mark]time.Duration // each until a time on the node's clock
}

// Stored returns the record as a node holds it that stored it at the given time
// on its own clock. The node supplies the time, as a write may be long delayed.
func (r *Record) Stored(at time.Duration) *Record {
	stored := *r
	stored.holdings = make(map[subject]holding, len(r.holdings))
	for s, h := range r.holdings {
		h.since = cmp.Or(h.since, at)
		stored.holdings[s] = h
	}
	return &stored
}

// The stored forms are CBOR arrays, with strings as byte strings.
type (
	storedRecord struct {
		_                struct{} `cbor:",toarray"`
		Server, Identity uint64
		Holdings         []storedHolding
		Marks            []storedMark
	}
	storedHolding struct {
		_               struct{} `cbor:",toarray"`
		IsPlacement     bool
		Name            cbor.ByteString
		Counter, Server uint64
		Since           time.Duration
	}
	storedMark struct {
		_             struct{} `cbor:",toarray"`
		Topic, Server uint64
		Until         time.Duration
	}
)

// Encode returns the record's stored form.
func (r *Record) Encode() []byte {
	stored := storedRecord{Server: r.server, Identity: r.identity}
	for s, h := range r.holdings {
		stored.Holdings = append(stored.Holdings, storedHolding{
			IsPlacement: s.isPlacement, Name: cbor.ByteString(s.name.Value()),
			Counter: h.counter, Server: h.server, Since: h.since,
		})
	}
	for m, until := range r.marks {
		stored.Marks = append(stored.Marks, storedMark{Topic: m.topic, Server: m.server, Until: until})
	}
	slices.SortFunc(stored.Holdings, func(a, b storedHolding) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(stored.Marks, func(a, b storedMark) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Server, b.Server))
	})
	return mustMarshal(stored)
}

// maxCounter leaves room to count on from any number in a record.
const maxCounter = 1 << 62

// DecodeRecord is the inverse of [Record.Encode].
func DecodeRecord(data []byte) (*Record, error) {
	var stored storedRecord
	if err := cbor.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("damaged view: %w", err)
	}
	if stored.Identity == 0 || stored.Identity > maxCounter {
		return nil, errors.New("damaged view: its identity is out of range")
	}
	r := &Record{
		server:   stored.Server,
		identity: stored.Identity,
		holdings: make(map[subject]holding, len(stored.Holdings)),
		marks:    make(map[mark]time.Duration, len(stored.Marks)),
	}
	for _, h := range stored.Holdings {
		if h.Counter == 0 || h.Counter > maxCounter || h.Since < 0 {
			return nil, errors.New("damaged view: a term is out of range")
		}
		r.holdings[subject{h.IsPlacement, unique.Make(string(h.Name))}] = holding{term{h.Counter, h.Server}, h.Since}
	}
	for _, m := range stored.Marks {
		r.marks[mark{m.Topic, m.Server}] = m.Until
	}
	return r, nil
}

func mustMarshal(stored any) []byte {
	data, err := cbor.Marshal(stored)
	if err != nil {
		panic(err) // the stored forms hold only numbers, byte strings and slices
	}
	return data
}
