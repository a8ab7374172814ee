package remote

import (
	"bytes"
	"context"
	"errors"

	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/expiry"
	"github.com/shardcache/shardcache/internal/load"
	"github.com/shardcache/shardcache/store"
)

// A lookup is one call's questions to the store. It answers the requests that it can, and
// copies those answers into the tier.
type lookup[K comparable, V any] struct {
	cache *Cache[K, V]
	// timed says that the caller wants the time left. Nobody watches such a lookup, so it makes no copies.
	timed bool
	// loading says that a loader answers for the keys that the store does not.
	loading  bool
	requests []load.Request[K, V]
	keys     []keyState // by request
	// counted says that the first look, which is the one in Stats, has been made.
	counted bool

	// one spares a lookup of one key further allocations.
	one struct {
		request [1]load.Request[K, V]
		key     [1]keyState
		text    [1]string
		found   [1]store.Found
	}
}

// keyState is what a lookup knows of one key.
type keyState struct {
	text  string
	found store.Found
	// tags go with a copy of what was found.
	tags []*engine.Tag
	// asked says that the latest look included the key, and version is the tier's from before it.
	asked   bool
	version uint32
	// changes is the store's count from before the latest look, under a grace period.
	changes uint32
	// claims counts the claims that the key was seen under, and token is the latest.
	claims int
	token  store.Token
	// gaveUp says that the call stopped waiting for another process's load.
	gaveUp bool
}

// begin gives each pending request the text of its key.
func (l *lookup[K, V]) begin(requests []load.Request[K, V]) {
	if l.requests, l.keys = requests, l.one.key[:]; len(requests) != 1 {
		l.keys = make([]keyState, len(requests))
	}
	for i := range requests {
		if r := &requests[i]; r.Pending() {
			var err error
			if l.keys[i].text, err = l.cache.begin(r.Key); err != nil {
				r.Err = err
			}
		}
	}
}

func (c *Cache[K, V]) readOne(ctx context.Context, key K, timed bool) *lookup[K, V] {
	l := &lookup[K, V]{cache: c, timed: timed}
	l.one.request[0] = load.NewRequest[K, V](key)
	l.begin(l.one.request[:])
	l.read(ctx)
	return l
}

func (l *lookup[K, V]) onlyResult() (none V, found bool, err error) {
	if r := &l.requests[0]; !r.Absent() {
		return r.Value, r.Err == nil, r.Err
	}
	return none, false, nil
}

// read is a lookup for a caller that has no loader. In a bare store, a key that a look
// cannot reach is no miss. It gets a plain read, which waits longer and gives the cause.
func (l *lookup[K, V]) read(ctx context.Context) {
	if l.look(ctx); !l.cache.terms.Bare {
		return
	}
	var unreached []int
	var texts []string
	for i := range l.requests {
		if r := &l.requests[i]; r.Pending() && r.Uncoordinated {
			unreached, texts = append(unreached, i), append(texts, l.keys[i].text)
		}
	}
	if len(unreached) == 0 {
		return
	}
	stored := make([][]byte, len(texts))
	eachFailure(unreached, l.namespace().GetMany(ctx, texts, stored), func(i int, err error) { l.requests[i].Err = err })
	for n, i := range unreached {
		if l.requests[i].Pending() && stored[n] != nil {
			l.apply(i, store.Found{State: store.Present, Value: stored[n]})
		}
	}
}

// look asks the store about the requests that have neither an outcome nor a job.
func (l *lookup[K, V]) look(ctx context.Context) {
	c, texts, found := l.cache, l.questions(), l.one.found[:]
	if len(texts) == 0 {
		return
	}
	if clear(found); len(texts) > 1 {
		found = make([]store.Found, len(texts))
	}
	var asked expiry.Time
	if c.tier != nil {
		asked = c.now()
	}
	err := c.entries.Err()
	var held [][]*engine.Tag
	silent := false // the store had time to answer, and did not
	if err == nil {
		silent = c.config.StaleIfOffline > 0 && ctx.Err() == nil
		held, err = l.ask(ctx, texts, found)
		silent = silent && errors.Is(err, context.DeadlineExceeded)
	}

	var removed engine.Removals[K, V]
	defer c.entries.Notify(&removed)
	var hits, misses int64
	for i := range l.requests {
		r, k := &l.requests[i], &l.keys[i]
		if !k.asked {
			continue
		}
		if err == nil {
			l.apply(i, found[0])
			if found = found[1:]; held != nil {
				k.tags, held = held[0], held[1:]
			}
		}
		offline := !l.counted && (silent || err == nil && k.found.State == store.Unreachable)
		if c.tier != nil && c.tier.outage != nil && c.tier.outage.answer(r, k, offline, &removed) {
			continue
		}
		switch {
		case err != nil:
			r.Fail(err)
		case r.Pending():
			misses++
		case r.Err == nil || r.Absent():
			if hits++; c.tier != nil && !l.timed {
				c.tier.copy(r, k, asked, &removed)
			}
		}
	}
	l.count(hits, misses)
}

// questions marks the keys that the next look is about, and returns their texts.
func (l *lookup[K, V]) questions() []string {
	c, texts := l.cache, l.one.text[:0]
	if len(l.requests) > 1 {
		texts = make([]string, 0, len(l.requests))
	}
	for i := range l.requests {
		r, k := &l.requests[i], &l.keys[i]
		if k.asked = r.Unassigned() && !r.Uncoordinated; !k.asked {
			continue
		}
		if texts = append(texts, k.text); c.tier != nil {
			k.version = c.tier.version(r.Key)
		}
		if c.config.Spec.Grace > 0 {
			k.changes = c.namespace.Changes(k.text)
		}
	}
	return texts
}

func (l *lookup[K, V]) count(hits, misses int64) {
	if l.counted {
		return
	}
	if l.counted = true; hits > 0 {
		l.cache.hits.Add(hits)
	}
	if misses > 0 {
		l.cache.misses.Add(misses)
	}
}

// apply records what the store holds for a request, and answers the request if that can.
func (l *lookup[K, V]) apply(i int, found store.Found) {
	r, k := &l.requests[i], &l.keys[i]
	if found.Loading != 0 && found.Loading != k.token {
		k.claims, k.token = k.claims+1, found.Loading
	}
	switch k.found, r.HasStale = found, found.State == store.Stale; found.State {
	case store.Present:
		if l.cache.tier != nil && !l.timed {
			// A value may point into these bytes, and its copy would keep the whole reply unseen by MaxBytes.
			found.Value = bytes.Clone(found.Value)
		}
		switch value, ok, err := l.cache.decode(found.Value); {
		case err != nil && l.loading:
			r.Uncoordinated = true // the value is not ours to replace, but the loader can answer
		case ok || err != nil:
			r.Value, r.Err = value, err
		}
	case store.NotFound:
		r.Err = load.ErrNotFound
	case store.Unreachable:
		r.Uncoordinated = true
		l.cache.unreachable.Add(1)
	}
}

func (l *lookup[K, V]) namespace() store.Namespace {
	if l.timed {
		namespace, _ := l.cache.timed() // the caller has checked the error
		return namespace
	}
	return l.cache.namespace
}
