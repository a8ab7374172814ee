package failover

import (
	"errors"
	"math"
	"slices"
	"time"
)

// A Lease is what a client may do at one server. The zero Lease allows nothing.
type Lease struct {
	Server uint64
	// Term changes whenever writes that the server applied may have been lost.
	Term uint64
	// A read may start before ReadUntil.
	ReadUntil time.Duration
	// A write that was sent in this term, and answered before AckBefore, may be acknowledged.
	AckBefore   time.Duration
	Generations Generations
}

// Status is the protocol as one client sees it.
type Status struct {
	// Warm says that this client could vouch for a replica, if one were promoted now.
	Warm bool
	// Replicas counts those that are online.
	Replicas int
	// WarmFailovers and ColdFailovers count the new primaries that have kept the values, or not.
	WarmFailovers, ColdFailovers uint64
	// Fault is why the latest beat renewed no lease.
	Fault error
}

// Why a beat renews no lease.
var (
	ErrSettling = errors.New("it has only just taken over")
	ErrUnnamed  = errors.New("it may have been replaced, as its address, its Sentinels or its Cluster have not lately confirmed it")
)

// A Machine is one client's state for one primary and its successors. It is not safe
// for concurrent use.
type Machine struct {
	trusting bool
	random   func() uint64
	off      rule

	lease  Lease
	status Status

	witness  witness
	pause    pause
	tickedAt time.Duration

	// The server of the latest beat.
	at        history
	arrivedAt time.Duration // since when it has had no record of its own, or zero

	// When the server last listed as many replicas as it has had of late.
	full struct {
		replicas int
		at       time.Duration
	}

	// The record of the latest beat; nil if it was missing or damaged.
	record      *record
	text        string
	slots       Slots
	textSeenAt  time.Duration
	phaseSeenAt time.Duration

	// The server's own record as it was last seen, to restore it from.
	kept struct {
		*record
		home  int
		clock time.Duration // the server's
	}

	streak      streak
	served      Generations // on the primary before this one, until it is known what became of them
	wantsName   bool
	wantsSurvey time.Duration
}

// A streak is a run of beats that all of the replicas answered, or that they did not.
type streak struct {
	acked       bool
	beats       int
	first, last time.Duration
}

// New returns a machine that draws generations from random. A trusting one waits for no
// replica, and keeps the values through every failover.
func New(now time.Duration, trusting bool, random func() uint64) *Machine {
	return &Machine{trusting: trusting, random: random, tickedAt: now}
}

// Lease returns what the beats so far allow.
func (m *Machine) Lease() Lease { return m.lease }

// Status returns the state as of the latest beat.
func (m *Machine) Status() Status { return m.status }

// Replicas returns the number that the next beat must wait for.
func (m *Machine) Replicas() int {
	if m.trusting {
		return 0
	}
	return m.status.Replicas
}

// WantsName reports whether the lease depends on a recent [Reading.NamedAt].
func (m *Machine) WantsName() bool { return m.wantsName }

// WantsSurvey returns the time from which the next [Survey] should be.
func (m *Machine) WantsSurvey() time.Duration { return m.wantsSurvey }

// Step takes in the answer to a beat. Unless it returns nil, another should follow at once.
func (m *Machine) Step(r *Reading) *Write {
	m.Tick(r.Ended)
	if !r.continues(m.at) {
		m.arrive()
	}
	if listed := len(r.Replicas); listed >= m.full.replicas || r.Began-m.full.at >= unrestTime {
		m.full.replicas, m.full.at = listed, r.Ended
	}
	m.at, m.lease.Server, m.wantsName = r.history(), r.Server, false
	m.status.Replicas, m.status.Warm = len(r.Replicas), false
	if m.status.Fault = m.decode(r); m.status.Fault != nil {
		return nil
	}
	next := m.judge(r)
	if next == nil {
		return nil
	}
	w := &Write{Replaces: Head(r.Record), Deadline: r.Clock + witnessWait}
	if next == m.kept.record {
		w.Deadline = m.kept.clock + LeaseTime
	}
	stamped := *next
	stamped.history, stamped.written = r.history(), onWriting
	w.Record = stamped.encode()
	return w
}

// arrive forgets all that was true only of the server before.
func (m *Machine) arrive() {
	if m.lease.Generations != nil {
		m.served = m.lease.Generations
	}
	if m.obeys(endTerm) {
		m.lease.Term++
	}
	m.lease = Lease{Term: m.lease.Term}
	m.kept.record, m.arrivedAt, m.streak, m.full.replicas = nil, 0, streak{}, 0
}

func (m *Machine) decode(r *Reading) error {
	if r.Record == m.text {
		return nil
	}
	rec, err := decodeRecord(r.Record)
	if errors.Is(err, ErrLaterVersion) {
		return err
	}
	if rec != nil {
		if m.slots = rec.generations.slots(); m.record == nil || m.record.since != rec.since {
			m.phaseSeenAt, m.streak = r.Ended, streak{}
		}
	}
	m.record, m.text, m.textSeenAt = rec, r.Record, r.Ended
	return nil
}

// judge returns the record that should replace the one that was read, if any should.
func (m *Machine) judge(r *Reading) *record {
	rec, kept := m.record, &m.kept
	own := rec != nil && r.continues(rec.history)
	// The record was evicted or flushed, or has a new home, where an old one may lie.
	// It cannot have changed to any effect within a lease.
	if kept.record != nil && r.Clock < kept.clock+LeaseTime && (!own || r.Home != kept.home && rec.written < kept.written) {
		return kept.record
	}
	if !own {
		return m.takeOver(r)
	}
	if !m.trusting && m.objects(r) {
		m.status.Fault = ErrSettling
		return m.coldRecord(r)
	}
	kept.record, kept.home, kept.clock, m.arrivedAt = rec, r.Home, r.Clock, 0
	next := m.renew(r)
	switch {
	case next != nil:
		return next
	case rec.replID != r.ReplID:
		renamed := *rec
		return &renamed
	}
	return m.followSlots(r)
}

// takeOver returns a record for a server that has none of its own, once it is time.
func (m *Machine) takeOver(r *Reading) *record {
	rec := m.record
	if m.arrivedAt == 0 {
		m.arrivedAt = r.Ended
	}
	m.status.Fault = ErrSettling
	// Other clients may yet restore the record of a server that this one has used.
	familiar := m.kept.record != nil
	patient := r.Began-m.arrivedAt < witnessWait
	switch {
	case familiar && patient:
		return nil
	case rec == nil && (m.trusting || familiar || r.PreviousID == "" && m.witness.server == 0):
		return m.firstRecord(r)
	case m.trusting:
		return m.warmRecord(r)
	}
	// Settling outlasts the old primary's leases only if it is no longer named.
	if m.wantsName = true; !r.named() && m.obeys(requireNaming) {
		m.status.Fault = ErrUnnamed
		return nil
	}
	switch {
	case rec == nil || rec.phase != phaseFilled && m.obeys(checkRoster) || m.lacksWrites(r):
	case m.vouches(r):
		return m.warmRecord(r)
	case patient:
		return nil
	}
	return m.coldRecord(r)
}

func (m *Machine) warmRecord(r *Reading) *record {
	return &record{phase: phaseTaken, since: onWriting, strikes: 1, generations: m.record.generations.over(r.Survey.AtRest, m.fresh())}
}

func (m *Machine) firstRecord(r *Reading) *record {
	return &record{phase: phaseNew, since: onWriting, born: onWriting, generations: Generations{}.over(r.Survey.AtRest, m.fresh())}
}

func (m *Machine) coldRecord(r *Reading) *record {
	rec := m.firstRecord(r)
	rec.phase, rec.strikes = phaseTaken, 1
	return rec
}

func (m *Machine) fresh() uint64 { return m.random() | 1 }

// renew extends the lease as far as a beat allows, and returns a record with another
// roster if that is due.
func (m *Machine) renew(r *Reading) *record {
	rec := m.record
	m.lease.Generations = rec.generations
	if m.trusting {
		m.lease.ReadUntil, m.lease.AckBefore = math.MaxInt64, math.MaxInt64
		m.countFailover()
		return nil
	}
	filled := rec.phase == phaseFilled
	// WAIT counts any replicas, so it speaks for the roster only if there are no others.
	replicated := filled && r.allAcked() && (r.listsExactly(rec.roster) || !m.obeys(matchRoster))
	m.remember(r, replicated)
	m.status.Warm = replicated && m.witness.vouches

	from := r.Began
	if m.wantsName = m.mayBeReplaced(r, replicated); m.wantsName && m.obeys(requireNaming) {
		from = min(from, r.NamedAt)
	}
	switch {
	case rec.phase == phaseTaken && !m.settled(r, settleTakeover):
		m.status.Fault = ErrSettling
		return nil
	case from+LeaseTime <= r.Began:
		m.status.Fault = ErrUnnamed
	}
	m.countFailover()
	m.witness.leaseAt = max(m.witness.leaseAt, from)
	m.lease.ReadUntil = max(m.lease.ReadUntil, from+LeaseTime)
	switch {
	case filled && m.obeys(waitForReplicas):
		if replicated {
			m.lease.AckBefore = max(m.lease.AckBefore, r.Began)
		}
	case rec.phase != phaseEmptied || m.settled(r, settleEmptied):
		m.lease.AckBefore = max(m.lease.AckBefore, from+LeaseTime)
	}
	return m.followReplicas(r, replicated)
}

// mayBeReplaced reports whether some replica may have been promoted. One that answers has
// not. A strike speaks of those that left before this client came.
func (m *Machine) mayBeReplaced(r *Reading, replicated bool) bool {
	switch rec := m.record; {
	case len(r.Replicas) < m.full.replicas:
		return true
	case rec.phase == phaseFilled:
		return !replicated || rec.strikes > 0 && m.age(r) < probationTime
	default:
		return rec.strikes > 0 && m.age(r) < unrestTime
	}
}

func (m *Machine) countFailover() {
	switch {
	case m.served == nil:
	case m.served.sharesAny(m.record.generations):
		m.status.WarmFailovers++
	default:
		m.status.ColdFailovers++
	}
	m.served = nil
}

// followReplicas returns a record with another roster, if that is due. It counts only
// beats that the server answered, so a client's own bad link changes nothing.
func (m *Machine) followReplicas(r *Reading, replicated bool) *record {
	rec, s := m.record, &m.streak
	filled := rec.phase == phaseFilled
	acked := replicated || !filled && r.allAcked()
	if s.beats == 0 || s.acked != acked || r.Began-s.last > LeaseTime {
		*s = streak{acked: acked, first: r.Ended}
	}
	s.beats, s.last = s.beats+1, r.Ended
	length, barredFor := r.Began-s.first, rec.barredFor(r.Clock)

	var next *record
	switch {
	case replicated:
	case filled && r.allAcked() && r.listsAllOf(rec.roster):
		grown := *rec
		next, grown.roster = &grown, r.replicaIDs()
	case filled && s.beats >= dropBeats && length >= dropAfter && (r.named() || !m.obeys(requireNaming)):
		if next = rec.entering(phaseEmptied); m.age(r) >= unrestTime {
			next.strikes = 0
		}
		next.strikes = min(next.strikes+1, maxStrikes)
	case !filled && r.CannotWait && len(r.Replicas) > 0 && barredFor < barTime/2:
		barring := *rec
		next, barring.barred = &barring, r.Clock+barTime
	case acked && length >= joinAfter<<(2*rec.strikes) && barredFor == 0:
		next = rec.entering(phaseFilled)
		next.roster = r.replicaIDs()
	}
	return next
}

// followSlots returns a record for the slots that are at rest, if they have changed. A
// survey from before the record was written could undo another client's better one.
func (m *Machine) followSlots(r *Reading) *record {
	if slices.Equal(m.slots, r.Survey.AtRest) {
		return nil
	}
	if r.Survey.AsOf < m.textSeenAt {
		m.wantsSurvey = m.textSeenAt
		return nil
	}
	next := *m.record
	next.generations = next.generations.over(r.Survey.AtRest, m.fresh())
	return &next
}

// age returns how long the record's phase has lasted at least. The client's own clock
// stands in for a server's that was set back.
func (m *Machine) age(r *Reading) time.Duration {
	return max(r.Clock-m.record.since, r.Began-m.phaseSeenAt)
}

func (m *Machine) settled(r *Reading, by rule) bool { return m.age(r) >= settleTime || !m.obeys(by) }

func (m *Machine) obeys(r rule) bool { return m.off&r == 0 }
