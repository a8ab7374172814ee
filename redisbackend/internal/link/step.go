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
// has written once write on, so one call for all would overfill it.
func (l *Link) sendSteps(steps []Step) []Outcome {
	b, outcomes := l.newBatch(), make([]Outcome, len(steps))
	defer b.release()
	replies := b.Exchange(len(steps), func(i int) rueidis.Completed { return l.config.Encoder.Step(b, &steps[i], true) })
	var refused []int
	for i := range steps {
		if wire.NeedsScript(replies[i].Error()) {
			refused = append(refused, i)
		} else {
			outcomes[i] = l.outcomeOf(&replies[i])
		}
	}
	if len(refused) > 0 {
		replies = b.Exchange(len(refused), func(n int) rueidis.Completed { return l.config.Encoder.Step(b, &steps[refused[n]], false) })
		for n, i := range refused {
			outcomes[i] = l.outcomeOf(&replies[n])
		}
	}
	return outcomes
}

func (l *Link) outcomeOf(reply *rueidis.RedisResult) Outcome {
	if wire.IsFull(l.Failure(reply)) {
		return NoRoom
	}
	switch done, err := reply.AsBool(); {
	case done:
		return Done
	case err == nil:
		return Declined
	}
	return Unknown
}
