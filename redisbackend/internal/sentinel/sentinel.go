// Package sentinel finds a primary through the Sentinels that watch it.
//
// It follows Redis's guidelines for clients: it tries every Sentinel, asks again for each
// new connection, and tells Sentinels that cannot be reached from a name that they do not
// know. The caller verifies the server's role. It also keeps asking, since a primary that
// has been replaced may hold its connections open for many seconds.
package sentinel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/redisbackend/internal/runloop"
	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

const (
	askEvery = 150 * time.Millisecond
	// minGap spaces the questions that new connections prompt.
	minGap = 10 * time.Millisecond
	// stragglerWait is how long Locate waits for a majority once it has some answer.
	stragglerWait = 300 * time.Millisecond
	// answerLife is how long an answer counts while its Sentinel is silent.
	answerLife = time.Second
)

var errUnknownName = errors.New("it does not know the name")

// A Service is the Sentinels of one primary. It is a [wire.Locator] once it has been started.
type Service struct {
	name      string
	dialer    wire.Dialer
	now       func() time.Duration
	sentinels []*sentinel

	mu       sync.Mutex
	answered chan struct{} // closed and replaced at each answer
}

type sentinel struct {
	wire.Endpoint
	wake   chan struct{}
	conn   *wire.Conn // for its own goroutine
	latest answer     // under Service.mu
}

type answer struct {
	address string
	err     error
	askedAt time.Duration
}

// New returns the service of the primary with this name. The Sentinels take the login
// of their endpoints, and never that of the dialer's Credentials.
func New(name string, endpoints []wire.Endpoint, dialer wire.Dialer) *Service {
	dialer.Kind, dialer.Credentials = wire.Sentinel, nil
	s := &Service{name: name, dialer: dialer, answered: make(chan struct{})}
	for _, e := range endpoints {
		s.sentinels = append(s.sentinels, &sentinel{
			Endpoint: e, wake: make(chan struct{}, 1), latest: answer{err: wire.ErrSilent, askedAt: -1},
		})
	}
	return s
}

// Start implements [wire.Locator]. Times are on the loop's clock.
func (s *Service) Start(loop *runloop.Loop) (stop func()) {
	ctx, stop := context.WithCancel(loop.Context())
	s.now = loop.Now
	for _, one := range s.sentinels {
		loop.Go(func() { s.keepAsking(ctx, one) })
	}
	return stop
}

func (s *Service) keepAsking(ctx context.Context, one *sentinel) {
	defer one.hangUp()
	for ctx.Err() == nil {
		a := s.ask(ctx, one)
		s.mu.Lock()
		one.latest = a
		close(s.answered)
		s.answered = make(chan struct{})
		s.mu.Unlock()

		runloop.Sleep(ctx, minGap)
		select {
		case <-time.After(askEvery - minGap):
		case <-one.wake:
		case <-ctx.Done():
		}
	}
}

func (s *Service) ask(ctx context.Context, one *sentinel) (a answer) {
	if a.askedAt = s.now(); one.conn == nil {
		if one.conn, a.err = s.dialer.DialFirst(ctx, one.Endpoint); a.err != nil {
			return a
		}
		a.askedAt = s.now()
	}
	c := one.conn
	ctx, done := c.Within(ctx, wire.ProbeTimeout)
	defer done()
	switch words, err := c.Client.Do(ctx, c.Command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", s.name)).AsStrSlice(); {
	case rueidis.IsRedisNil(err):
		a.err = errUnknownName
	case wire.IsRefusal(err) && strings.Contains(err.Error(), "unknown command"):
		a.err = wire.SetupError{Err: errors.New("it is no Sentinel: for a plain server, leave the master's name out of the URL")}
	case wire.IsFinal(err):
		a.err = wire.SetupError{Err: err}
		one.hangUp() // a new login may have other rights
	case err != nil:
		a.err = err
		one.hangUp()
	case len(words) != 2:
		a.err = errors.New("its answer is malformed")
	default:
		a.address = one.PeerAddress(words[0], words[1])
	}
	return a
}

func (one *sentinel) hangUp() {
	if one.conn != nil {
		one.conn.Close()
		one.conn = nil
	}
}

// answers returns those that were asked for from a time on, in the order of the
// Sentinels, and a channel that is closed when there is another.
func (s *Service) answers(from time.Duration) (answers []answer, more <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range s.sentinels {
		if one.latest.askedAt >= max(from, 0) {
			answers = append(answers, one.latest)
		}
	}
	return answers, s.answered
}

func votesFor(address string, answers []answer) (askedAt []time.Duration) {
	for _, a := range answers {
		if a.err == nil && a.address == address {
			askedAt = append(askedAt, a.askedAt)
		}
	}
	return askedAt
}

// leader returns the address that most answers name. A tie goes to the first.
func leader(answers []answer) (address string, votes int) {
	for _, a := range answers {
		if n := len(votesFor(a.address, answers)); n > votes {
			address, votes = a.address, n
		}
	}
	return address, votes
}

// Locate implements [wire.Locator].
func (s *Service) Locate(ctx context.Context) (string, error) {
	start := s.now()
	for _, one := range s.sentinels {
		runloop.Signal(one.wake)
	}
	for patience := time.After(stragglerWait); ; {
		answers, more := s.answers(start)
		address, votes := leader(answers)
		complete := len(answers) == len(s.sentinels)
		switch {
		case 2*votes > len(s.sentinels) || votes > 0 && (complete || patience == nil):
			return address, nil
		case complete || ctx.Err() != nil || patience == nil && slices.ContainsFunc(answers, answer.isFinal):
			return "", s.failure()
		}
		select {
		case <-more:
		case <-patience:
			patience = nil
		case <-ctx.Done():
		}
	}
}

// isFinal reports whether a Sentinel has turned the question down.
func (a answer) isFinal() bool { return wire.IsSetupError(a.err) || errors.Is(a.err, errUnknownName) }

// failure says why no Sentinel names a primary. It keeps only the words of a failure to
// reach one, which must not pass for the primary's own.
func (s *Service) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var causes []string
	for _, one := range s.sentinels {
		switch err := one.latest.err; {
		case errors.Is(err, errUnknownName):
			return wire.SetupError{Err: fmt.Errorf("the Sentinel %s knows no master named %q", one.Endpoint, s.name)}
		case wire.IsSetupError(err):
			return fmt.Errorf("the Sentinel %s: %w", one.Endpoint, err)
		case err != nil:
			causes = append(causes, fmt.Sprintf("%s: %v", one.Endpoint, err))
		}
	}
	return errors.New("no Sentinel can be reached: " + strings.Join(causes, "; "))
}

// Left implements [wire.Locator].
func (s *Service) Left(address string) bool {
	answers, _ := s.answers(s.now() - answerLife)
	_, votes := leader(answers)
	return votes > len(votesFor(address, answers))
}

// NamedAt returns the latest time as of which at least half of the Sentinels named the
// address, unless as many name another. Clients must not use both sides of a tie.
func (s *Service) NamedAt(address string) (at time.Duration, named bool) {
	answers, _ := s.answers(s.now() - answerLife)
	times, half := votesFor(address, answers), (len(s.sentinels)+1)/2
	_, rival := leader(slices.DeleteFunc(answers, func(a answer) bool { return a.address == address }))
	if len(times) < half || len(times) <= rival {
		return 0, false
	}
	slices.Sort(times)
	return times[len(times)-half], true
}
