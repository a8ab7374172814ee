package redistest_test

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A dialogue speaks Redis's inline protocol, to see what a link does to bytes.
type dialogue struct {
	t       *testing.T
	conn    net.Conn
	replies *bufio.Reader
}

func dial(t *testing.T, addr string) *dialogue {
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	return newDialogue(t, conn)
}

func newDialogue(t *testing.T, conn net.Conn) *dialogue {
	t.Cleanup(func() { conn.Close() })
	return &dialogue{t, conn, bufio.NewReader(conn)}
}

func (s *dialogue) send(command string) {
	_, err := io.WriteString(s.conn, command+"\r\n")
	require.NoError(s.t, err)
}

func (s *dialogue) read(wait time.Duration) (string, error) {
	require.NoError(s.t, s.conn.SetReadDeadline(time.Now().Add(wait)))
	return s.replies.ReadString('\n')
}

func (s *dialogue) expect(reply string) {
	s.t.Helper()
	got, err := s.read(10 * time.Second)
	require.NoError(s.t, err)
	assert.Equal(s.t, reply+"\r\n", got)
}

func (s *dialogue) expectSilence() {
	s.t.Helper()
	_, err := s.read(50 * time.Millisecond)
	assert.ErrorIs(s.t, err, os.ErrDeadlineExceeded)
}

func (s *dialogue) expectHangup() {
	s.t.Helper()
	_, err := s.read(10 * time.Second)
	require.Error(s.t, err)
	assert.NotErrorIs(s.t, err, os.ErrDeadlineExceeded)
}

func TestRestartIsEmptyUnlessGivenASnapshot(t *testing.T) {
	server := redistest.Start(t)
	server.Do("SET", "k", "old")
	snapshot := server.Snapshot()
	server.Do("SET", "k", "new")

	server.Kill()
	_, err := net.Dial("tcp", server.Addr())
	require.Error(t, err)

	require.NoError(t, server.RestartFrom(snapshot))
	assert.Equal(t, "old", server.Do("GET", "k"))
	require.NoError(t, server.Restart())
	assert.Nil(t, server.Do("GET", "k"))
}

func TestAServerThatIsDownKeepsItsPortFromOthers(t *testing.T) {
	server := redistest.Start(t)
	server.Kill()
	_, err := net.ListenPacket("udp", server.Addr())
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
}

func TestARelayThatRefusesKeepsItsPortFromOthers(t *testing.T) {
	link := redistest.StartRelay(t, redistest.Start(t).Addr())
	link.Refuse()
	_, err := net.ListenPacket("udp", link.Addr())
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
}

func TestPausedServerAnswersOnceResumed(t *testing.T) {
	server := redistest.Start(t)
	require.NoError(t, server.Pause())
	s := dial(t, server.Addr())
	s.send("PING")
	s.expectSilence()
	require.NoError(t, server.Resume())
	s.expect("+PONG")
}

func TestCloseEndsEvenAPausedServer(t *testing.T) {
	server := redistest.Start(t)
	require.NoError(t, server.Pause())
	require.NoError(t, server.Close())

	_, err := net.Dial("tcp", server.Addr())
	assert.Error(t, err)
	assert.NoDirExists(t, filepath.Dir(server.RDBPath()))
	assert.Error(t, server.Restart())
}

func TestConfigAppliesAndDoKeepsItsRights(t *testing.T) {
	server := redistest.Start(t, "requirepass secret", "maxmemory 8mb")
	s := dial(t, server.Addr())
	s.send("PING")
	s.expect("-NOAUTH Authentication required.")
	assert.Equal(t, []any{"maxmemory", "8388608"}, server.Do("CONFIG", "GET", "maxmemory"))
}

func TestBadConfigGivesTheServersMessage(t *testing.T) {
	redistest.Require(t)
	_, err := redisproc.Start("no-such-setting yes")
	assert.ErrorContains(t, err, "no-such-setting")
}

func TestNamedBinaryThatIsMissingIsAnErrorAndNoSkip(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv(redisproc.BinaryEnv, "")
	_, err := redisproc.FindBinary()
	assert.ErrorIs(t, err, redisproc.ErrNoBinary)

	t.Setenv(redisproc.BinaryEnv, filepath.Join(t.TempDir(), "redis-server"))
	_, err = redisproc.FindBinary()
	assert.ErrorContains(t, err, redisproc.BinaryEnv)
	assert.NotErrorIs(t, err, redisproc.ErrNoBinary)
}

func TestTLSWithClientCertificates(t *testing.T) {
	server := redistest.StartTLS(t, "tls-auth-clients yes")
	conn, err := tls.Dial("tcp", server.TLSAddr, server.ClientConfig)
	require.NoError(t, err)
	s := newDialogue(t, conn)
	s.send("PING")
	s.expect("+PONG")
}

func TestRelay(t *testing.T) {
	server := redistest.Start(t)
	arrives := func(t *testing.T, key string) {
		for deadline := time.Now().Add(10 * time.Second); server.Do("GET", key) == nil; {
			require.True(t, time.Now().Before(deadline), "%s never reached the server", key)
		}
	}

	t.Run("a stall delivers late, even after a hangup", func(t *testing.T) {
		link := redistest.StartRelay(t, server.Addr())
		link.Stall()
		s := dial(t, link.Addr())
		s.send("SET late 1")
		s.expectSilence()
		s.conn.Close()
		assert.Nil(t, server.Do("GET", "late"))
		link.Heal()
		arrives(t, "late")
	})

	t.Run("stalled replies let requests through", func(t *testing.T) {
		link := redistest.StartRelay(t, server.Addr())
		link.StallReplies()
		s := dial(t, link.Addr())
		s.send("SET unanswered 1")
		arrives(t, "unanswered")
		s.expectSilence()
		link.Heal()
		s.expect("+OK")
	})

	t.Run("a cut loses what was held back", func(t *testing.T) {
		link := redistest.StartRelay(t, server.Addr())
		s := dial(t, link.Addr())
		s.send("PING")
		s.expect("+PONG")
		link.Stall()
		s.send("SET lost 1")
		link.Cut()
		s.expectHangup()
		dial(t, link.Addr()).expectHangup()

		link.Heal()
		s = dial(t, link.Addr())
		s.send("EXISTS lost")
		s.expect(":0")
	})

	t.Run("a delay lengthens the round trip", func(t *testing.T) {
		link := redistest.StartRelay(t, server.Addr())
		link.SetDelay(30 * time.Millisecond)
		s := dial(t, link.Addr())
		start := time.Now()
		s.send("PING")
		s.expect("+PONG")
		assert.GreaterOrEqual(t, time.Since(start), 30*time.Millisecond)
	})
}
