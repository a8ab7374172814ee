package redisbackend

import (
	"fmt"
	"strconv"
	"strings"
)

// A Mode says how keys are spread over servers, and what becomes of a lost
// server's keys. docs/guarantees.md compares their guarantees.
//
// Every mode but Remap stores keys and values raw, so that other clients can
// share them: the key is the cache's name, a colon and the encoded key.
type Mode uint8

const (
	// Remap moves a lost node's keys to the survivors, and no other key. It leaves
	// unreadable values behind, so caches must have a TTL.
	Remap Mode = iota

	// Fixed keeps every key on its node. The keys of a lost node give an error.
	Fixed

	// Cluster uses a Redis Cluster. Nodes lists any of its servers, and the
	// backend finds the others.
	Cluster

	// Proxy leaves placement to twemproxy. Nodes lists proxies that are set up
	// alike, and the backend spreads its calls over those that answer.
	Proxy
)

// String returns the mode's name in lower case.
func (m Mode) String() string {
	if m > Proxy {
		return "Mode(" + strconv.Itoa(int(m)) + ")"
	}
	return [...]string{"remap", "fixed", "cluster", "proxy"}[m]
}

// MarshalText returns the mode's name.
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads a mode's name in any case, as from a flag or a file.
func (m *Mode) UnmarshalText(text []byte) error {
	for mode := range Proxy + 1 {
		if strings.EqualFold(strings.TrimSpace(string(text)), mode.String()) {
			*m = mode
			return nil
		}
	}
	return fmt.Errorf("the mode %.40q is none of remap, fixed, cluster and proxy", text)
}
