package redisbackend_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/redisbackend"
)

// This example needs a server, so it is compiled but not run.
func Example() {
	ctx := context.Background()
	backend, err := redisbackend.New(ctx, redisbackend.Options{URL: "redis://127.0.0.1:6379"})
	if err != nil {
		log.Fatal(err)
	}
	defer backend.Close()

	names, err := shardcache.New(shardcache.Options[int64, string]{
		Remote: backend, Name: "names", TTL: time.Hour,
		MaxBytes: 64 << 20, // a local tier
	})
	if err != nil {
		log.Fatal(err)
	}
	defer names.Close()

	if err := names.Set(ctx, 42, "forty-two"); err != nil {
		log.Print(err)
	}
	fmt.Println(names.Get(ctx, 42))
}

// Keys are spread over plain servers, and a lost server's keys move to the others.
func ExampleNew_severalServers() {
	ctx := context.Background()
	backend, err := redisbackend.New(ctx, redisbackend.Options{
		Nodes: []redisbackend.Node{
			{Name: "a", URL: "redis://127.0.0.1:7001"},
			{Name: "b", URL: "redis://127.0.0.1:7002"},
			{Name: "c", URL: "redis://127.0.0.1:7003"},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer backend.Close()

	for _, node := range backend.Status().Nodes {
		fmt.Println(node.Name, node.State)
	}
}

func ExampleNew_badOptions() {
	_, err := redisbackend.New(context.Background(), redisbackend.Options{
		Nodes: []redisbackend.Node{{URL: "redis://:password@127.0.0.1:70001"}},
	})
	fmt.Println(err)
	// Output: redisbackend: the URL of node 1 of 1: its port is not between 1 and 65535
}
