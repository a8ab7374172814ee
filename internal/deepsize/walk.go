package deepsize

import (
	"fmt"
	"reflect"
	"slices"
	"unsafe"
)

const (
	// minSharedBuffer is the size from which it pays to check that a buffer is counted once.
	minSharedBuffer = 128
	// fewBlocks is how many blocks are found sooner in a list than in a map.
	fewBlocks = 32
	// keptBlocks bounds the memory that a walk keeps for the next one.
	keptBlocks = 1024
)

// A block is count values in a row. Two blocks can start at one address, as a struct
// and its first field do.
type block struct {
	start unsafe.Pointer
	plan  *plan
	count int
}

// A walk measures one value. It has its own stack, so a long list needs no deep recursion.
type walk struct {
	bytes   int64
	parts   int
	err     error
	pending []block // counted, but not yet looked into
	// The blocks that were reached are the first few in seen, and the rest in seenMore.
	seen     []block
	seenMore map[block]struct{}
}

// measure leaves the walk ready for another value, and with no pointer into this one.
func (w *walk) measure(root unsafe.Pointer, p *plan) (int64, error) {
	w.visit(root, p)
	for len(w.pending) > 0 && w.err == nil {
		last := len(w.pending) - 1
		b := w.pending[last]
		w.pending[last], w.pending = block{}, w.pending[:last]
		w.visitAll(b)
	}
	bytes, err := w.bytes, w.err
	if err != nil || len(w.seenMore) > keptBlocks || cap(w.pending) > keptBlocks {
		*w = walk{}
		return bytes, err
	}
	clear(w.seen)
	clear(w.seenMore)
	w.bytes, w.parts, w.seen = 0, 0, w.seen[:0]
	return bytes, nil
}

// spend reports whether the walk may look at this many more parts.
func (w *walk) spend(parts int) bool {
	if w.err == nil && parts > MaxParts-w.parts {
		w.err = ErrTooManyParts
	}
	w.parts += parts
	return w.err == nil
}

// isNew reports whether this is the first time that the walk reaches a block.
func (w *walk) isNew(b block) bool {
	if b.start == nil || slices.Contains(w.seen, b) {
		return false
	}
	if len(w.seen) < fewBlocks {
		w.seen = append(w.seen, b)
		return true
	}
	if w.seenMore == nil {
		w.seenMore = map[block]struct{}{}
	}
	before := len(w.seenMore)
	w.seenMore[b] = struct{}{}
	return len(w.seenMore) > before
}

// reach counts an allocation of this many bytes, which holds the block.
func (w *walk) reach(b block, bytes uintptr) {
	if !w.isNew(b) {
		return
	}
	w.bytes += Allocation(bytes, !b.plan.isLeaf())
	if b.plan.isLeaf() {
		w.spend(1)
	} else if w.spend(b.count) {
		w.pending = append(w.pending, b)
	}
}

func (w *walk) visitAll(b block) {
	for i := 0; i < b.count && w.err == nil; i++ {
		w.visit(unsafe.Add(b.start, uintptr(i)*b.plan.size), b.plan)
	}
}

// visit counts what the value at base points to. It keeps no pointer to the value itself.
func (w *walk) visit(base unsafe.Pointer, p *plan) {
	for i := range p.fields {
		f := &p.fields[i]
		switch at := unsafe.Add(base, f.offset); {
		case f.isBuffer():
			if start, bytes := f.buffer(base); bytes < minSharedBuffer || w.isNew(block{start: start, count: int(bytes)}) {
				w.bytes += Allocation(bytes, false)
			}
		case f.kind == reflect.Slice:
			start, bytes := f.buffer(base)
			w.reach(block{start, f.elem, len(*(*[]struct{})(at))}, bytes)
		case f.kind == reflect.Pointer:
			w.reach(block{*(*unsafe.Pointer)(at), f.elem, 1}, f.elem.size)
		case f.kind == reflect.Array && w.spend(f.typ.Len()):
			w.visitAll(block{at, f.elem, f.typ.Len()})
		case f.kind == reflect.Map:
			w.visitMap(at, f)
		case f.kind == reflect.Interface:
			w.visitInterface(at, f)
		}
	}
}

func (w *walk) visitInterface(at unsafe.Pointer, f *field) {
	held := reflect.NewAt(f.typ, at).Elem().Elem()
	if !held.IsValid() || w.err != nil {
		return
	}
	switch p, err := planFor(held.Type(), ""); {
	case err != nil:
		w.err = fmt.Errorf("in an interface, %w", err)
	case p.direct:
		w.visit(unsafe.Pointer(dataWord(at)), p)
	default:
		w.reach(block{*dataWord(at), p, 1}, p.size)
	}
}

// visitMap copies the entries out, as they have no address, and leaves the copies for later.
func (w *walk) visitMap(at unsafe.Pointer, f *field) {
	if !w.isNew(block{start: *(*unsafe.Pointer)(at)}) || !w.spend(1) {
		return
	}
	m := reflect.NewAt(f.typ, at).Elem()
	n := m.Len()
	w.bytes += mapBytes(f, n)
	if n == 0 || f.key.isLeaf() && f.elem.isLeaf() || !w.spend(n) {
		return
	}
	keys, values := w.pendingCopies(f.typ.Key(), f.key, n), w.pendingCopies(f.typ.Elem(), f.elem, n)
	for i, entries := 0, m.MapRange(); i < n && entries.Next(); i++ {
		if keys.IsValid() {
			keys.Index(i).SetIterKey(entries)
		}
		if values.IsValid() {
			values.Index(i).SetIterValue(entries)
		}
	}
}

// pendingCopies returns a slice that the walk will look into, or none if that would find nothing.
func (w *walk) pendingCopies(t reflect.Type, p *plan, n int) reflect.Value {
	if p.isLeaf() {
		return reflect.Value{}
	}
	copies := reflect.MakeSlice(reflect.SliceOf(t), n, n)
	w.pending = append(w.pending, block{copies.UnsafePointer(), p, n})
	return copies
}
