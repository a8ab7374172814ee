package soak

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"

	"github.com/shardcache/shardcache/internal/toolkit/heapsize"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

// A gauge is something that must not grow. Gauges are read while the load rests and
// the fleet is whole, when nothing is in flight and the limits can be tight.
type gauge int

const (
	heap gauge = iota
	// senders are the goroutines that merge queues keep for reuse. Their number follows
	// the busiest moment so far, and would hide a small leak among the others.
	senders
	goroutines
	sockets
	serverConnections
	serverMemory
	lingeringKeys
	viewSize
	gauges
)

// connectionsPerNode is what the library documents for a client with a local tier.
const connectionsPerNode = 3

// heapPerReplica is for the buffers that a client gains, in KiB, when a replica first becomes a primary.
const heapPerReplica = 1400

var gaugeLimits = [gauges]struct {
	name string
	// limit is added to the first reading if the gauge is relative.
	limit    int64
	relative bool
}{
	heap:              {"heap, KiB", 2048, true},
	senders:           {"pooled senders a node", 64, false},
	goroutines:        {"other goroutines", 4, true},
	sockets:           {"connections a node", connectionsPerNode, false},
	serverConnections: {"connected clients", connectionsPerNode * clients, false},
	serverMemory:      {"memory, KiB", 4096, true},
	lingeringKeys:     {"keys that outlive their TTL", 0, false},
	viewSize:          {"view or record, bytes", 16 << 10, false},
}

// readings are those of one client or server.
type readings map[gauge]int64

// A trend is the readings of one client or server over a run.
type trend struct {
	name              string
	first, last, peak readings
	allowance         readings // on top of the limits
}

func (t *trend) limit(g gauge) int64 {
	if gaugeLimits[g].relative {
		return t.first[g] + gaugeLimits[g].limit + t.allowance[g]
	}
	return gaugeLimits[g].limit + t.allowance[g]
}

// add records readings, unless one is over its limit.
func (t *trend) add(r readings) error {
	if len(t.peak) == 0 {
		t.first, t.peak = r, readings{}
	}
	t.last = r
	for g, value := range r {
		if limit := t.limit(g); value > limit {
			return fmt.Errorf("%w: %s: %s: %d, from %d at first, and the limit is %d",
				errGrowth, t.name, gaugeLimits[g].name, value, t.first[g], limit)
		}
	}
	for g, value := range r {
		t.peak[g] = max(t.peak[g], value)
	}
	return nil
}

// measureProcess reads the gauges of a client of some number of nodes.
func measureProcess(nodes int64) (r readings, err error) {
	r = readings{heap: heapsize.Live() >> 10}
	r[sockets], err = countSockets()
	stacks := make([]byte, 1<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	running := func(function string) int64 { return int64(bytes.Count(stacks, []byte(function+"("))) }
	r[senders] = running("merge.(*Queue[...]).run")
	// A connection gains a reader and a writer when two calls first overlap on it, which may be late.
	pumps := min(running("(*pipe)._backgroundRead")+running("(*pipe)._backgroundWrite"), 2*r[sockets])
	r[goroutines] = int64(runtime.NumGoroutine()) - r[senders] - pumps
	for _, g := range []gauge{senders, sockets} {
		r[g] = (r[g] + nodes - 1) / nodes
	}
	return r, err
}

// profile returns the start of a profile, which holds its largest entries.
func profile(name string) string {
	var text strings.Builder
	_ = pprof.Lookup(name).WriteTo(&text, 1) // a Builder takes everything
	return text.String()[:min(text.Len(), 32<<10)]
}

// auditScript counts the keys with more time to live than any call gave them. The
// limits, in milliseconds, leave room for StaleIfError and for claims.
const auditScript = `
local lingering, view = 0, 0
for _, key in ipairs(redis.call('KEYS', '*')) do
	local ttl, limit = redis.pcall('PTTL', key), key:find('passing:', 1, true) and ARGV[1] or ARGV[2]
	if type(ttl) == 'table' then -- an old file has brought it back, in a slot that is elsewhere now
	elseif key == 'sc1:default:view' or key == 'sc1:default:history' or key:find('^sc1:default:failover') or key:find('^sc1::cache:') then
		view = math.max(view, redis.call('STRLEN', key))
	elseif ttl == -1 or ttl > tonumber(limit) then
		lingering = lingering + 1
	end
end
return 'lingering:' .. lingering .. ' view:' .. view`

var numericField = regexp.MustCompile(`(\w+):(\d+)`)

func measureServer(ctx context.Context, server *redisproc.Server) (readings, error) {
	fields, err := askFields(ctx, server, "INFO")
	if err != nil {
		return nil, err
	}
	r := readings{
		serverConnections: fields["connected_clients"] - 1, // one is asking
		serverMemory:      fields["used_memory"] >> 10,
	}
	if _, replica := fields["slave_repl_offset"]; replica {
		r[serverConnections]-- // one is its primary, whose keys it has
		return r, nil
	}
	audit, err := askFields(ctx, server, "EVAL", auditScript, "0",
		fmt.Sprint(3*passingTTL.Milliseconds()), fmt.Sprint(2*rowTTL.Milliseconds()))
	r[lingeringKeys], r[viewSize] = audit["lingering"], audit["view"]
	return r, err
}

// askFields returns the name:number pairs in the reply to a command.
func askFields(ctx context.Context, server *redisproc.Server, command ...string) (map[string]int64, error) {
	reply, err := askText(ctx, server, command...)
	fields := map[string]int64{}
	for _, match := range numericField.FindAllStringSubmatch(reply, -1) {
		fields[match[1]], _ = strconv.ParseInt(match[2], 10, 64) // too large a number gives the largest
	}
	return fields, err
}
