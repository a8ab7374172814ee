// Command soak runs client processes and real servers under random faults. See docs/soak.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/shardcache/shardcache/internal/testkit/soak"
	"github.com/shardcache/shardcache/redisbackend"
)

func main() {
	soak.Main()
	var config soak.Config
	flag.DurationVar(&config.Duration, "duration", time.Minute, "the time after which no round begins")
	flag.Uint64Var(&config.Seed, "seed", 1, "chooses the faults")
	flag.Func("mode", "remap (the default) or fixed", func(name string) error {
		for _, config.Mode = range []redisbackend.Mode{redisbackend.Remap, redisbackend.Fixed} {
			if strings.EqualFold(name, config.Mode.String()) {
				return nil
			}
		}
		return errors.New("want remap or fixed")
	})
	if flag.Parse(); flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "unexpected argument %q\n", flag.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := soak.Run(ctx, config, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "\nFAIL:", err)
		os.Exit(1)
	}
	fmt.Println("\nPASS: no stale read, no stuck call, no growth")
}
