package store_test

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/store"
)

// files keeps each entry in a file: the shape, the deadline, and then the value.
type files struct {
	folder string
	spec   store.Spec
}

func newFileStore(folder string) store.Store {
	return store.Adapt(func(spec store.Spec) (store.Basic, error) { return files{folder, spec}, nil })
}

func (f files) path(key string) string {
	return filepath.Join(f.folder, fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q%s", f.spec.Name, key))))
}

func (f files) Get(_ context.Context, key string) ([]byte, bool, error) {
	data, err := os.ReadFile(f.path(key))
	if err != nil || len(data) < 16 {
		return nil, false, unlessAbsent(err)
	}
	shape, deadline := binary.BigEndian.Uint64(data), time.UnixMicro(int64(binary.BigEndian.Uint64(data[8:])))
	return data[16:], shape == f.spec.Shape && time.Now().Before(deadline), nil
}

func (f files) Set(_ context.Context, key string, value []byte, ttl time.Duration) error {
	data := binary.BigEndian.AppendUint64(nil, f.spec.Shape)
	data = binary.BigEndian.AppendUint64(data, uint64(time.Now().Add(ttl).UnixMicro()))
	draft, err := os.CreateTemp(f.folder, "draft")
	if err != nil {
		return err
	}
	_, err = draft.Write(append(data, value...))
	if err := errors.Join(err, draft.Close()); err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return os.Rename(draft.Name(), f.path(key)) // so that no reader sees half a value
}

func (f files) Delete(_ context.Context, key string) error {
	return unlessAbsent(os.Remove(f.path(key)))
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Three methods make a store that outlives the process.
func ExampleAdapt() {
	folder, err := os.MkdirTemp("", "cache")
	if err != nil {
		log.Fatal(err)
	}
	cache, err := shardcache.New(shardcache.Options[int, string]{Remote: newFileStore(folder), Name: "users", TTL: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = errors.Join(cache.Close(), os.RemoveAll(folder)) }()

	ctx := context.Background()
	for range 2 {
		fmt.Println(cache.GetOrLoad(ctx, 42, func(context.Context, int) (string, error) {
			fmt.Println("loading")
			return "Ada", nil
		}))
	}
	fmt.Println(cache.Clear(ctx))
	// Output:
	// loading
	// Ada <nil>
	// Ada <nil>
	// store: Clear needs store.Clearer, which store_test.files does not implement: unsupported operation
}
