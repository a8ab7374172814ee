package failover

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The stored record, version 1, is one line of fields with spaces between them:
//
//	v1                the version
//	written=TIME      of this very text, which it tells from all others
//	server=HEX        the process that it is about
//	replid=TEXT       that server's master_replid
//	born=TIME         of the generation, if it began on this server, or else 0
//	phase=WORD        new, taken, emptied or filled
//	since=TIME        when the phase began
//	strikes=NUMBER    the takeovers and emptyings since a roster last held
//	barred=TIME       until when it gets no roster, as a client cannot wait for one, or 0
//	roster=HEX,...    a hash of each replica's address, in order
//	slots=A-B:HEX,... the generation of each span of slots
//
// A TIME is microseconds on the server's clock, in decimal.
const (
	version      = 1
	recordFormat = "v%d written=%s server=%x replid=%s born=%s phase=%s since=%s strikes=%d barred=%s roster=%s slots=%s"

	// HeadSize is enough of a record to hold the time of its writing.
	HeadSize = 32
	// Now stands, in the text of a [Write], for the time at which the server stores it.
	Now = "@"

	// onWriting is the time that is encoded as Now.
	onWriting time.Duration = -1
)

// A phase is the latest thing that happened to a record.
type phase string

const (
	phaseNew     phase = "new"     // it is the first on a server that replaced none
	phaseTaken   phase = "taken"   // a client has taken the server over, or objected
	phaseEmptied phase = "emptied" // the roster has been given up
	phaseFilled  phase = "filled"  // there is a roster, as in no other phase
)

// A history is the data of one server process while it only moves forward.
type history struct {
	server uint64
	replID string
}

// A record is never changed once it has been decoded. Its times are the server's.
type record struct {
	history
	written, born, since time.Duration
	barred               time.Duration
	phase                phase
	strikes              int
	roster               []uint64
	generations          Generations
}

var (
	errDamaged = errors.New("the failover record is damaged")
	// ErrLaterVersion reports a record that must be left alone.
	ErrLaterVersion = errors.New("its failover record was written by a later release of shardcache: upgrade, or use another Options.Fleet")
)

func (r *record) encode() string {
	roster := make([]string, len(r.roster))
	for i, replica := range r.roster {
		roster[i] = strconv.FormatUint(replica, 16)
	}
	slots := make([]string, len(r.generations))
	for i, g := range r.generations {
		slots[i] = fmt.Sprintf("%d-%d:%x", g.First, g.Last, g.generation)
	}
	return fmt.Sprintf(recordFormat, version, encodeTime(r.written), r.server, r.replID, encodeTime(r.born),
		r.phase, encodeTime(r.since), r.strikes, encodeTime(r.barred), strings.Join(roster, ","), strings.Join(slots, ","))
}

func encodeTime(t time.Duration) string {
	if t == onWriting {
		return Now
	}
	return strconv.FormatInt(t.Microseconds(), 10)
}

func decodeRecord(text string) (*record, error) {
	head, rest, _ := strings.Cut(text, " ")
	if v, err := strconv.Atoi(strings.TrimPrefix(head, "v")); err == nil && v > version && head[0] == 'v' {
		return nil, ErrLaterVersion
	}
	fields := map[string]string{}
	for field := range strings.SplitSeq(rest, " ") {
		name, value, _ := strings.Cut(field, "=")
		fields[name] = value
	}
	// A number that does not parse reads as another, which the comparison below finds.
	number := func(text string, base, bits int) uint64 { n, _ := strconv.ParseUint(text, base, bits); return n }
	moment := func(name string) time.Duration { return time.Duration(number(fields[name], 10, 53)) * time.Microsecond }
	list := func(name string) []string {
		return strings.FieldsFunc(fields[name], func(c rune) bool { return c == ',' })
	}

	r := &record{
		history: history{number(fields["server"], 16, 64), fields["replid"]},
		written: moment("written"), born: moment("born"), since: moment("since"), barred: moment("barred"),
		phase: phase(fields["phase"]), strikes: int(number(fields["strikes"], 10, 8)),
	}
	for _, replica := range list("roster") {
		r.roster = append(r.roster, number(replica, 16, 64))
	}
	for _, entry := range list("slots") {
		span, generation, _ := strings.Cut(entry, ":")
		first, last, _ := strings.Cut(span, "-")
		r.generations = append(r.generations, grant{Span{int(number(first, 10, 14)), int(number(last, 10, 14))}, number(generation, 16, 64)})
	}
	if !r.valid() || r.encode() != text {
		return nil, errDamaged
	}
	return r, nil
}

func (r *record) valid() bool {
	next := 0
	for _, g := range r.generations {
		if g.First < next || g.Last < g.First || g.generation == 0 {
			return false
		}
		next = g.Last + 1
	}
	switch r.phase {
	case phaseNew, phaseTaken, phaseEmptied, phaseFilled:
		return r.strikes <= maxStrikes && (r.phase == phaseFilled) == (len(r.roster) > 0)
	}
	return false
}

// entering returns a copy of the record that starts a phase with an empty roster.
func (r *record) entering(p phase) *record {
	next := *r
	next.phase, next.since, next.roster = p, onWriting, nil
	return &next
}

// barredFor returns how long the record must yet go without a roster. A bar from beyond
// barTime is void, as the server's clock has been set back.
func (r *record) barredFor(clock time.Duration) time.Duration {
	if left := r.barred - clock; 0 < left && left <= barTime {
		return left
	}
	return 0
}
