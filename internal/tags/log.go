package tags

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/shardcache/shardcache/store"
)

const (
	headKey = "head"
	// A page is closed once it has pageSize ids. The log so reaches back 32,768 or more.
	pageSize = 128
	pages    = 256

	// The log is of use only to work that is under way, so its end costs little.
	logLife = 24 * time.Hour

	// openLife is how long a process that dies within Invalidate keeps its tags from being stored.
	openLife = 10 * time.Second
	// editTimeout leaves time to delete a head that others keep changing.
	editTimeout = stepTimeout - time.Second/2
	// asideTimeout bounds a write that its caller can do without: a new log, or a closed page.
	asideTimeout = time.Second / 2
)

// A log lists the ids of the latest invalidations. Its last page is the head, and the
// ones before are in a ring of keys "0" to "255". All are sequences of little-endian u64:
//
//	page = identity number openings (id opened)... id...
type log struct{ namespace store.Namespace }

// A head is a page, as it was at one moment.
type head struct {
	// identity is new each time that the log is lost.
	identity, number uint64
	// open are the ids whose records may not have been deleted yet.
	open []opening
	ids  []id
}

type opening struct {
	id id
	// at is in Unix nanoseconds. It tells openings apart, and ends those that nobody closes.
	at int64
}

func (o opening) abandoned() bool { return time.Since(time.Unix(0, o.at)).Abs() > openLife }

func openLog(st store.Store, name string) (*log, error) {
	namespace, err := open(st, store.Spec{Name: name})
	return &log{namespace}, err
}

func newHead() *head { return &head{identity: random()} }

func (h *head) encode() []byte {
	words := append(make([]uint64, 0, 3+2*len(h.open)+len(h.ids)), h.identity, h.number, uint64(len(h.open)))
	for _, o := range h.open {
		words = append(words, o.id, uint64(o.at))
	}
	data, _ := binary.Append(nil, binary.LittleEndian, append(words, h.ids...)) // it fails only for other types
	return data
}

// decodeHead returns nil unless data is a page.
func decodeHead(data []byte) *head {
	words := make([]uint64, len(data)/8)
	if _, err := binary.Decode(data, binary.LittleEndian, words); err != nil || len(words) < 3 || words[2] > uint64(len(words)-3)/2 {
		return nil
	}
	h := &head{identity: words[0], number: words[1], ids: words[3+2*words[2]:]}
	for pair := range slices.Chunk(words[3:3+2*words[2]], 2) {
		h.open = append(h.open, opening{pair[0], int64(pair[1])})
	}
	return h
}

func pageKey(number uint64) string { return strconv.FormatUint(number%pages, 10) }

func (l *log) read(ctx context.Context) (_ *head, reached bool) {
	var found [1]store.Found
	if l.namespace.Look(ctx, []string{headKey}, found[:]) != nil || found[0].State == store.Unreachable {
		return nil, false
	}
	return decodeHead(found[0].Value), true
}

// begin returns the head, after starting a log if there is none, or nil if it cannot.
func (l *log) begin(ctx context.Context) *head {
	h, reached := l.read(ctx)
	if h != nil || !reached {
		return h
	}
	ctx, cancel := context.WithTimeout(ctx, asideTimeout)
	defer cancel()
	err := l.namespace.Update(ctx, []string{headKey}, func(cells []store.Cell) error {
		if h = decodeHead(cells[0].Value); h == nil {
			h = newHead()
			cells[0] = store.Cell{Value: h.encode(), Write: true, TTL: logLife}
		}
		return nil
	})
	if err != nil {
		return nil
	}
	return h
}

// since returns, in order, the ids that were open in a head or have been logged after it.
// If some are lost, any tag may be among them, and the error is ErrOvertaken.
func (l *log) since(ctx context.Context, from *head) (ids []id, err error) {
	now, reached := l.read(ctx)
	switch {
	case !reached:
		return nil, cmp.Or(ctx.Err(), errUnreachable)
	case now == nil || now.identity != from.identity || now.number-from.number > pages:
		return nil, ErrOvertaken
	case now.number != from.number:
		if ids, err = l.readPages(ctx, from, now.number); err != nil {
			return nil, err
		}
	}
	ids = append(ids, now.ids...)
	ids = ids[min(len(from.ids), len(ids)):]
	for _, o := range from.open {
		if !o.abandoned() {
			ids = append(ids, o.id)
		}
	}
	return distinct(ids), nil
}

// readPages returns the ids on the pages from one up to end.
func (l *log) readPages(ctx context.Context, from *head, end uint64) (ids []id, err error) {
	keys, found := make([]string, end-from.number), make([]store.Found, end-from.number)
	for i := range keys {
		keys[i] = pageKey(from.number + uint64(i))
	}
	if err := l.namespace.Look(ctx, keys, found); err != nil {
		return nil, err
	}
	for i := range found {
		page := decodeHead(found[i].Value)
		if page == nil || page.identity != from.identity || page.number != from.number+uint64(i) {
			return nil, ErrOvertaken
		}
		ids = append(ids, page.ids...)
	}
	return ids, nil
}

// append logs ids, and leaves them open under the given time.
func (l *log) append(ctx context.Context, ids []id, at int64) error {
	return l.edit(ctx, func(ctx context.Context, h *head) {
		if len(h.ids) >= pageSize {
			// Nobody adds to a full page, so all who close it write the same. If that fails,
			// readers find a gap.
			page := head{identity: h.identity, number: h.number, ids: h.ids}
			ctx, cancel := context.WithTimeout(ctx, asideTimeout)
			defer cancel()
			_ = l.namespace.Set(ctx, pageKey(h.number), page.encode(), logLife)
			h.number, h.ids = h.number+1, nil
		}
		h.ids = append(h.ids, ids...)
		for _, id := range ids {
			h.open = append(h.open, opening{id, at})
		}
	})
}

// close ends what append left open.
func (l *log) close(ctx context.Context, ids []id, at int64) error {
	return l.edit(ctx, func(_ context.Context, h *head) {
		for _, id := range ids {
			if i := slices.Index(h.open, opening{id, at}); i >= 0 {
				h.open = slices.Delete(h.open, i, i+1)
			}
		}
	})
}

// edit changes the head, or else deletes it. Then all work under way counts as overtaken.
func (l *log) edit(step context.Context, change func(context.Context, *head)) error {
	ctx, cancel := context.WithTimeout(step, editTimeout)
	defer cancel()
	err := l.namespace.Update(ctx, []string{headKey}, func(cells []store.Cell) error {
		h := decodeHead(cells[0].Value)
		if h == nil {
			h = newHead()
		}
		h.open = slices.DeleteFunc(h.open, opening.abandoned)
		change(ctx, h)
		cells[0] = store.Cell{Value: h.encode(), Write: true, TTL: logLife}
		return nil
	})
	if err == nil || errors.Is(err, store.ErrClosed) {
		return err
	}
	return l.drop(step)
}

func (l *log) drop(ctx context.Context) error { return l.namespace.Delete(ctx, headKey) }
