package trouble

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/shardcache/shardcache/internal/testkit/redistest/relay"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

// A Scenario is one kind of trouble.
type Scenario struct {
	Name string
	sick int // the number of clients that it makes sick
	// cause brings the trouble about, and ends it soon after ctx at the latest.
	cause func(ctx context.Context, s *stage) error
}

const ms = time.Millisecond

// SickClients are the scenarios in which every server is well, and so are all
// clients but three at most.
var SickClients = []Scenario{
	{"links held for 1.1 s", 1, func(ctx context.Context, s *stage) error {
		hold(ctx, s.links[0], 1100*ms)
		return nil
	}},
	{"links held throughout", 1, func(ctx context.Context, s *stage) error {
		hold(ctx, s.links[0], s.During)
		return nil
	}},
	{"one link held throughout", 1, func(ctx context.Context, s *stage) error {
		hold(ctx, s.links[0][:1], s.During)
		return nil
	}},
	{"links held 2.5 s in every 3", 1, func(ctx context.Context, s *stage) error {
		for hold(ctx, s.links[0], 2500*ms); sleep(ctx, 500*ms); {
			hold(ctx, s.links[0], 2500*ms)
		}
		return nil
	}},
	{"connections reset often", 1, func(ctx context.Context, s *stage) error {
		for sleep(ctx, 400*ms) {
			each(s.links[0], (*relay.Relay).StallReplies) // so that writes are left unanswered
			sleep(ctx, 100*ms)
			each(s.links[0], (*relay.Relay).Cut)
			each(s.links[0], (*relay.Relay).Heal)
		}
		return nil
	}},
	{"three have a 250 ms link", 3, func(ctx context.Context, s *stage) error {
		var links []*relay.Relay
		for i := range 3 {
			links = append(links, s.links[i][i%len(s.Servers)])
		}
		delay(ctx, links, 250*ms, 0)
		return nil
	}},
	{"all links take 400 ms", 1, func(ctx context.Context, s *stage) error {
		delay(ctx, s.links[0], 400*ms, 0)
		return nil
	}},
	{"lossy links", 1, func(ctx context.Context, s *stage) error {
		for sleep(ctx, rand.N(200*ms)) {
			// To its ends, a lost packet is a pause until it is sent again.
			hold(ctx, s.links[0][rand.IntN(len(s.Servers)):][:1], 200*ms<<rand.IntN(3))
		}
		return nil
	}},
	{"one node refuses it", 1, func(ctx context.Context, s *stage) error {
		s.links[0][0].Refuse()
		<-ctx.Done()
		return s.links[0][0].Listen()
	}},
	{"starts, refused by most", 0, startRefused},
	{"sends too large a value", 1, func(ctx context.Context, s *stage) error {
		for value := strings.Repeat("v", 2<<20); sleep(ctx, 500*ms); {
			if s.clients[0].Set(context.WithoutCancel(ctx), "large", value) == nil {
				return errors.New("a value over the servers' limit was acknowledged")
			}
		}
		return nil
	}},
	Starved,
}

// Starved adds a client in a process of its own, which has one processor and eight
// busy goroutines.
var Starved = Scenario{"starved of CPU", 0, starve}

// Stalls are the scenarios in which servers pause, and lose nothing.
var Stalls = []Scenario{
	{"one node stalls for 1.5 s", 0, func(_ context.Context, s *stage) error { return pause(s.Servers[:1], 1500*ms) }},
	{"all nodes stall for 1.5 s", 0, func(_ context.Context, s *stage) error { return pause(s.Servers, 1500*ms) }},
	{"nodes stall in turn, 1 s", 0, func(ctx context.Context, s *stage) (err error) {
		for i := 0; ctx.Err() == nil && err == nil; i++ {
			err = pause(s.Servers[i%len(s.Servers):][:1], time.Second)
		}
		return err
	}},
}

// Distant puts every server far from every client.
var Distant = Scenario{"round trips of 150 ± 75 ms", 0, func(ctx context.Context, s *stage) error {
	delay(ctx, slices.Concat(s.links...), 150*ms, 75*ms)
	return nil
}}

func hold(ctx context.Context, links []*relay.Relay, d time.Duration) {
	each(links, (*relay.Relay).Stall)
	sleep(ctx, d)
	each(links, (*relay.Relay).Heal)
}

func delay(ctx context.Context, links []*relay.Relay, mean, jitter time.Duration) {
	for ; ctx.Err() == nil; sleep(ctx, 20*ms) {
		each(links, func(link *relay.Relay) { link.SetDelay(mean - jitter + rand.N(2*jitter+1)) })
	}
	each(links, func(link *relay.Relay) { link.SetDelay(0) })
}

func pause(servers redisproc.Fleet, d time.Duration) (err error) {
	for _, server := range servers {
		err = errors.Join(err, server.Pause())
	}
	time.Sleep(d)
	for _, server := range servers {
		err = errors.Join(err, server.Resume())
	}
	return err
}

// startRefused adds a client that only the last node lets in, for the first 2 s.
func startRefused(ctx context.Context, s *stage) error {
	links, err := s.newLinks()
	if err != nil {
		return err
	}
	refusing := links[:len(links)-1]
	each(refusing, (*relay.Relay).Refuse)
	listening := make(chan error, 1)
	time.AfterFunc(2*time.Second, func() {
		var err error
		each(refusing, func(link *relay.Relay) { err = errors.Join(err, link.Listen()) })
		listening <- err
	})
	client, err := s.Subject.Connect(context.WithoutCancel(ctx), addrsOf(links))
	if err == nil {
		s.extra = s.traffic.run(ctx, client, s.Rate)
		err = client.Close()
	}
	return errors.Join(err, <-listening)
}
