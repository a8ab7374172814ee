package shardcache_test

import (
	"context"
	"fmt"
	"iter"
	"log"
	"time"

	"github.com/shardcache/shardcache"
)

func ExampleNew() {
	cache, err := shardcache.New(shardcache.Options[int64, string]{MaxEntries: 100_000, TTL: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()

	ctx := context.Background()
	if err := cache.SetMany(ctx, map[int64]string{1: "red", 2: "green"}); err != nil {
		log.Print(err)
	}
	fmt.Println(cache.Get(ctx, 1))
	fmt.Println(cache.GetMany(ctx, []int64{2, 3}))
	// Output:
	// red true <nil>
	// map[2:green] <nil>
}

func ExampleNewLocal_byWeight() {
	pages, err := shardcache.NewLocal(shardcache.Options[string, []byte]{
		MaxWeight: 1000,
		Weigher:   func(_ string, page []byte) int64 { return int64(len(page)) },
		OnRemove:  func(path string, _ []byte, cause shardcache.Cause) { fmt.Println(path, cause) },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	pages.Set("/old", make([]byte, 600))
	pages.Set("/new", make([]byte, 700))
	fmt.Println(pages.Stats().Weight)
	// Output:
	// /old evicted
	// 700
}

func ExampleTags() {
	tags, err := shardcache.NewTags(shardcache.TagOptions{})
	if err != nil {
		log.Fatal(err)
	}
	pages, err := shardcache.NewLocal(shardcache.Options[string, []string]{
		MaxBytes: 64 << 20,
		Tags:     tags,
		TagFunc:  func(_ string, products []string, _ bool) []string { return products },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	pages.Set("/home", []string{"product:7", "product:8"})
	pages.Set("/sale", []string{"product:8"})
	if err := tags.Invalidate(context.Background(), "product:7"); err != nil {
		log.Print(err)
	}
	fmt.Println(pages.Get("/home"))
	fmt.Println(pages.Get("/sale"))
	// Output:
	// [] false
	// [product:8] true
}

func ExampleLocal_Compute() {
	visits, err := shardcache.NewLocal(shardcache.Options[string, int]{MaxEntries: 1000})
	if err != nil {
		log.Fatal(err)
	}
	defer visits.Close()

	for range 3 {
		visits.Compute("/home", func(count int, _ bool) (int, shardcache.Op) {
			return count + 1, shardcache.Store
		})
	}
	fmt.Println(visits.Get("/home"))
	// Output: 3 true
}

func ExampleCache_GetOrLoad() {
	prices, err := shardcache.New(shardcache.Options[string, int]{MaxEntries: 1000, TTL: time.Hour, NotFoundTTL: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	defer prices.Close()

	query := func(_ context.Context, product string) (int, error) {
		fmt.Println("querying", product)
		if product != "tea" {
			return 0, shardcache.ErrNotFound
		}
		return 350, nil
	}
	for _, product := range []string{"tea", "tea", "ink", "ink"} {
		fmt.Println(prices.GetOrLoad(context.Background(), product, query))
	}
	// Output:
	// querying tea
	// 350 <nil>
	// 350 <nil>
	// querying ink
	// 0 shardcache: not found
	// 0 shardcache: not found
}

func ExampleCache_Update() {
	ctx := context.Background()
	balances, err := shardcache.New(shardcache.Options[string, int]{MaxEntries: 1000})
	if err != nil {
		log.Fatal(err)
	}
	defer balances.Close()

	// In Redis, the hash tag keeps the two keys on one node.
	const from, to = "{ann}:current", "{ann}:savings"
	if err := balances.Set(ctx, from, 100); err != nil {
		log.Print(err)
	}
	for range 2 {
		fmt.Println(balances.Update(ctx, []string{from, to}, func(tx *shardcache.Tx[string, int]) error {
			available, _ := tx.Get(from)
			saved, _ := tx.Get(to)
			if available < 70 {
				return fmt.Errorf("only %d left", available)
			}
			tx.Set(from, available-70)
			tx.Set(to, saved+70)
			return nil
		}))
	}
	fmt.Println(balances.GetMany(ctx, []string{from, to}))
	// Output:
	// <nil>
	// only 30 left
	// map[{ann}:current:30 {ann}:savings:70] <nil>
}

func ExampleGather() {
	ctx := context.Background()
	stock, err := shardcache.New(shardcache.Options[string, int]{MaxEntries: 100_000})
	if err != nil {
		log.Fatal(err)
	}
	defer stock.Close()
	if err := stock.SetMany(ctx, map[string]int{"nuts": 12, "bolts": 30, "washers": 8}); err != nil {
		log.Print(err)
	}

	fmt.Println(shardcache.Gather(ctx, stock, 4,
		func(_ context.Context, _ string, entries iter.Seq2[string, int]) (items int, _ error) {
			for _, n := range entries {
				items += n
			}
			return items, nil
		},
		func(total, part int) int { return total + part }))
	// Output: 50 <nil>
}

// A counter in a fixed window, as for a rate limit.
func ExampleTx_TTL() {
	ctx := context.Background()
	requests, err := shardcache.New(shardcache.Options[string, int]{MaxEntries: 10_000, TTL: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	defer requests.Close()

	for range 3 {
		err := requests.Update(ctx, []string{"ann"}, func(tx *shardcache.Tx[string, int]) error {
			if count, found := tx.Get("ann"); found {
				tx.SetWithTTL("ann", count+1, tx.TTL("ann")) // the window keeps its end
			} else {
				tx.Set("ann", 1) // a new window begins
			}
			return nil
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	count, left, _, err := requests.GetWithTTL(ctx, "ann")
	fmt.Println(count, left <= time.Minute, err)
	// Output: 3 true <nil>
}
