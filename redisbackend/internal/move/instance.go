package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

const (
	// adminTimeout allows for a server that forks, or drops a large data set.
	adminTimeout = 30 * time.Second
	// pauseMillis is when a pause ends by itself if this process does not end it.
	pauseMillis = "1500"
)

// An instance is the source or the target of a move. Its questions are answered
// from the latest refresh.
type instance struct {
	wire.Endpoint
	*wire.Conn
	dialer   wire.Dialer
	settings wire.Fields // from CONFIG GET
}

func (in *instance) parse(role, url string, dialer wire.Dialer) (err error) {
	in.dialer = dialer
	if in.Endpoint, err = dialer.Parse(role, url); err != nil {
		return fmt.Errorf("the URL of the %s: %w", role, err)
	}
	return nil
}

func (in *instance) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the %s (%s): %w", in.Name, in.Address, err)
}

func (in *instance) onLoopback() bool {
	host, _, _ := net.SplitHostPort(in.Address)
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
}

func (in *instance) connect(ctx context.Context) (err error) {
	in.Conn, err = in.dialer.DialFirst(ctx, in.Endpoint)
	return in.wrap(err)
}

func (in *instance) disconnect() {
	if in.Conn != nil {
		in.Close()
	}
}

// ask returns the last reply, and the first error.
func (in *instance) ask(ctx context.Context, commands ...[]string) (reply rueidis.RedisMessage, err error) {
	bounded, done := in.Within(ctx, adminTimeout)
	defer done()
	built := make([]rueidis.Completed, len(commands))
	for i, words := range commands {
		built[i] = in.Command(words[0], words[1:]...)
	}
	for i, result := range in.Client.DoMulti(bounded, built...) {
		if reply, err = result.ToMessage(); err != nil {
			// Two words name any command, and are never a password.
			name := strings.Join(commands[i][:min(2, len(commands[i]))], " ")
			return reply, in.wrap(fmt.Errorf("%s: %w", name, cmp.Or(ctx.Err(), err)))
		}
	}
	return reply, nil
}

func (in *instance) run(ctx context.Context, words ...string) error {
	_, err := in.ask(ctx, words)
	return err
}

func (in *instance) text(ctx context.Context, words ...string) (string, error) {
	reply, err := in.ask(ctx, words)
	if err != nil {
		return "", err
	}
	return reply.ToString()
}

func (in *instance) atomically(ctx context.Context, commands ...[]string) error {
	reply, err := in.ask(ctx, slices.Concat([][]string{{"MULTI"}}, commands, [][]string{{"EXEC"}})...)
	if err != nil {
		return err
	}
	results, err := reply.ToArray()
	for _, result := range results {
		err = cmp.Or(err, result.Error())
	}
	return in.wrap(err)
}

func (in *instance) refresh(ctx context.Context) error {
	info, err := in.text(ctx, "INFO")
	if err == nil {
		in.Info = wire.ParseInfo(info)
	}
	return err
}

func (in *instance) readSettings(ctx context.Context) error {
	in.settings = wire.Fields{}
	for _, name := range []string{"replica-read-only", "replica-announce-*", "appendonly", "save", "tls-replication", "tls-port", "port"} {
		reply, err := in.ask(ctx, []string{"CONFIG", "GET", name})
		if err != nil {
			return err
		}
		values, err := reply.AsStrMap()
		if err != nil {
			return in.wrap(err)
		}
		maps.Copy(in.settings, values)
	}
	return nil
}

// learnLogin lets the instance replicate from other.
func (in *instance) learnLogin(ctx context.Context, other *instance) error {
	_, err := in.ask(ctx, []string{"CONFIG", "SET", "masteruser", other.Username}, []string{"CONFIG", "SET", "masterauth", other.Password})
	if err != nil {
		return wire.WithoutPassword(err, other.Password)
	}
	return nil
}

// whilePaused refreshes the instance and runs step, with no client's write in between.
func (in *instance) whilePaused(ctx context.Context, step func() error) error {
	if err := in.run(ctx, "CLIENT", "PAUSE", pauseMillis, "WRITE"); err != nil {
		return err
	}
	err := in.refresh(ctx)
	if err == nil {
		err = step()
	}
	return errors.Join(err, in.run(ctx, "CLIENT", "UNPAUSE"))
}

func (in *instance) number(name string) int64 { return in.Info.Number(name) }

func (in *instance) keys() (total int64) {
	for name := range in.Info {
		if strings.HasPrefix(name, "db") {
			total += in.Info.KeysIn(name)
		}
	}
	return total
}

func (in *instance) dataSize() int64 { return max(in.number("used_memory_dataset"), 0) }

func (in *instance) primary() bool { return in.Info.Primary() }

func (in *instance) failingOver() bool {
	return cmp.Or(in.Info["master_failover_state"], "no-failover") != "no-failover"
}

// rewritingAOF is true of a replica from the end of its copy until its first
// append-only file is whole. Until then a restart would lose the data.
func (in *instance) rewritingAOF() bool {
	return in.number("aof_enabled") == 1 && in.number("aof_rewrite_in_progress")+in.number("aof_rewrite_scheduled") > 0
}

func (in *instance) leader() string {
	return net.JoinHostPort(in.Info["master_host"], in.Info["master_port"])
}

func (in *instance) follows(host, port string) bool {
	return !in.primary() && strings.EqualFold(in.leader(), net.JoinHostPort(host, port))
}

// inStepWith reports whether the instance receives other's stream of writes.
// Unlike an address, a replication ID cannot mean two servers.
func (in *instance) inStepWith(other *instance) bool {
	return in.Info["master_link_status"] == "up" && in.Info["master_replid"] == other.Info["master_replid"]
}

// aboutToFollow reports whether the instance has handed over to other, and has
// yet to connect to it.
func (in *instance) aboutToFollow(other *instance) bool {
	former := other.Info["master_replid2"]
	return in.Info["master_port"] == other.announcedPort() && strings.Trim(former, "0") != "" &&
		(in.Info["master_replid"] == former || in.Info["master_replid2"] == former)
}

// succeeds reports whether the instance became a primary with all of other's writes.
func (in *instance) succeeds(other *instance) bool {
	return in.primary() && in.Info["master_replid2"] == other.Info["master_replid"] &&
		in.number("second_repl_offset") > other.number("master_repl_offset")
}

// announcedPort is the port by which a primary lists the instance.
func (in *instance) announcedPort() string {
	switch s := in.settings; {
	case s["replica-announce-port"] != "0":
		return s["replica-announce-port"]
	case s["tls-replication"] == "yes" && s["tls-port"] != "0":
		return s["tls-port"]
	default:
		return s["port"]
	}
}

func (in *instance) replicas() (replicas []wire.Fields) {
	for i := range in.number("connected_slaves") {
		if line := in.Info["slave"+strconv.FormatInt(i, 10)]; line != "" {
			replicas = append(replicas, wire.ParseFields(line, ",", "="))
		}
	}
	return replicas
}

func (in *instance) replicasOn(port string) []wire.Fields {
	return slices.DeleteFunc(in.replicas(), func(replica wire.Fields) bool { return replica["port"] != port })
}
