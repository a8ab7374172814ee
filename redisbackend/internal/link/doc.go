// Package link carries requests to one server.
//
// A [Node] is a server at one address, with a control connection for probes and a
// [Link] for data. A link merges concurrent calls into batches, groups each batch
// as the kind of server demands, follows a Cluster's redirects, and gives up on a
// server that has gone silent. It knows neither who owns a key nor how a value is
// stored: an [Encoder] puts its batches into commands.
package link

import (
	"log/slog"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

// Config is what all the nodes of a backend share. It does not change once a node
// has connected.
type Config struct {
	Loop    *runloop.Loop
	Dialer  wire.Dialer
	Encoder Encoder
	Logger  *slog.Logger

	// RecallWrites sends a delete behind each value that a silent server holds up.
	// It is only for caches, which may drop a value.
	RecallWrites bool

	// KillPrevious has the server drop a node's last link before the next is used.
	// A write that is held up there could else land on top of a later one.
	KillPrevious bool

	// Redirect returns the link to the address that a Cluster's server has named,
	// or nil if none can be had at once. Without it a redirect is a refusal like any other.
	Redirect func(address string) *Link
}

// An Encoder puts batches into commands, as a stored format demands.
type Encoder interface {
	// TimedRead returns one command that reads keys, with the time that each has
	// left. Its reply has an element for each key. Unless alone is set, it may name
	// other keys that belong with them.
	TimedRead(b *Batch, keys []wire.Key, alone bool) rueidis.Completed

	// Write sends changes. It returns the failure of each, or nil if there is none.
	Write(b *Batch, changes []Change) []error

	// Step returns the command for a step, whose reply says whether it was carried
	// out. Cached asks for the script by its name, and not by its text.
	Step(b *Batch, step *Step, cached bool) rueidis.Completed
}
