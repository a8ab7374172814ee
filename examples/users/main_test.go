package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/internal/testkit/redistest"
)

// asService makes the test binary run the service, which saves building another.
const asService = "USERS_TEST_AS_SERVICE"

func TestMain(m *testing.M) {
	if os.Getenv(asService) != "" {
		main()
		return
	}
	m.Run()
}

// A replica is a process of the service.
type replica struct {
	t   *testing.T
	url string
}

func start(t *testing.T, args ...string) replica {
	cmd := exec.CommandContext(t.Context(), os.Args[0], append(args, "-listen", "127.0.0.1:0")...)
	cmd.Env = append(os.Environ(), asService+"=1", "GORACE=atexit_sleep_ms=0")
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 20*time.Second
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	log := bufio.NewScanner(stderr)
	t.Cleanup(func() {
		for log.Scan() {
			t.Log(log.Text())
		}
		_ = cmd.Wait()
		assert.True(t, cmd.ProcessState.Success(), "the service ended with %v", cmd.ProcessState)
	})
	for log.Scan() {
		if _, address, found := strings.Cut(log.Text(), "listening address="); found {
			return replica{t, "http://" + address}
		}
		t.Log(log.Text())
	}
	require.FailNow(t, "the service did not start")
	return replica{}
}

// do returns the status and the body, as in "200 {...}".
func (r replica) do(method, path, body string) string {
	request, err := http.NewRequestWithContext(r.t.Context(), method, r.url+path, strings.NewReader(body))
	require.NoError(r.t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(r.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(r.t, err)
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(text)))
}

const noUser = "404 no such user"

func userNamed(name string) string { return fmt.Sprintf(`200 {"id":1,"name":%q}`, name) }

func (r replica) get() string { return r.do("GET", "/users/1", "") }

// rename also checks that a replica sees its own write at once.
func (r replica) rename(name string) {
	require.Equal(r.t, userNamed(name), r.do("PUT", "/users/1", fmt.Sprintf(`{"name":%q}`, name)))
	require.Equal(r.t, userNamed(name), r.get())
}

func (r replica) stats() (stats shardcache.Stats) {
	require.NoError(r.t, json.Unmarshal([]byte(strings.TrimPrefix(r.do("GET", "/stats", ""), "200 ")), &stats))
	return stats
}

// warm reads until the answer comes from the local tier.
func (r replica) warm(want string) {
	localHits := func() uint64 { stats := r.stats(); return stats.Hits - stats.RemoteHits }
	deadline := time.Now().Add(10 * time.Second)
	for before := localHits(); localHits() == before; {
		require.Equal(r.t, want, r.get())
		require.True(r.t, time.Now().Before(deadline), "no read was a local hit")
	}
}

// await fails if a read that starts over a second from now gives anything else.
func (r replica) await(want string) {
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if r.get() == want {
			return
		}
	}
	require.Equal(r.t, want, r.get())
}

func TestOneProcessCachesInItsOwnMemory(t *testing.T) {
	t.Parallel()
	a := start(t, "-db", filepath.Join(t.TempDir(), "users.db"))
	for range 3 {
		assert.Equal(t, noUser, a.get())
	}
	for _, name := range []string{"first", "'); DROP TABLE users; --"} {
		a.rename(name)
		assert.Equal(t, userNamed(name), a.get())
	}
	assert.EqualValues(t, 3, a.stats().Loads, "one load for each version")

	assert.Equal(t, "400 the id must be an integer", a.do("GET", "/users/one", ""))
	for _, body := range []string{"", "{}", "name=x", `{"name":"` + strings.Repeat("x", maxBodySize) + `"}`} {
		assert.Contains(t, a.do("PUT", "/users/1", body), "400 want a body")
	}
}

func TestARenameMovesAUserBetweenCachedLists(t *testing.T) {
	t.Parallel()
	a := start(t, "-db", filepath.Join(t.TempDir(), "users.db"), "-redis", redistest.Start(t).URL())
	lists := func() []string {
		return []string{a.do("GET", "/users?name=first", ""), a.do("GET", "/users?name=second", "")}
	}
	a.rename("first")
	assert.Equal(t, []string{`200 [{"id":1,"name":"first"}]`, "200 []"}, lists())
	a.rename("second")
	assert.Equal(t, []string{"200 []", `200 [{"id":1,"name":"second"}]`}, lists())
	assert.Contains(t, a.do("GET", "/users", ""), "400 want a name")
}

func TestAnUpdateReachesBothReplicas(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	args := []string{"-db", filepath.Join(t.TempDir(), "users.db"), "-redis", server.URL()}
	a, b := start(t, args...), start(t, args...)

	old := noUser
	for i, writer := range []replica{a, b, a, b} {
		a.warm(old)
		b.warm(old)
		name := fmt.Sprint("version ", i)
		writer.rename(name)
		old = userNamed(name)
		a.await(old)
		b.await(old)
	}
	// It takes five, and one more whenever a busy machine makes a replica give up on Redis.
	assert.Less(t, a.stats().Loads+b.stats().Loads, uint64(10), "each replica loaded each version")

	server.Kill()
	a.rename("without Redis")
	b.await(userNamed("without Redis"))
}
