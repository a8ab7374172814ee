// Package redisproc runs throwaway Redis or Valkey servers on loopback, and
// kills, pauses and restarts them. It serves tests, benchmarks and the demo.
package redisproc

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// BinaryEnv is the environment variable that names the server's executable.
const BinaryEnv = "SHARDCACHE_REDIS_SERVER"

// ErrNoBinary reports that no server is installed and none was asked for.
var ErrNoBinary = errors.New("no redis-server or valkey-server on PATH, and " + BinaryEnv + " is not set")

// FindBinary returns the executable that [BinaryEnv] names, or else the first
// of redis-server and valkey-server on PATH.
func FindBinary() (string, error) {
	return find(BinaryEnv, ErrNoBinary, "redis-server", "valkey-server")
}

func find(variable string, missing error, names ...string) (string, error) {
	if name := os.Getenv(variable); name != "" {
		path, err := exec.LookPath(name)
		if err != nil {
			return "", fmt.Errorf("%s: %w", variable, err)
		}
		return filepath.Abs(path)
	}
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", missing
}

// A Server is one port and one data directory, and the process that serves
// them, if there is one at present. It is safe for concurrent use.
type Server struct {
	binary string
	config []string
	dir    string
	addr   string
	style  runStyle

	mu      sync.Mutex
	process *process // the latest, which may have exited
	closed  bool
	ports   []io.Closer // reserved until Close
}

// A runStyle is how a server is given its config.
type runStyle uint8

const (
	pipedRun    runStyle = iota
	fileRun              // the first run writes redis.conf, and later ones read it
	sentinelRun          // likewise, for a Sentinel
)

// Start starts a server and waits until it accepts commands. Each string of
// config is a line of redis.conf, such as "maxmemory 4mb". The server saves
// nothing unless it is told to.
func Start(config ...string) (*Server, error) { return start(config, pipedRun) }

// StartWithFile is Start for a server with a configuration file, which CONFIG
// REWRITE can change. A restart reads that file, and ignores its own config.
func StartWithFile(config ...string) (*Server, error) { return start(config, fileRun) }

func start(config []string, style runStyle) (*Server, error) {
	binary, err := FindBinary()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "redis")
	if err != nil {
		return nil, err
	}
	s := &Server{binary: binary, config: config, dir: dir, style: style}
	// Another process can take the port before the server binds it.
	for range 3 {
		var port io.Closer
		if s.addr, port, err = reserveAddr(); err != nil {
			break
		}
		s.ports = append(s.ports, port)
		if err = s.Restart(); !errors.Is(err, errPortTaken) {
			break
		}
		s.process = nil
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Addr returns the server's host:port, which restarts do not change.
func (s *Server) Addr() string { return s.addr }

// URL returns the server's address as a redis:// URL.
func (s *Server) URL() string { return "redis://" + s.addr }

// Socket returns the path of the unix socket on which the server also listens.
func (s *Server) Socket() string { return filepath.Join(s.dir, "redis.sock") }

// RDBPath returns the file that the SAVE command writes.
func (s *Server) RDBPath() string { return filepath.Join(s.dir, "dump.rdb") }

// Configure adds lines of config for every later run.
func (s *Server) Configure(config ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.config = slices.Concat(s.config, config)
}

// Kill ends the process as kill -9 does, and waits until it is gone. It does
// nothing if the server is down.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.killLocked()
}

func (s *Server) killLocked() {
	if s.process != nil {
		s.process.kill()
	}
}

// Pause freezes the process with SIGSTOP. The system still accepts connections
// and data for it.
func (s *Server) Pause() error { return s.signal(pause) }

// Resume lets a paused process go on, with SIGCONT.
func (s *Server) Resume() error { return s.signal(resume) }

func (s *Server) signal(send func(*os.Process) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return send(s.process.cmd.Process)
}

// Restart kills the server if it runs, starts it with no data, and waits until
// it accepts commands. Lines of config apply to this run only.
func (s *Server) Restart(config ...string) error { return s.RestartFrom(nil, config...) }

// RestartFrom is like Restart, but the server loads the contents of an RDB file.
// With "key-load-delay" in config it answers LOADING for a while before this
// call returns.
func (s *Server) RestartFrom(rdb []byte, config ...string) error {
	p, err := s.launch(rdb, config)
	if err != nil {
		return err
	}
	return p.awaitReady()
}

func (s *Server) launch(rdb []byte, extra []string) (*process, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errors.New("the server is closed")
	}
	s.killLocked()
	if err := s.replaceRDB(rdb); err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(s.addr)
	config := []string{
		"bind " + host,
		"port " + port,
		`unixsocket "` + s.Socket() + `"`,
		`dir "` + s.dir + `"`,
		`save ""`,
	}
	cmd, err := s.command(append(append(config, s.config...), extra...))
	if err != nil {
		return nil, err
	}
	ready := "ready to accept connections"
	if s.style == sentinelRun {
		cmd.Args, ready = append(cmd.Args, "--sentinel"), "+monitor"
	}
	p, err := startProcess(cmd, ready)
	if err != nil {
		return nil, err
	}
	s.process = p
	return p, nil
}

func (s *Server) command(config []string) (*exec.Cmd, error) {
	text := strings.Join(config, "\n") + "\n"
	if s.style == pipedRun {
		cmd := exec.Command(s.binary, "-") // "-" reads the configuration from standard input
		cmd.Stdin = strings.NewReader(text)
		return cmd, nil
	}
	path := filepath.Join(s.dir, "redis.conf")
	if s.process == nil {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	return exec.Command(s.binary, path), nil
}

func (s *Server) replaceRDB(rdb []byte) error {
	if rdb != nil {
		return os.WriteFile(s.RDBPath(), rdb, 0o600)
	}
	if err := os.Remove(s.RDBPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Close kills the server for good and removes its files. It can be repeated.
func (s *Server) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.killLocked()
	errs := []error{os.RemoveAll(s.dir)}
	for _, port := range s.ports {
		errs = append(errs, port.Close())
	}
	s.ports = nil
	return errors.Join(errs...)
}
