package storetest_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache/store"
	"github.com/shardcache/shardcache/store/storetest"
)

// flawEnv makes TestMemoryStore run over a flawed store, in a child process.
const flawEnv = "STORETEST_FLAW"

func TestMemoryStore(t *testing.T) {
	storetest.Run(t, func(*testing.T) store.Store {
		if flaw := os.Getenv(flawEnv); flaw != "" {
			return &flawedStore{flaw: flaw}
		}
		return storetest.NewMemory()
	})
}

func TestSuiteFindsFlaws(t *testing.T) {
	for flaw, check := range map[string]string{
		"name joined by a colon": "NamesKeepCachesApart",
		"shape in the key":       "AnotherShapeMissesButReplaces",
		"shape ignored":          "AnotherShapeMissesButReplaces",
		"TTL ignored":            "EntriesExpire",
	} {
		t.Run(flaw, func(t *testing.T) {
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestMemoryStore$/^"+check+"$")
			child.Env = append(os.Environ(), flawEnv+"="+flaw)
			output, err := child.CombinedOutput()
			assert.Error(t, err)
			assert.Contains(t, string(output), "--- FAIL: TestMemoryStore/"+check)
		})
	}
}

type flawedStore struct {
	storetest.Memory
	flaw string
}

func (s *flawedStore) Open(spec store.Spec) (store.Namespace, error) {
	n := flawedNamespace{flaw: s.flaw}
	switch s.flaw {
	case "name joined by a colon":
		n.prefix, spec.Name = spec.Name+":", ""
	case "shape in the key":
		spec.Name += fmt.Sprint(spec.Shape)
	case "shape ignored":
		spec.Shape = 0
	}
	var err error
	n.Namespace, err = s.Memory.Open(spec)
	return n, err
}

type flawedNamespace struct {
	store.Namespace
	flaw, prefix string
}

func (n flawedNamespace) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if n.flaw == "TTL ignored" {
		ttl = store.NoExpiry
	}
	return n.Namespace.Set(ctx, key, value, ttl)
}

func (n flawedNamespace) SetMany(ctx context.Context, entries []store.Entry) error {
	for _, e := range entries {
		if err := n.Set(ctx, n.prefix+e.Key, e.Value, e.TTL); err != nil {
			return err
		}
	}
	return nil
}

func (n flawedNamespace) GetMany(ctx context.Context, keys []string, values [][]byte) error {
	prefixed := make([]string, len(keys))
	for i, key := range keys {
		prefixed[i] = n.prefix + key
	}
	return n.Namespace.GetMany(ctx, prefixed, values)
}
