package tags

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/shardcache/shardcache/internal/encode"
	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/store"
)

// scanBatch is how many entries of a scan share one look at their tags.
const scanBatch = 256

// A tagged cache puts a header before each value, in which integers are little-endian:
//
//	absent:u8 count:u16 (id:u64 version:u64)...
//
// A record that a key has no value needs a stamp too, so to the store it is a value.
const (
	headerSize = 3
	pairSize   = 16
)

// A stamp is the pairs of a header.
type stamp []byte

func (s stamp) len() int             { return len(s) / pairSize }
func (s stamp) id(n int) id          { return binary.LittleEndian.Uint64(s[n*pairSize:]) }
func (s stamp) version(n int) uint64 { return binary.LittleEndian.Uint64(s[n*pairSize+8:]) }

func (w *Write) header() []byte {
	header := make([]byte, 1, headerSize+pairSize*len(w.ids))
	if w.absent {
		header[0] = 1
	}
	header = binary.LittleEndian.AppendUint16(header, uint16(len(w.ids)))
	for n, id := range w.ids {
		header = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(header, id), w.versions[n])
	}
	return header
}

// Seal returns what the store is to hold for a bound write of an encoded value.
func (w *Write) Seal(value []byte) ([]byte, error) {
	if w.Err != nil {
		return nil, w.Err
	}
	return Seal(w.header(), value)
}

// Seal puts a header before an encoded value.
func Seal(header, value []byte) ([]byte, error) {
	if err := encode.CheckSize("value with its tags", len(header)+len(value), store.MaxValueSize); err != nil {
		return nil, err
	}
	return slices.Concat(header, value), nil
}

// unseal takes the header off what a look found, and returns its stamp.
func unseal(f *store.Found) stamp {
	if f.State != store.Present && f.State != store.Stale {
		return nil
	}
	data, end := f.Value, headerSize
	if len(data) >= headerSize {
		end += pairSize * int(binary.LittleEndian.Uint16(data[1:]))
	}
	switch {
	case len(data) < end || data[0] > 1 || data[0] == 1 && f.State == store.Stale:
		f.State, f.Value = store.Missing, nil
		return nil
	case data[0] == 1:
		f.State, f.Value = store.NotFound, nil
	default:
		f.Value = data[end:]
	}
	return data[headerSize:end]
}

// A Namespace is a cache's part of a store, whose reads find only entries with current
// stamps. Values must be sealed before they are written, and [Namespace.Edit] replaces Update.
type Namespace struct {
	store.Namespace
	space *Space
}

// Open opens a tagged cache's namespace. Its shape differs from that of a cache with no
// tags or with others, so neither reads what the other wrote.
func (s *Space) Open(st store.Store, spec store.Spec) (*Namespace, error) {
	spec.Shape = xxhash.Sum64String(fmt.Sprintf("tags %d %q %x", formatVersion, s.name, spec.Shape))
	namespace, err := st.Open(spec)
	switch {
	case err != nil:
		return nil, err
	case namespace.Terms().Bare:
		return nil, ErrBare
	}
	return &Namespace{namespace, s}, nil
}

// judge unseals entries, and hides those whose stamps are not known to be current.
func (n *Namespace) judge(ctx context.Context, found []store.Found, hold bool) ([]verdict, error) {
	stamps := make([]stamp, len(found))
	for i := range found {
		stamps[i] = unseal(&found[i])
	}
	verdicts, err := n.space.records.check(ctx, stamps, hold)
	for i, v := range verdicts {
		if v.state != store.Present {
			found[i].State, found[i].Value = v.state, nil
		}
	}
	return verdicts, err
}

// judgeValues is judge for values, of which nil is none. It reports whether all could be judged.
func (n *Namespace) judgeValues(ctx context.Context, values [][]byte) (all bool, err error) {
	found := make([]store.Found, len(values))
	for i, value := range values {
		if found[i].State = store.Missing; value != nil {
			found[i] = store.Found{State: store.Present, Value: value}
		}
	}
	clear(values)
	if _, err := n.judge(ctx, found, false); err != nil {
		return false, err
	}
	all = true
	for i := range found {
		values[i], all = found[i].Value, all && found[i].State != store.Unreachable
	}
	return all, nil
}

// mustJudge is judgeValues for calls that report no miss for what they could not read.
func (n *Namespace) mustJudge(ctx context.Context, values [][]byte) error {
	all, err := n.judgeValues(ctx, values)
	if err == nil && !all {
		return errUnreachable
	}
	return err
}

// Get implements [store.Namespace].
func (n *Namespace) Get(ctx context.Context, key string) ([]byte, bool, error) {
	value, found, err := n.Namespace.Get(ctx, key)
	if !found {
		return nil, false, err
	}
	values := [][]byte{value}
	_, err = n.judgeValues(ctx, values)
	return values[0], values[0] != nil, err
}

// GetMany implements [store.Namespace].
func (n *Namespace) GetMany(ctx context.Context, keys []string, values [][]byte) error {
	failed := n.Namespace.GetMany(ctx, keys, values)
	if _, err := n.judgeValues(ctx, values); err != nil {
		return err
	}
	return failed
}

// Look implements [store.Namespace].
func (n *Namespace) Look(ctx context.Context, keys []string, found []store.Found) error {
	err := n.Namespace.Look(ctx, keys, found)
	if err == nil {
		_, err = n.judge(ctx, found, false)
	}
	return err
}

// LookToCopy is Look for a local tier. It may lag as that does, and returns the tags of each copy.
func (n *Namespace) LookToCopy(ctx context.Context, keys []string, found []store.Found) ([][]*engine.Tag, error) {
	if err := n.Namespace.Look(ctx, keys, found); err != nil {
		return nil, err
	}
	verdicts, err := n.judge(ctx, found, true)
	tags := make([][]*engine.Tag, len(verdicts))
	for i := range verdicts {
		tags[i] = verdicts[i].tags
	}
	return tags, err
}

// Partitions implements [store.Namespace].
func (n *Namespace) Partitions(ctx context.Context) ([]store.Partition, error) {
	partitions, err := n.Namespace.Partitions(ctx)
	partitions = slices.Clone(partitions)
	for i, p := range partitions {
		partitions[i].Scan = func(ctx context.Context, visit func(string, []byte) bool) error { return n.scan(ctx, p, visit) }
	}
	return partitions, err
}

func (n *Namespace) scan(ctx context.Context, p store.Partition, visit func(string, []byte) bool) error {
	var keys []string
	var values [][]byte
	var failure error
	size := 0
	flush := func() (more bool) {
		failure = n.mustJudge(ctx, values)
		more = failure == nil
		for i := 0; i < len(keys) && more; i++ {
			more = values[i] == nil || visit(keys[i], values[i])
		}
		keys, values, size = keys[:0], values[:0], 0
		return more
	}
	err := p.Scan(ctx, func(key string, value []byte) bool {
		keys, values, size = append(keys, key), append(values, value), size+len(value)
		return len(keys) < scanBatch && size < store.MaxValueSize || flush()
	})
	if len(keys) > 0 {
		flush()
	}
	return errors.Join(err, failure)
}

// Edit is Update on unsealed cells. It seals what edit writes, of which write describes
// each. It starts over if an entry that was read is invalidated meanwhile.
func (n *Namespace) Edit(ctx context.Context, keys []string, edit func([]store.Cell) error, write func(cell int) Write) error {
	return n.Update(ctx, keys, func(cells []store.Cell) error { return n.edit(ctx, cells, edit, write) })
}

func (n *Namespace) edit(ctx context.Context, cells []store.Cell, edit func([]store.Cell) error, write func(cell int) Write) error {
	stored := slices.Clone(cells)
	read := func() (values [][]byte, err error) {
		for i := range stored {
			values = append(values, stored[i].Value)
		}
		return values, n.mustJudge(ctx, values)
	}
	for {
		since := n.space.Mark(ctx)
		before, err := read()
		if err != nil {
			return err
		}
		for i := range cells {
			cells[i] = store.Cell{Value: slices.Clone(before[i]), TTL: stored[i].TTL} // a codec may change it
		}
		if err := edit(cells); err != nil || !slices.ContainsFunc(cells, func(c store.Cell) bool { return c.Write }) {
			return err
		}
		if err := n.sealCells(ctx, since, cells, write); err != nil {
			return err
		}
		after, err := read()
		if err != nil || slices.EqualFunc(before, after, func(a, b []byte) bool { return (a == nil) == (b == nil) }) {
			return err
		}
	}
}

func (n *Namespace) sealCells(ctx context.Context, since *Mark, cells []store.Cell, write func(cell int) Write) (err error) {
	writes := make([]Write, len(cells))
	for i, c := range cells {
		if c.Write && c.TTL > 0 {
			writes[i] = write(i)
		}
	}
	n.space.bindShared(ctx, since, writes, writePatience)
	for i := range cells {
		switch c := &cells[i]; {
		case !c.Write || c.TTL <= 0:
		case errors.Is(writes[i].Err, ErrOvertaken):
			*c = store.Cell{Write: true}
		default:
			if c.Value, err = writes[i].Seal(c.Value); err != nil {
				return err
			}
		}
	}
	return nil
}
