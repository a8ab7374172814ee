// Command soak runs client processes and real servers under random faults. See docs/design/soak.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/shardcache/shardcache/internal/testkit/soak"
)

func main() {
	soak.Main()
	var config soak.Config
	flag.DurationVar(&config.Duration, "duration", time.Minute, "the time after which no round begins")
	flag.Uint64Var(&config.Seed, "seed", 1, "chooses the faults")
	flag.Float64Var(&config.Rate, "rate", 1, "the share of the full rate of calls, from 0.1 to 1")
	list := flag.String("mode", "remap", "modes to run at once, with commas between them, or all: "+strings.Join(soak.Modes(), ", "))
	if flag.Parse(); flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "unexpected argument %q\n", flag.Arg(0))
		os.Exit(2)
	}

	modes := strings.Split(*list, ",")
	if strings.EqualFold(*list, "all") {
		modes = soak.Modes()
	}
	var configs []soak.Config
	for _, mode := range modes {
		config.Mode = strings.TrimSpace(mode)
		if err := config.Check(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(2)
		}
		configs = append(configs, config)
	}
	if !run(configs) {
		os.Exit(1)
	}
}

// run reports whether every soak passed. One that fails does not end the others.
func run(configs []soak.Config) (passed bool) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	errs := make([]error, len(configs))
	var running sync.WaitGroup
	for i, config := range configs {
		running.Go(func() {
			if errs[i] = soak.Run(ctx, config, os.Stdout); errs[i] != nil {
				fmt.Fprintf(os.Stderr, "%s failed: %v\n\n", config.Mode, errs[i])
			}
		})
	}
	running.Wait()
	passed = true
	for i, config := range configs {
		if errs[i] == nil {
			fmt.Println("PASS", config.Mode)
		} else {
			summary, _, _ := strings.Cut(errs[i].Error(), "\n")
			fmt.Printf("FAIL %s: %s\n", config.Mode, summary)
			passed = false
		}
	}
	return passed
}
