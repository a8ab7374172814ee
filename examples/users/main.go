// Command users is an HTTP service that caches a SQLite table. Alone it caches in
// its own memory. With -redis, any number of replicas share a cache in Redis, and
// each keeps a local tier.
package main

import (
	"context"
	"database/sql"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/shardcache/shardcache/redisbackend"
	"github.com/shardcache/shardcache/store"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "the `address` to serve on")
	database := flag.String("db", "users.db", "the SQLite `file`, which is made if need be")
	redis := flag.String("redis", "", "the `URL` of Redis: one endpoint, a Cluster or Sentinels")
	flag.Parse()

	if err := run(*listen, *database, *redis); err != nil {
		slog.Error(err.Error())
		os.Exit(1)
	}
}

func run(listen, database, redis string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	db, err := sql.Open("sqlite3", database)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return err
	}

	// This is all that differs between one process and a fleet.
	var remote store.Store
	if redis != "" {
		backend, err := redisbackend.New(ctx, redisbackend.Options{URL: redis})
		if err != nil {
			return err
		}
		defer backend.Close()
		remote = backend
	}
	users, err := newUsers(db, remote)
	if err != nil {
		return err
	}
	defer users.close()

	return serve(ctx, listen, routes(users))
}

// serve returns once ctx has ended, and the requests in progress have too.
func serve(ctx context.Context, address string, handler http.Handler) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	slog.Info("listening", "address", listener.Addr())
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return server.Shutdown(ctx)
}
