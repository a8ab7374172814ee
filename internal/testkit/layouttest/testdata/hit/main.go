// Command hit uses caches of types that the library itself never instantiates.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/shardcache/shardcache"
)

func main() {
	options := shardcache.Options[uint64, float64]{MaxEntries: 10}
	local, err := shardcache.NewLocal(options)
	if err != nil {
		log.Fatal(err)
	}
	cache, err := shardcache.New(options)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(local.Get(1))
	fmt.Println(cache.Get(context.Background(), 1))
	fmt.Println(cache.GetOrLoad(context.Background(), 1, func(context.Context, uint64) (float64, error) { return 1, nil }))
}
