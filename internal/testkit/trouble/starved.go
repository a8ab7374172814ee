package trouble

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/shardcache/shardcache/internal/testkit/subprocess"
)

const starvedRole subprocess.Role[starvedSetup] = "SHARDCACHE_STARVED_CLIENT"

type starvedSetup struct {
	Subject    string
	Addrs      []string
	Rate, Keys int
}

// Main must run first in a program that plays [Starved], which starts the program
// again. In that process it does not return.
func Main(subjects ...Subject) {
	starvedRole.Main(func(setup starvedSetup) (any, error) {
		at := slices.IndexFunc(subjects, func(s Subject) bool { return s.Name == setup.Subject })
		if at < 0 {
			return nil, fmt.Errorf("trouble.Main was not given the subject %q", setup.Subject)
		}
		runtime.GOMAXPROCS(1)
		client, err := subjects[at].Connect(context.Background(), setup.Addrs)
		if err != nil {
			return nil, err
		}
		// Its database is in its own process, so its keys are its own too.
		c := &starvedClient{client, newTraffic("starved", setup.Keys), setup.Rate}
		return c, c.traffic.warm(context.Background(), client)
	})
}

type starvedClient struct {
	client  Client
	traffic *traffic
	rate    int
}

// Run makes calls for a while, beside goroutines that never yield.
func (c *starvedClient) Run(d time.Duration, tally *Tally) error {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	for range 8 {
		go func() {
			for ctx.Err() == nil { //nolint:revive // burning the processor is the point
			}
		}()
	}
	*tally = c.traffic.run(ctx, c.client, c.rate)
	return c.client.Close()
}

func starve(_ context.Context, s *stage) error {
	links, err := s.newLinks()
	if err != nil {
		return err
	}
	child, err := starvedRole.Start(starvedSetup{s.Subject.Name, addrsOf(links), s.Rate, s.Keys / 10}, os.Stderr)
	if err != nil {
		return err
	}
	defer child.Kill()
	return child.Call("Run", s.During, &s.extra)
}
