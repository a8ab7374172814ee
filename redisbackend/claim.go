package redisbackend

import (
	"context"
	"crypto/sha1"
	_ "embed"
	"encoding/binary"
	"encoding/hex"
	"strconv"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/membership"
	"github.com/shardcache/shardcache/redisbackend/internal/merge"
	"github.com/shardcache/shardcache/store"
)

// Under Remap (for the other modes see bare.go), a claim lives inside its key's
// entry, under the entry's stamp. So the plain SET or DEL of any write destroys
// it, and so does whatever voids a value. All that follows a claim is conditional
// on it, and may thus land late or not at all.

//go:embed claim.lua
var claimScript string

var (
	claimScriptName = scriptName(claimScript)
	tokenMillis     = strconv.FormatInt(store.TokenLife.Milliseconds(), 10)
)

func scriptName(script string) string {
	sum := sha1.Sum([]byte(script))
	return hex.EncodeToString(sum[:])
}

// stepSlice is the number of keys that a call has under way at once. A step takes
// a server many times as long as a read, and has no more time.
const stepSlice = 512

// A verb is what claim.lua is asked to do.
type verb string

const (
	claim   verb = "claim"
	renew   verb = "renew"
	release verb = "release"
	fill    verb = "fill"
)

// A step is one verb on one key.
type step struct {
	change       // of a fill; the others have only its name
	verb         verb
	token        store.Token
	stamp        uint64 // with the shape
	epoch, floor uint64
	seen         uint64 // of a claim
}

// A verdict is the outcome of a step.
type verdict uint8

const (
	unknown verdict = iota // it was not sent, or not answered
	declined
	carriedOut
	noRoom
)

// A pendingStep is a step on its way.
type pendingStep struct {
	step
	node   int // negative if it cannot be sent
	ticket merge.Ticket[step, verdict]
}

// Claim implements [store.Coordinator].
func (ns *namespace) Claim(ctx context.Context, token store.Token, keys []string, found []store.Found) error {
	return ns.takeSteps(ctx, claim, token, len(keys),
		func(i int) string { return keys[i] },
		func(i int, st *step, _ membership.Route) { st.seen = found[i].Seen },
		func(i int, v verdict) {
			if v == carriedOut {
				found[i].Loading = token
			} else if v != declined {
				found[i].State = store.Unreachable
			}
		})
}

// Renew implements [store.Coordinator].
func (ns *namespace) Renew(ctx context.Context, token store.Token, keys []string) error {
	return ns.takeSteps(ctx, renew, token, len(keys), func(i int) string { return keys[i] }, nil, nil)
}

// Release implements [store.Coordinator].
func (ns *namespace) Release(ctx context.Context, token store.Token, keys []string) error {
	return ns.takeSteps(ctx, release, token, len(keys), func(i int) string { return keys[i] }, nil, nil)
}

// Fill implements [store.Coordinator].
func (ns *namespace) Fill(ctx context.Context, token store.Token, fills []store.Fill) error {
	return ns.takeSteps(ctx, fill, token, len(fills),
		func(i int) string { return fills[i].Key },
		func(i int, st *step, route membership.Route) {
			if f := &fills[i]; ns.lifeMillis(f.TTL) != 0 {
				st.value, st.millis = ns.seal(f.Value, f.NotFound, ns.lifeMillis(f.TTL), route.Stamp, st.epoch)
			}
		},
		func(i int, v verdict) {
			if v != declined {
				ns.backend.watchers.changed(name{ns.prefix, fills[i].Key})
			}
		})
}

// takeSteps applies a verb to n keys, with one attempt each. Complete, unless it
// is nil, adds to a step what only its verb has; report hears every outcome.
func (ns *namespace) takeSteps(ctx context.Context, v verb, token store.Token, n int,
	key func(i int) string, complete func(i int, st *step, route membership.Route), report func(i int, v verdict),
) error {
	b := ns.backend
	scratch := borrowScratch()
	defer scratch.release()
	slice := ns.slice(stepSlice)
	for start := 0; start < n; start += slice {
		s, now, err := b.stateForRead(ctx)
		steps := resize(&scratch.steps, min(n-start, slice))
		for i := range steps {
			p := &steps[i]
			if p.node = -1; err != nil {
				continue
			}
			k := key(start + i)
			if route := ns.route(s, now, k); route.Node >= 0 {
				p.node, p.step = route.Node, step{
					change: change{name: name{ns.prefix, k}}, verb: v, token: token,
					stamp: route.Stamp + ns.shape, epoch: s.Epoch,
				}
				if !ns.terms.Bare {
					p.floor = s.Floor(k, route.Stamp)
				}
				if complete != nil {
					complete(start+i, &p.step, route)
				}
			}
		}
		if err == nil {
			sendSteps(ctx, s, scratch, steps)
		}
		for i := range steps {
			var outcome verdict
			if p := &steps[i]; p.ticket.Valid() {
				if outcome, _ = p.ticket.Wait(ctx); outcome == noRoom { // any error leaves it unknown
					s.nodes[p.node].refusedWrites.Add(1)
				}
			}
			if report != nil {
				report(start+i, outcome)
			}
		}
	}
	return b.interruption(ctx)
}

func sendSteps(ctx context.Context, s *state, scratch *scratch, steps []pendingStep) {
	for node, group := range scratch.groupByNode(len(s.nodes), len(steps), func(i int) int { return steps[i].node }) {
		if l := s.linkTo(node); l != nil && len(group) > 0 {
			// After an error the remaining steps have no ticket.
			_ = l.steps.AddAll(ctx, len(group),
				func(i int) (step, int) { st := &steps[group[i]].step; return *st, st.size() },
				func(i int, t merge.Ticket[step, verdict]) { steps[group[i]].ticket = t })
		}
	}
}

// sendSteps runs the script once for each key: a full server lets a script that
// has written once write on, so one call for all would overfill it. The first
// call carries the text, which leaves nothing to do when a server forgets it.
func (l *link) sendSteps(steps []step) []verdict {
	r, verdicts := borrowRequest(), make([]verdict, len(steps))
	replies := r.exchange(l, len(steps), func(i int) rueidis.Completed {
		if l.mode.bare() {
			return l.bareStep(r, &steps[i], i == 0)
		}
		return l.step(r, &steps[i], i == 0)
	})
	for i, st := range steps {
		if err := l.failure(&replies[i]); isFull(err) {
			verdicts[i] = noRoom
		} else if done, err := replies[i].AsBool(); err != nil {
			continue // the client may still hold the value
		} else if verdicts[i] = declined; done {
			verdicts[i] = carriedOut
		}
		if st.value != nil {
			st.value.release()
		}
	}
	return verdicts
}

func (l *link) step(r *request, st *step, first bool) rueidis.Completed {
	command, script := "EVALSHA", claimScriptName
	if first {
		command, script = "EVAL", claimScript
	}
	var a, b string
	switch {
	case st.verb == claim:
		a, b = r.decimal(uint64(storedEpoch(st.epoch))), r.decimal(st.seen)
	case st.value != nil:
		a, b = rueidis.BinaryString(st.value.bytes), r.decimal(uint64(st.millis))
	}
	return l.command(command, script, "1", r.spell(st.name),
		string(st.verb), r.word(st.stamp), r.decimal(st.floor), r.word(uint64(st.token)), tokenMillis, a, b)
}

// decimal and word are like spell.
func (r *request) decimal(n uint64) string {
	start := len(r.text)
	r.text = strconv.AppendUint(r.text, n, 10)
	return rueidis.BinaryString(r.text[start:])
}

func (r *request) word(n uint64) string {
	r.text = binary.LittleEndian.AppendUint64(r.text, n)
	return rueidis.BinaryString(r.text[len(r.text)-8:])
}
