package engine

// A Reservation is the right to store a key later. It lives under the shard's lock,
// so a write cancels it in the same step as it changes the key.
type Reservation struct {
	// Owner is nil if the key is free. The engine only compares it.
	Owner any
	// Index and Version are the owner's own.
	Index   int32
	Version uint32
}

// reservations are those of one shard's keys.
type reservations[K comparable] struct {
	byKey map[K]Reservation
	// grown is set once byKey has been large. A map never shrinks by itself.
	grown bool
	// pinned holds the keys that a transaction has read, until they are written. Their
	// slots are held, so that no write gets past the lock.
	pinned map[K]struct{}
}

func (r *reservations[K]) put(key K, reservation Reservation) {
	const small = 64
	if r.byKey == nil {
		r.byKey = map[K]Reservation{}
	}
	r.byKey[key] = reservation
	r.grown = r.grown || len(r.byKey) > small
}

// written is called for every write to a key under the shard's lock.
func (r *reservations[K]) written(key K) {
	if len(r.pinned) > 0 {
		delete(r.pinned, key)
	}
	r.remove(key)
}

func (r *reservations[K]) remove(key K) {
	if len(r.byKey) == 0 {
		return
	}
	if delete(r.byKey, key); r.grown && len(r.byKey) == 0 {
		r.byKey, r.grown = nil, false
	}
}

// cancel frees a key from owner, and reports whether owner still had it.
func (r *reservations[K]) cancel(key K, owner any) bool {
	if r.byKey[key].Owner != owner {
		return false
	}
	r.remove(key)
	return true
}

// Reserve shows decide the key's reservation, and replaces that if decide says so.
// decide runs under the shard's lock. With ifAbsent, an entry that Lookup would find
// is returned instead.
func (m *Map[K, V]) Reserve(key K, ifAbsent bool, decide func(held Reservation) (_ Reservation, replace bool)) (value V, meta *Meta, found bool) {
	s, hash := m.route(key)
	s.lock()
	if ifAbsent {
		value, meta, found = m.usable(s, key, hash)
	}
	if !found {
		if next, replace := decide(s.reserved.byKey[key]); replace {
			s.reserved.put(key, next)
		}
	}
	m.unlock(s)
	return value, meta, found
}

// Commit ends owner's reservation by storing the key, unless that was cancelled.
// Without replace, it leaves an entry that Lookup would find.
func (m *Map[K, V]) Commit(key K, owner any, replace bool, value *V, d Draft, removed *Removals[K, V]) {
	m.storeIf(key, value, d, removed, func(s *shard[K, V], hash uint64) bool {
		if !s.reserved.cancel(key, owner) {
			return false
		}
		// An overwrite takes no lock, and so cancels nothing. One that began just
		// before the old value expired can have landed since.
		_, _, overwritten := m.usable(s, key, hash)
		return replace || !overwritten
	})
}

// Cancel ends owner's reservation of a key, if it still has one.
func (m *Map[K, V]) Cancel(key K, owner any) {
	s, _ := m.route(key)
	s.lock()
	s.reserved.cancel(key, owner)
	m.unlock(s)
}
