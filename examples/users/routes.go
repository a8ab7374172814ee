package main

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/shardcache/shardcache"
)

// maxBodySize also keeps a name short enough for a tag.
const maxBodySize = 256

func routes(users *users) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /users/{id}", withID(func(w http.ResponseWriter, r *http.Request, id int64) {
		user, err := users.get(r.Context(), id)
		reply(w, user, err)
	}))
	mux.HandleFunc("GET /users", func(w http.ResponseWriter, r *http.Request) {
		name := r.FormValue("name")
		if name == "" || len(name) > maxBodySize {
			http.Error(w, "want a name of up to 256 bytes, like /users?name=first", http.StatusBadRequest)
			return
		}
		list, err := users.named(r.Context(), name)
		reply(w, list, err)
	})
	mux.HandleFunc("PUT /users/{id}", withID(func(w http.ResponseWriter, r *http.Request, id int64) {
		var user User
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodySize)).Decode(&user); err != nil || user.Name == "" {
			http.Error(w, `want a body of up to 256 bytes, like {"name": "first"}`, http.StatusBadRequest)
			return
		}
		user.ID = id
		reply(w, user, users.put(r.Context(), user))
	}))
	mux.HandleFunc("GET /stats", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, users.cache.Stats(), nil)
	})
	return mux
}

func withID(handle func(http.ResponseWriter, *http.Request, int64)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
		if err != nil {
			http.Error(w, "the id must be an integer", http.StatusBadRequest)
			return
		}
		handle(w, r, id)
	}
}

func reply[T any](w http.ResponseWriter, body T, err error) {
	switch {
	case errors.Is(err, shardcache.ErrNotFound):
		http.Error(w, "no such user", http.StatusNotFound)
	case err != nil:
		slog.Error("a request failed", "error", err)
		http.Error(w, "internal error", http.StatusInternalServerError)
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
	}
}
