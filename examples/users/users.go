package main

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/shardcache/shardcache"
	"github.com/shardcache/shardcache/store"
)

const schema = `CREATE TABLE IF NOT EXISTS users (id INTEGER PRIMARY KEY, name TEXT NOT NULL)`

// A User is a row of the table.
type User struct {
	ID   int64  `json:"id"`
	Name string `json:"name"`
}

// users is the table with its caches.
type users struct {
	db    *sql.DB
	cache *shardcache.Cache[int64, User]
	lists *shardcache.Cache[string, []User] // by name
	// tags say what the entries of both caches depend on.
	tags *shardcache.Tags
	// loader is load, bound once: writing u.load in get would allocate on every hit.
	loader func(context.Context, int64) (User, error)
}

func userTag(id int64) string    { return "user:" + strconv.FormatInt(id, 10) }
func nameTag(name string) string { return "name:" + name }

// newUsers caches in the process alone if remote is nil.
func newUsers(db *sql.DB, remote store.Store) (u *users, err error) {
	u = &users{db: db}
	u.loader = u.load
	if u.tags, err = shardcache.NewTags(shardcache.TagOptions{Remote: remote, Name: "users"}); err != nil {
		return nil, err
	}
	u.cache, err = shardcache.New(shardcache.Options[int64, User]{
		Remote:      remote,
		Name:        "users",
		MaxEntries:  100_000,
		TTL:         10 * time.Minute,
		TTLJitter:   0.1,         // entries loaded together do not expire together
		NotFoundTTL: time.Minute, // unknown ids do not reach the database each time
		LoadTimeout: 5 * time.Second,
		Tags:        u.tags,
		TagFunc:     func(id int64, _ User, _ bool) []string { return []string{userTag(id)} },
	})
	if err != nil {
		return nil, err
	}
	u.lists, err = shardcache.New(shardcache.Options[string, []User]{
		Remote:     remote,
		Name:       "lists",
		MaxEntries: 1000,
		TTL:        10 * time.Minute,
		Tags:       u.tags,
		// A list changes when one of its users does, or when another takes its name.
		TagFunc: func(name string, list []User, _ bool) []string {
			tags := []string{nameTag(name)}
			for _, user := range list {
				tags = append(tags, userTag(user.ID))
			}
			return tags
		},
	})
	return u, err
}

func (u *users) close() error { return errors.Join(u.cache.Close(), u.lists.Close()) }

// get returns shardcache.ErrNotFound if there is no such user.
func (u *users) get(ctx context.Context, id int64) (User, error) {
	return u.cache.GetOrLoad(ctx, id, u.loader)
}

// load runs once for all the requests that miss together, in whichever replica.
func (u *users) load(ctx context.Context, id int64) (User, error) {
	user := User{ID: id}
	err := u.db.QueryRowContext(ctx, `SELECT name FROM users WHERE id = ?`, id).Scan(&user.Name)
	if errors.Is(err, sql.ErrNoRows) {
		return User{}, shardcache.ErrNotFound
	}
	return user, err
}

// named returns the first hundred users of a name.
func (u *users) named(ctx context.Context, name string) ([]User, error) {
	return u.lists.GetOrLoad(ctx, name, func(ctx context.Context, name string) ([]User, error) {
		rows, err := u.db.QueryContext(ctx, `SELECT id FROM users WHERE name = ? ORDER BY id LIMIT 100`, name)
		if err != nil {
			return nil, err
		}
		defer rows.Close()
		list := []User{}
		for rows.Next() {
			user := User{Name: name}
			if err := rows.Scan(&user.ID); err != nil {
				return nil, err
			}
			list = append(list, user)
		}
		return list, rows.Err()
	})
}

// put writes the row, and then invalidates all that shows it. It need not know the old name.
// A Set would let two writers reach the database in one order and the cache in the other.
func (u *users) put(ctx context.Context, user User) error {
	_, err := u.db.ExecContext(ctx, `REPLACE INTO users (id, name) VALUES (?, ?)`, user.ID, user.Name)
	// Also after an error, since a write can fail and yet have been committed.
	if err := u.tags.Invalidate(ctx, userTag(user.ID), nameTag(user.Name)); err != nil {
		// The cache goes on trying, so this need not fail the request.
		slog.Warn("the cache has yet to drop a user", "error", err)
	}
	return err
}
