package format

import (
	"fmt"
	"sync"
)

// A nameTree holds the raw names that a backend has opened. The keys of "a:b"
// are also keys of "a", so such names must not be used together.
type nameTree struct {
	mu sync.Mutex
	// taken maps each name, and each start of one that ends before a colon, to the name.
	taken map[string]string
}

func (t *nameTree) add(name string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var starts []string
	for i := range len(name) + 1 {
		if i > 0 && (i == len(name) || name[i] == ':') {
			starts = append(starts, name[:i])
		}
	}
	for _, start := range starts {
		if other, ok := t.taken[start]; ok && other != name && (other == start || start == name) {
			return fmt.Errorf("redisbackend: Options.Name %q would share keys with the cache %q", name, other)
		}
	}
	if t.taken == nil {
		t.taken = map[string]string{}
	}
	for _, start := range starts {
		t.taken[start] = name
	}
	return nil
}
