package redisproc

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// ProxyEnv is the environment variable that names twemproxy's executable.
const ProxyEnv = "SHARDCACHE_TWEMPROXY"

// ErrNoProxy reports that twemproxy is not installed and was not asked for.
var ErrNoProxy = errors.New("no nutcracker on PATH, and " + ProxyEnv + " is not set")

// A Proxy is a running twemproxy with one pool.
type Proxy struct {
	addr, dir string
	process   *process
}

// StartProxy starts twemproxy in front of servers, each "host:port:weight name".
// Each string of config is a setting of the pool, such as "distribution: modula".
func StartProxy(servers []string, config ...string) (*Proxy, error) {
	binary, err := find(ProxyEnv, ErrNoProxy, "nutcracker")
	if err != nil {
		return nil, err
	}
	p := new(Proxy)
	if p.dir, err = os.MkdirTemp("", "twemproxy"); err != nil {
		return nil, err
	}
	// Another process can take a port before the proxy binds it.
	for range 3 {
		if err = p.launch(binary, servers, config); err == nil {
			return p, nil
		}
	}
	return nil, errors.Join(err, p.Close())
}

func (p *Proxy) launch(binary string, servers, config []string) error {
	stats, err := FreeAddr()
	if err == nil {
		p.addr, err = FreeAddr()
	}
	if err != nil {
		return err
	}
	lines := append([]string{"pool:", "listen: " + p.addr}, config...)
	if !slices.Contains(config, "redis: false") {
		lines = append(lines, "redis: true")
	}
	text := strings.Join(append(lines, "servers:"), "\n  ") + "\n   - " + strings.Join(servers, "\n   - ") + "\n"
	path := filepath.Join(p.dir, "nutcracker.yml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(stats)
	if p.process, err = startProcess(exec.Command(binary, "-c", path, "-o", "/dev/stderr", "-a", host, "-s", port), "started on pid"); err != nil {
		return err
	}
	if err := p.process.awaitReady(); err != nil {
		return err
	}
	// It logs nothing more once it listens.
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); {
		if c, err := net.Dial("tcp", p.addr); err == nil {
			return c.Close()
		}
		select {
		case <-p.process.exited:
			return fmt.Errorf("%s stopped; its pool was:\n%s", binary, text)
		case <-time.After(5 * time.Millisecond):
		}
	}
	p.process.kill()
	return fmt.Errorf("%s does not listen", binary)
}

// Addr returns the pool's host:port.
func (p *Proxy) Addr() string { return p.addr }

// Dir returns the folder of the proxy's files.
func (p *Proxy) Dir() string { return p.dir }

// Close kills the proxy and removes its files. It can be repeated.
func (p *Proxy) Close() error {
	if p.process != nil {
		p.process.kill()
	}
	return os.RemoveAll(p.dir)
}
