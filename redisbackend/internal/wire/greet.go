package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
)

// An Identity is how much a server must tell of itself.
type Identity uint8

const (
	// Process needs its run_id, which shows a restart.
	Process Identity = iota
	// History also needs its master_replid, which shows that it has copied another server.
	History
	// Anonymous needs neither. The servers at one address that hide them count as one process.
	Anonymous
)

// greet readies a new connection, and refuses a server that is not what the dialer wants.
func (c *Conn) greet(d Dialer, e Endpoint) error {
	var err error
	if e.RESP2 && (c.login.password != "" || c.login.username != "" && c.Kind != Proxy) {
		err = c.Client.Do(context.Background(), c.auth(c.login)).Error()
	}
	switch {
	case err != nil:
	case c.Kind == Proxy: // it holds no data, so its place is identity enough
		c.Server = xxhash.Sum64String(e.Address+c.Remote.String()) | 1
		_, err = c.timed("PING")
	case c.Kind != Sentinel: // whose users are often denied INFO
		err = c.identify(d, e)
	}
	if err == nil && e.Database != 0 {
		err = c.Client.Do(context.Background(), c.Command("SELECT", strconv.Itoa(e.Database))).Error()
	}
	if err == nil && e.RESP2 && d.ClientName != "" {
		err = c.Client.Do(context.Background(), c.Command("CLIENT", "SETNAME", d.ClientName)).NonRedisError()
	}
	return err
}

func (c *Conn) identify(d Dialer, e Endpoint) error {
	info, err := c.timed("INFO")
	switch {
	case err == nil:
		c.Info = ParseInfo(info)
	case lacks(err):
		c.Info = Fields{}
	default:
		return err
	}
	mode := cmp.Or(c.Info["redis_mode"], c.Info["server_mode"])
	clustered := c.Info["cluster_enabled"] == "1" || mode == "cluster"
	if mode == "" && c.Info["cluster_enabled"] == "" {
		slots := c.Client.Do(context.Background(), c.Command("CLUSTER", "SLOTS"))
		if err := slots.NonRedisError(); err != nil {
			return err
		}
		clustered = slots.Error() == nil
	}
	switch {
	case err != nil && !clustered:
		return SetupError{errors.New("it does not take INFO, so it seems to be a proxy such as Envoy: " + proxyAdvice)}
	case mode == "sentinel":
		return SetupError{errors.New("it is a Sentinel: give it in Options.URL, with ?master_name=NAME")}
	case clustered && c.Kind == Standalone:
		return SetupError{errors.New("it is part of a Redis Cluster; give it as Options.URL, or set Options.Mode to Cluster")}
	case !clustered && c.Kind == Cluster:
		return SetupError{errors.New("it is not part of a Redis Cluster, as Options.Mode or a URL with several addresses says")}
	case c.Anonymous() && d.Identity != Anonymous:
		return errHides("run_id")
	case d.Identity == History && strings.Trim(c.Info["master_replid"], "0") == "":
		return errHides("master_replid")
	}
	process := c.Info["run_id"]
	switch {
	case clustered:
		if c.Kind = Cluster; c.Anonymous() {
			process = e.Address
		}
	case e.sharded:
		c.Kind = Sharded
	default:
		c.Kind = Standalone
	}
	c.Server = xxhash.Sum64String(fmt.Sprint(process, "/", e.Database)) | 1
	return nil
}

func errHides(field string) error {
	return SetupError{fmt.Errorf("it does not tell its %s, so a failover could bring old values back unseen; "+
		"to accept that, use Options.URL with TrustFailover", field)}
}

// Anonymous reports whether the server hides its run_id. Server then names only its place.
func (c *Conn) Anonymous() bool { return c.Info != nil && strings.Trim(c.Info["run_id"], "0") == "" }

// timed runs a command, and takes it for a measure of the round trip.
func (c *Conn) timed(command string) (string, error) {
	start := time.Now()
	reply, err := c.Client.Do(context.Background(), c.Command(command)).ToString()
	c.Trip = time.Since(start)
	return reply, err
}
