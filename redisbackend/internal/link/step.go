package link

import (
	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/merge"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
	"github.com/shardcache/shardcache/store"
)

// A Verb is what a step does to the claim on a key. The claim scripts know these words.
type Verb string

// The verbs, as in [store.Coordinator].
const (
	Claim   Verb = "claim"
	Renew   Verb = "renew"
	Release Verb = "release"
	Fill    Verb = "fill"
)

// A Step is one verb on one key.
type Step struct {
	Change              // of a fill; the others have only its key
	Verb                Verb
	Token               store.Token
	Stamp, Epoch, Floor uint64 // for a format that stamps its entries
	Shape               uint64
	Seen                uint64 // of a claim
}

// An Outcome is what came of a step.
type Outcome uint8

// The outcomes. A step is Unknown if it was not sent, or not answered. Only then
// may the client still be writing its value.
const (
	Unknown Outcome = iota
	Declined
	Done
	NoRoom
)

// A StepTicket stands for one step in a link's Steps.
type StepTicket = merge.Ticket[Step, Outcome]

// sendSteps runs the script once for each key: a full server lets a script that
// has written once write on, so one call for all would overfill it. The first
// call carries the text, which leaves nothing to do when a server forgets it. Only
// with a standalone server are the other calls sure to follow it there.
func (l *Link) sendSteps(steps []Step) []Outcome {
	b, outcomes := l.newBatch(), make([]Outcome, len(steps))
	defer b.release()
	replies := b.Exchange(len(steps), func(i int) rueidis.Completed {
		return l.config.Encoder.Step(b, &steps[i], i > 0 && l.Kind == wire.Standalone)
	})
	for i := range steps {
		if err := l.Failure(&replies[i]); wire.IsFull(err) {
			outcomes[i] = NoRoom
		} else if done, err := replies[i].AsBool(); done {
			outcomes[i] = Done
		} else if err == nil {
			outcomes[i] = Declined
		}
	}
	return outcomes
}
