package link

import (
	"context"
	"encoding/binary"
	"strconv"
	"sync"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// A Batch is the memory in which one request is put into words. The strings that it
// returns are valid until the request has been answered.
type Batch struct {
	*Link
	// Words is room for the arguments of one command.
	Words []string

	text     []byte
	commands []rueidis.Completed
	order    []position
	group    []wire.Key

	// inUse says that the client may still hold the words. A call can fail while the client
	// is writing it: the connection breaks, or the server refuses a word by its length.
	inUse bool
}

var batches = sync.Pool{New: func() any { return new(Batch) }}

func (l *Link) newBatch() *Batch {
	b := batches.Get().(*Batch)
	b.Link = l
	return b
}

func (b *Batch) release() {
	if b.inUse {
		return
	}
	clear(b.Words)
	clear(b.group)
	*b = Batch{Words: b.Words[:0], text: b.text[:0], commands: b.commands, order: b.order[:0], group: b.group[:0]}
	batches.Put(b)
}

// Key returns the whole of a key.
func (b *Batch) Key(k wire.Key) string { return b.since(len(b.text), k.AppendTo(b.text)) }

// Beside returns prefix, the tag that leads to k's server, and k.
func (b *Batch) Beside(prefix string, k wire.Key) string {
	return b.since(len(b.text), k.AppendTo(b.Kind.AppendTag(append(b.text, prefix...), k)))
}

// Decimal returns n in digits.
func (b *Batch) Decimal(n uint64) string {
	return b.since(len(b.text), strconv.AppendUint(b.text, n, 10))
}

// Binary returns n in eight bytes, little-endian.
func (b *Batch) Binary(n uint64) string {
	return b.since(len(b.text), binary.LittleEndian.AppendUint64(b.text, n))
}

func (b *Batch) since(start int, text []byte) string {
	b.text = text
	return rueidis.BinaryString(text[start:])
}

// Add queues a command for Send.
func (b *Batch) Add(command rueidis.Completed) { b.commands = append(b.commands, command) }

// Send sends the commands that were added, once.
func (b *Batch) Send() []rueidis.RedisResult { return b.send(context.Background()) }

func (b *Batch) send(ctx context.Context) []rueidis.RedisResult {
	replies := b.do(ctx, b.commands)
	if err := replies[len(replies)-1].Error(); err != nil && !rueidis.IsRedisNil(err) {
		b.inUse, b.commands = true, nil
	}
	clear(b.commands)
	b.commands = b.commands[:0]
	return replies
}

// Exchange sends n commands, which build makes, and again if a Cluster redirects them.
func (b *Batch) Exchange(n int, build func(i int) rueidis.Completed) []rueidis.RedisResult {
	for i := range n {
		b.Add(build(i))
	}
	replies := b.Send()
	if b.config.Redirect != nil && b.follow(replies, build) {
		b.inUse = true
	}
	return replies
}

// Exchange is [Batch.Exchange] for commands that have all their words.
func (l *Link) Exchange(n int, build func(i int) rueidis.Completed) []rueidis.RedisResult {
	b := l.newBatch()
	defer b.release()
	return b.Exchange(n, build)
}
