package ops

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/link"
	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
)

// Compare-and-set alone would let a process with a steady stream of Updates beat
// a slower one for ever. So an Update that has lost twice takes priority for its
// hash tag, under the format's PriorityKey, and the others wait before they start.
//
// That is only a courtesy. No guarantee rests on it, so its commands may fail, and
// it expires by itself.
const (
	lossesToClaim = 2
	// Priority lasts a few of its holder's attempts, and each attempt renews it.
	minPriority, maxPriority = 50 * time.Millisecond, time.Second
	priorityPoll             = time.Millisecond

	// takePriorityScript returns the token of another holder, or nothing.
	takePriorityScript = `
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return holder end
redis.pcall('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])`
	releasePriorityScript = `if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end`
)

var errOutranked = errors.New("another Update has priority")

// A priority is one Update's standing among its rivals.
type priority struct {
	key    string
	losses int
	life   time.Duration
	token  string
	link   *link.Link // where it last asked for priority, or nil
}

// question returns the command to send with a read. Its reply goes to outranked.
func (p *priority) question(l *link.Link) []string {
	if p.losses < lossesToClaim {
		return []string{"GET", p.key}
	}
	if p.link = l; p.token == "" {
		p.token = strconv.FormatUint(rand.Uint64(), 16)
	}
	return []string{"EVAL", takePriorityScript, "1", p.key, p.token, strconv.FormatInt(p.life.Milliseconds(), 10)}
}

func (p *priority) outranked(reply *rueidis.RedisResult) bool { return reply.Error() == nil }

func (p *priority) lost(took time.Duration) {
	p.losses++
	p.life = min(minPriority+3*took, maxPriority)
}

// wait is for an Update that was outranked. It then asks to be next.
func (p *priority) wait(ctx context.Context) {
	p.losses = max(p.losses+1, lossesToClaim)
	const slowestPoll = 10
	runloop.Sleep(ctx, priorityPoll/2+rand.N(time.Duration(min(1+p.losses/8, slowestPoll))*priorityPoll))
}

func (p *priority) release() {
	if p.link != nil {
		p.link.Post(link.Call{{"EVAL", releasePriorityScript, "1", p.key, p.token}}) // or it expires
	}
}
