package link

import (
	"slices"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/merge"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// A ReadQueue merges the reads of keys.
type ReadQueue = merge.Queue[wire.Key, rueidis.RedisMessage]

// A ReadTicket stands for one key in a [ReadQueue].
type ReadTicket = merge.Ticket[wire.Key, rueidis.RedisMessage]

// ProofOfRole is a write that changes nothing. A former primary goes on answering
// reads, from data that may lag, but refuses this.
var ProofOfRole = []string{"PERSIST", wire.AbsentKey}

// A position is a key's index in its batch, under the number of its group.
type position uint32

func (p position) index() int { return int(p & 0xffff) }
func (p position) group() int { return int(p >> 16) }

// sort puts side by side, in b.order, the keys that can share a command.
func (b *Batch) sort(keys []wire.Key, scripted bool) {
	bySlot := b.Kind == wire.Cluster || b.Kind == wire.Sharded && scripted
	for i, k := range keys {
		switch {
		case bySlot:
			b.order = append(b.order, position(k.Slot()<<16|i))
		case b.Kind == wire.Proxy:
			b.order = append(b.order, position(i<<16|i))
		default:
			b.order = append(b.order, position(i))
		}
	}
	if bySlot {
		slices.Sort(b.order)
	}
}

// firstGroup splits sorted positions after their first group.
func firstGroup(order []position) (group, rest []position) {
	n := 1
	for n < len(order) && order[n].group() == order[0].group() {
		n++
	}
	return order[:n], order[n:]
}

func (b *Batch) readCommand(keys []wire.Key, timed, alone bool) rueidis.Completed {
	if b.Words = b.Words[:0]; timed {
		return b.config.Encoder.TimedRead(b, keys, alone)
	}
	for _, k := range keys {
		b.Words = append(b.Words, b.Key(k))
	}
	return b.Command("MGET", b.Words...)
}

// read gives an answer or an error for each key. It returns nothing if the server
// cannot be relied on.
func (l *Link) read(keys []wire.Key, timed bool) []rueidis.RedisMessage {
	b := l.newBatch()
	defer b.release()
	b.sort(keys, timed)
	for rest := b.order; len(rest) > 0; {
		var group []position
		members := keys
		if group, rest = firstGroup(rest); len(group) < len(keys) {
			b.group = b.group[:0]
			for _, at := range group {
				b.group = append(b.group, keys[at.index()])
			}
			members = b.group
		}
		b.Add(b.readCommand(members, timed, false))
	}
	proven := l.Node.ProveRole.Load()
	if proven {
		b.Add(l.proofOfRole())
	}
	replies := b.Send()
	if !l.reliable(replies, proven) {
		return nil
	}
	var results []rueidis.RedisMessage
	var refused []int
	for i, rest := 0, b.order; len(rest) > 0; i++ {
		values, err := replies[i].ToArray()
		if err == nil && len(values) == len(keys) {
			return values
		}
		if results == nil {
			results = make([]rueidis.RedisMessage, len(keys))
		}
		var group []position
		group, rest = firstGroup(rest)
		for n, at := range group {
			switch {
			case len(values) == len(group):
				results[at.index()] = values[n]
			case l.Kind == wire.Proxy: // the error is the key's own, and asking again would hold up the others
				results[at.index()], _ = replies[i].ToMessage()
			default:
				refused = append(refused, at.index())
			}
		}
	}
	if len(refused) > 0 {
		b.readSingly(keys, timed, refused, results)
	}
	return results
}

// readSingly asks for keys whose command was refused, so that each gets an answer
// or an error of its own.
func (b *Batch) readSingly(keys []wire.Key, timed bool, indexes []int, results []rueidis.RedisMessage) {
	n, proven := len(indexes), b.Node.ProveRole.Load()
	if proven {
		n++
	}
	replies := b.Exchange(n, func(i int) rueidis.Completed {
		if i == len(indexes) {
			return b.proofOfRole()
		}
		return b.readCommand(keys[indexes[i]:][:1], timed, true)
	})
	if proven && !b.reliable(replies, true) {
		return
	}
	for i, at := range indexes {
		if b.Failure(&replies[i]) != nil {
			results[at], _ = replies[i].ToMessage() // which holds the error, if the server gave one
		} else if values, _ := replies[i].ToArray(); len(values) == 1 {
			results[at] = values[0]
		}
	}
}

func (l *Link) proofOfRole() rueidis.Completed { return l.Command(ProofOfRole[0], ProofOfRole[1]) }

// Serves reports whether the server answers, and would take a write of k. A server of a
// Cluster that is cut off, or has been replaced, goes on answering what names no key.
func (l *Link) Serves(k wire.Key) bool {
	if l.Kind != wire.Cluster {
		return l.Ping()
	}
	absent := string(l.Kind.AppendTag([]byte(wire.AbsentKey), k))
	reply := &l.Do(l.Command(ProofOfRole[0], absent))[0]
	// While a slot moves, its server passes on the calls for absent keys.
	return wire.RefusedWith(reply.Error(), "ASK") || wire.TakesNoWrites(reply.Error()) || l.Failure(reply) == nil
}

// reliable reports whether replies came, and if proven is set, from a primary.
func (l *Link) reliable(replies []rueidis.RedisResult, proven bool) bool {
	last := &replies[len(replies)-1]
	if last.NonRedisError() == nil && (!proven || !wire.RefusedWith(last.Error(), "READONLY", "MASTERDOWN", "REDIRECT")) {
		return true
	}
	l.Node.doubt()
	return false
}
