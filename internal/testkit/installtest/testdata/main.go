// A user's program that keeps its cache in the process.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/shardcache/shardcache"
)

func main() {
	lengths, err := shardcache.New(shardcache.Options[string, int]{MaxEntries: 100})
	if err != nil {
		log.Fatal(err)
	}
	defer lengths.Close()
	for range 3 {
		fmt.Println(lengths.GetOrLoad(context.Background(), "shard", func(_ context.Context, word string) (int, error) {
			fmt.Println("loading")
			return len(word), nil
		}))
	}
}
