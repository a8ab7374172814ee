package ops

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/shardcache/shardcache/redisbackend/internal/format"
	"github.com/shardcache/shardcache/redisbackend/internal/registry"
)

// A sieve picks, from what a Clear has scanned, the keys that are the cache's own. The
// raw keys of the cache "app:users" start as those of "app" do, and only its record
// tells them apart. So all records must have been scanned before the first entry.
type sieve struct {
	prefix string

	mu     sync.Mutex
	nested map[string]bool // the names of the other caches
	spared string          // one of them that has keys
}

func (s *sieve) own(scanned []string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(scanned, func(stored string) bool {
		if name, isRecord := registry.NameOf(stored); isRecord && strings.HasPrefix(name, s.prefix) {
			s.nested[name] = true
		}
		return !strings.HasPrefix(format.Subject(stored), s.prefix) || s.spares(stored)
	})
}

func (s *sieve) spares(stored string) bool {
	if len(s.nested) == 0 {
		return false
	}
	for i := len(s.prefix); i < min(len(stored), format.MaxNameSize+1); i++ {
		if stored[i] == ':' && s.nested[stored[:i]] {
			s.spared = stored[:i]
			return true
		}
	}
	return false
}

// err is not nil if keys were spared. The cache can read those, so it is not empty.
func (s *sieve) err() error {
	if s.spared == "" {
		return nil
	}
	return fmt.Errorf("redisbackend: Clear has removed all but the keys that are also those of another cache, %q. "+
		"Rename one of the two; or, if that cache is gone, delete the key %q from the servers", s.spared, registry.Key(s.spared))
}
