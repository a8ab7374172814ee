package failover

import "time"

// A witness is what a client knows of the writes that its latest primary acknowledged.
// The zero witness knows nothing.
type witness struct {
	history
	// A successor that lacks offset may lack an acknowledged write.
	offset int64
	// vouches says that the converse holds too: the roster was in force.
	vouches bool
	since   time.Duration // of the record's phase

	ackedAt time.Duration // when the replicas were last seen to have offset
	leaseAt time.Duration // the start of the latest lease
	seenAt  time.Duration // the start of the latest beat
}

// A pause spans the times, since the witness's latest beat, at which the client did not run.
type pause struct{ from, to time.Duration }

// Tick tells the machine that the client is running. Call it every few tens of milliseconds.
func (m *Machine) Tick(now time.Duration) {
	if now-m.tickedAt > pauseLimit {
		if m.pause.to <= m.witness.seenAt {
			m.pause.from = m.tickedAt
		}
		m.pause.to = now
	}
	m.tickedAt = max(m.tickedAt, now)
}

// remember updates the witness from a beat that found the server's own record.
func (m *Machine) remember(r *Reading, replicated bool) {
	w, rec := &m.witness, m.record
	if !r.continues(w.history) {
		*w = witness{leaseAt: min(r.Began, r.NamedAt)}
	}
	w.vouches = w.vouches && w.since == rec.since
	w.history, w.since, w.seenAt = r.history(), rec.since, r.Began
	switch {
	case replicated:
		// Until the roster has settled, other clients acknowledge writes on older leases.
		w.offset, w.ackedAt, w.vouches = r.lowestOffset(), r.Began, m.settled(r, settleFilled)
	case rec.phase != phaseFilled:
		w.offset = r.Offset
	}
}

// lacksWrites reports whether the server may be without a write that the witness's
// primary acknowledged.
func (m *Machine) lacksWrites(r *Reading) bool {
	w := &m.witness
	if w.server == 0 || r.continues(w.history) {
		return false
	}
	return r.PreviousID == "" || r.PreviousID != w.replID || r.PreviousEnd <= w.offset && m.obeys(checkOffset)
}

// vouches reports whether a server that lacks no write of the witness's has all that
// were acknowledged since, too.
func (m *Machine) vouches(r *Reading) bool {
	w := &m.witness
	// A client that slept may have missed the emptying of the roster.
	slept := m.pause.to > w.seenAt && m.pause.from < w.seenAt+settleTime
	// A restart from a file gives the same replids as a promotion.
	restarted := r.StartedBy > w.ackedAt
	return w.history == m.record.history && (w.vouches || !m.obeys(checkRoster)) &&
		(!slept || !m.obeys(checkPause)) && (!restarted || !m.obeys(checkUptime))
}

// objects reports whether the server's own record keeps values that the witness knows
// to be in doubt. A generation that began after the witness's last lease has none.
func (m *Machine) objects(r *Reading) bool {
	bornAt := r.Began - (r.Clock - m.record.born)
	return m.lacksWrites(r) && bornAt <= m.witness.leaseAt && m.obeys(object)
}
