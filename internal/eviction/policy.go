// Package eviction decides which entry of a shard leaves when room is needed.
//
// New keys wait in a short probation queue, and leave at its end unless they were
// used again. All other entries are in no list: when one of them must go, the
// policy samples the table and takes the one with the highest score, which is
// its age times its weight over its uses. Ghosts of evicted keys let those that come back
// soon skip probation, and tune how far the policy favours recent keys over
// frequent ones. docs/design/eviction.md gives the reasons.
package eviction

// BytesPerEntry is the memory of the ghosts and the queue, rounded up.
const BytesPerEntry = int64(ghostsPerEntry*ghostBits/8 + queuedPerEntry*8 + 0.5)

const (
	ghostsPerEntry = 1.75
	queuedPerEntry = 0.25
	// minPlanned spares a small shard from reallocating as its length varies.
	minPlanned = 64
	// shrinkDelay outlasts the dips in length that heavy entries cause.
	shrinkDelay = 16 * ticksPerTurn

	// queueSlack lets Victim, which judges what it pops, absorb a shrinking window.
	queueSlack = 2
	// weightedSlack adds a share of the entries to that. A heavy victim leaves room for
	// many new keys, and none of them should pass probation for that alone.
	weightedSlack = 1.0 / 64
	// maxPops bounds one call's work when the queue is far longer than the window.
	maxPops = 16

	// sampledGroups bounds the search for a victim, which mostly ends at the first or second.
	sampledGroups = 8
	// An entry so light that it would outlast lightTurns without a use needs no probation.
	lightTurns = 4
	// An entry that has stayed for provenAge windows leaves as a proven one, used or not.
	provenAge = 4

	// Every patrolPeriod evictions, the policy samples the table even if probation
	// has a victim, and evicts what has gone unused for staleAge. Otherwise a loop
	// too long for the ghosts could never displace entries that are no longer used.
	patrolPeriod = 32
	staleAge     = 8 * ticksPerTurn
	// idleAge is when an entry may be given up to another shard. It is well over
	// the time for which Touch ignores hits.
	idleAge = 3 * ticksPerTurn
)

// Policy chooses the victims of one shard. The shard's lock guards it.
//
// It is not told of deletes and expiry, so a hash in probation may name an entry
// that has gone, or has gone and come back.
type Policy struct {
	// progress gains ticksPerTurn with each new key, and is a tick when it reaches Len.
	progress    uint32
	untilPatrol int8
	weighted    bool
	// oversizedTicks is for how long the shard has been well short of planned.
	oversizedTicks uint16
	// window is how many new keys should be on probation. Beyond the size of the
	// queue, it stands for a leaning towards LRU: see recency.
	window    float64
	probation queue
	ghosts    ghosts

	// planned is the length that the queue and the ghosts were sized for. It is
	// zero, and they are empty, until the shard has to evict.
	planned uint32

	entries Entries
	clock   *Clock
	sampler *sampler // nil until first needed
}

// Init binds the policy to a shard, and frees and forgets all that it had.
func (p *Policy) Init(entries Entries, clock *Clock) { *p = Policy{entries: entries, clock: clock} }

// Admit returns the mark for a new key that is about to be inserted.
func (p *Policy) Admit(hash uint64, weight int64) Mark {
	n := p.advance()
	now := p.clock.tick.Load()
	if p.planned == 0 {
		return newMark(now, 0)
	}
	if k, distance, found := p.ghosts.take(hash); found && p.readmit(hash, k, distance, float32(weight), n) {
		return newMark(now, 1+uint32(k))
	}
	if recency := p.recency(); recency > 0 && uint32(uint8(hash)) < recency {
		return newMark(now, 0)
	}
	longest := p.window + queueSlack
	if p.weighted {
		if p.sampler.outlasts(lightTurns, float32(weight)) {
			return newMark(now, 0)
		}
		longest += weightedSlack * float64(n)
	}
	if p.probation.reaches(longest) {
		p.probation.pop() // there was room without evicting it, so it stays
	}
	p.probation.push(hash)
	return newMark(now, 0)
}

// Victim returns the entry to evict now and its hash, and remembers it as
// evicted. There must be an entry other than spare, which may be NoRef.
func (p *Policy) Victim(spare Ref) (Ref, uint64) {
	if p.planned == 0 {
		p.allocate()
	}
	if p.untilPatrol--; p.untilPatrol < 0 {
		if c := p.worst(spare, 1); p.unusedFor(c, staleAge) {
			p.untilPatrol = 0 // there are probably more
			return p.evict(c)
		}
		p.untilPatrol = patrolPeriod
	}
	for pops := 0; pops < maxPops && p.probation.reaches(p.window); pops++ {
		hash := p.probation.pop()
		if ref, mark := p.entries.Find(hash); ref != NoRef && ref != spare && mark.uses() == 0 {
			p.ghosts.add(hash, unproven)
			return ref, hash
		}
	}
	for {
		if c := p.worst(spare, sampledGroups); c.Ref != NoRef {
			return p.evict(c)
		}
	}
}

func (p *Policy) evict(c Candidate) (Ref, uint64) {
	hash := p.entries.Hash(c.Ref)
	// An unused entry that had long passed probation would not have been saved by a longer
	// window. Its return must not ask for one, or a loop would end in LRU.
	k, windowTicks := proven, p.window/float64(p.planned)*ticksPerTurn
	if c.Mark.uses() == 0 && float64(c.Mark.age(p.clock.tick.Load())) <= provenAge*windowTicks {
		k = unproven
	}
	p.ghosts.add(hash, k)
	return c.Ref, hash
}

// Idle returns an entry that looks unused and its hash, or NoRef. Each call
// counts as a new key, so that entries age in a shard that has no traffic.
func (p *Policy) Idle() (Ref, uint64) {
	p.advance()
	if c := p.worst(NoRef, sampledGroups); p.unusedFor(c, idleAge) {
		return c.Ref, p.entries.Hash(c.Ref)
	}
	return NoRef, 0
}

func (p *Policy) unusedFor(c Candidate, ticks uint32) bool {
	return c.Ref != NoRef && c.Mark.age(p.clock.tick.Load()) >= ticks
}

// worst returns the entry that most deserves to leave in up to this many groups, or NoRef.
func (p *Policy) worst(spare Ref, groups int) Candidate {
	if p.sampler == nil {
		p.sampler = new(sampler)
	}
	return p.sampler.worst(p.entries, groups, p.judge(spare))
}

func (p *Policy) judge(spare Ref) judge {
	recency := p.recency() // squared, since uses stay worth knowing until recency alone rules
	return judge{now: p.clock.tick.Load(), leveling: recency * recency / fullRate, spare: spare}
}

// advance counts one new key, and returns the shard's length with that key.
func (p *Policy) advance() int {
	n := p.entries.Len() + 1
	if p.progress += ticksPerTurn; p.progress >= uint32(n) {
		p.tick(uint32(n))
	}
	return n
}

// tick moves the clock on, and frees memory that no longer suits the length n.
func (p *Policy) tick(n uint32) {
	ticks := min(p.progress/n, ticksPerTurn) // more than one only in a tiny shard
	p.progress %= n
	p.clock.tick.Add(ticks)
	p.ghosts.scale(n)

	if p.oversizedTicks += uint16(ticks); max(n, minPlanned) >= p.planned-p.planned/8 {
		p.oversizedTicks = 0
	}
	if p.oversizedTicks > shrinkDelay || n > p.planned+p.planned/2 {
		p.free()
	}
}

// Trim frees the policy's memory if most of the shard's entries have gone.
func (p *Policy) Trim() {
	if p.planned > 4*minPlanned && p.entries.Len() < int(p.planned/4) {
		p.free()
	}
}

func (p *Policy) free() { p.planned, p.window, p.probation, p.ghosts = 0, 0, queue{}, ghosts{} }

// allocate starts afresh. Copying the old queue and ghosts would stall a large
// shard, and the marks, which matter most, are in the table.
func (p *Policy) allocate() {
	n := max(p.entries.Len(), 1)
	planned := max(n, minPlanned)
	buckets, queued := int(float64(planned)*ghostsPerEntry/ghostsPerBucket), int(float64(planned)*queuedPerEntry)
	words := make([]uint64, buckets+queued)
	p.ghosts.buckets, p.probation.hashes = words[:buckets], words[buckets:]
	p.ghosts.scale(uint32(n))
	p.window = startWindow * float64(n)
	p.planned, p.weighted = uint32(planned), p.entries.Weighted()
	p.untilPatrol = 0 // the first patrol sets the bar
}
