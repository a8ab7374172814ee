package remote

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/shardcache/shardcache/internal/encode"
	"github.com/shardcache/shardcache/internal/engine"
	"github.com/shardcache/shardcache/internal/load"
	"github.com/shardcache/shardcache/store"
)

const renewEvery = store.TokenLife / 4

// A claim is a load's hold on keys in the store.
//
// Until the store has answered, it is listed in Cache.pendingClaims. Callers that want
// one of its keys then join the load, and send no claim of their own. It is taken off
// that list before the loader is called, so what that reads is no older than their calls.
type claim[K comparable, V any] struct {
	cache *Cache[K, V]
	load  *load.Load[K, V]
	token store.Token
	// These run in parallel. They list the keys that are wanted, and then those that were won.
	jobs    []int
	texts   []string
	found   []store.Found
	decided chan struct{}
}

// A claimedKey finds a load of this process from what the store shows of it. A
// caller that saw the token knows that no write has overtaken the load, in any process.
type claimedKey struct {
	token store.Token
	text  string
}

// Claim implements [load.Coordinator].
func (c *Cache[K, V]) Claim(l *load.Load[K, V]) load.Claim {
	return &claim[K, V]{cache: c, load: l, token: store.Token(rand.Uint64() | 1), decided: make(chan struct{})}
}

func (cl *claim[K, V]) want(job int, k *keyState) {
	cl.jobs, cl.texts, cl.found = append(cl.jobs, job), append(cl.texts, k.text), append(cl.found, k.found)
}

func (cl *claim[K, V]) job(i int) load.JobRef[K, V] {
	return load.JobRef[K, V]{Load: cl.load, Index: cl.jobs[i]}
}

// Decided implements [load.Claim].
func (cl *claim[K, V]) Decided() <-chan struct{} { return cl.decided }

// Acquire implements [load.Claim]. It asks the store for the keys, and holds on to those that it gets.
func (cl *claim[K, V]) Acquire() {
	defer close(cl.decided)
	c, l := cl.cache, cl.load
	if l.Refreshing {
		cl.wantDue()
	}
	if len(cl.jobs) == 0 {
		return
	}
	// Others here may see the token before the store's answer arrives.
	for i, text := range cl.texts {
		c.claims.Store(claimedKey{cl.token, text}, cl.job(i))
	}
	sent, answered := !l.Ended(), false
	if sent {
		answered = c.namespace.Claim(l, cl.token, cl.texts, cl.found) == nil
	}
	won := 0
	var unanswered []string
	for i, text := range cl.texts {
		c.pendingClaims.Compute(text, func(job load.JobRef[K, V], found bool) (_ load.JobRef[K, V], remove bool) {
			return job, !found || job.Load == l
		})
		if answered && cl.found[i].Loading == cl.token {
			l.Jobs[cl.jobs[i]].Wanted = true
			cl.jobs[won], cl.texts[won] = cl.jobs[i], text
			won++
			continue
		}
		c.claims.Delete(claimedKey{cl.token, text})
		unreachable := answered && cl.found[i].State == store.Unreachable
		if unreachable || sent && !answered {
			unanswered = append(unanswered, text)
		}
		if unreachable && !l.Refreshing {
			c.unreachable.Add(1)
			l.Jobs[cl.jobs[i]].Uncoordinated = true
			cl.job(i).Reserve(c.sharing(text, nil))
		}
	}
	if len(unanswered) > 0 {
		cl.releaseLater(unanswered)
	}
	if cl.jobs, cl.texts, cl.found = cl.jobs[:won], cl.texts[:won], nil; won > 0 {
		go cl.hold()
	}
}

// wantDue picks the keys of a refresh that no other process has seen to.
func (cl *claim[K, V]) wantDue() {
	requests := make([]load.Request[K, V], len(cl.load.Jobs))
	for i := range requests {
		requests[i] = load.NewRequest[K, V](cl.load.Jobs[i].Key)
	}
	l := &lookup[K, V]{cache: cl.cache, loading: true, counted: true}
	l.begin(requests)
	l.look(cl.load)
	for i := range l.keys {
		if k := &l.keys[i]; cl.cache.due(&k.found) {
			cl.want(i, k)
		}
	}
}

// releaseLater takes back claims that may land when a stall ends. Every process
// would otherwise wait out their life, for a load that will never fill.
func (cl *claim[K, V]) releaseLater(texts []string) {
	time.AfterFunc(renewEvery, func() {
		if cl.cache.entries.Err() == nil {
			_ = cl.cache.namespace.Release(context.Background(), cl.token, texts)
		}
	})
}

// hold renews a claim while its load runs, and gives it up if that is cut short.
func (cl *claim[K, V]) hold() {
	ticker := time.NewTicker(renewEvery)
	defer ticker.Stop()
	for {
		// A claim that is not renewed or released runs out, so errors need no handling.
		select {
		case <-ticker.C:
			_ = cl.cache.namespace.Renew(cl.load, cl.token, cl.texts)
		case <-cl.load.Done():
			if cl.load.Cause() != nil {
				_ = cl.cache.namespace.Release(context.WithoutCancel(cl.load), cl.token, cl.texts)
			}
			return
		}
	}
}

// Finish implements [load.Claim]. Claimed keys go to the store, and uncoordinated ones to the tier.
func (cl *claim[K, V]) Finish() {
	c, l := cl.cache, cl.load
	if len(cl.jobs) > 0 && !l.Ended() {
		cl.fill()
	}
	if c.tier == nil || l.Refreshing {
		l.CancelReservations()
		return
	}
	l.Commit(func(key K, d engine.Draft) (engine.Draft, bool) {
		text, err := c.keyText(key)
		c.tier.endUnguarded(&d, l.Started())
		return d, err == nil && c.tier.takes(key, text)
	})
}

// fill stores the outcomes of the claimed jobs, and frees their keys.
func (cl *claim[K, V]) fill() {
	c, room := cl.cache, encode.Borrow()
	defer room.Return()
	var fills []store.Fill
	var unfilled []string
	for i, text := range cl.texts {
		if fill, ok := cl.fillOf(&cl.load.Jobs[cl.jobs[i]], room); ok && (fill.TTL > 0 || c.mayDrop()) {
			fill.Key = text
			fills = append(fills, fill)
		} else {
			unfilled = append(unfilled, text)
		}
	}
	if len(fills) > 0 {
		_ = c.namespace.Fill(cl.load, cl.token, fills)
	}
	if len(unfilled) > 0 {
		_ = c.namespace.Release(cl.load, cl.token, unfilled)
	}
}

// fillOf reports false for a job that failed, or whose tags could not be checked.
func (cl *claim[K, V]) fillOf(job *load.Job[K, V], room *encode.Arena) (fill store.Fill, ok bool) {
	if fill.NotFound, fill.TTL, ok = cl.load.Outcome(job); !ok || fill.TTL <= 0 {
		return fill, ok
	}
	if job.Tagging != nil && job.Tagging.Header == nil {
		return fill, false
	}
	c := cl.cache
	var err error
	if !fill.NotFound {
		fill.Value, err = c.encode(room, job.Value)
	}
	if err == nil && job.Tagging != nil {
		fill, err = sealFill(fill, job.Tagging)
	}
	if err != nil {
		// The callers get the value all the same, and any old one is out of date.
		c.unstorable.Warn(c.entries.Log(), "shardcache: a loaded value cannot be stored", "cache", c.config.Spec.Name, "error", err)
		return store.Fill{}, true
	}
	return fill, true
}

// Release implements [load.Claim].
func (cl *claim[K, V]) Release() {
	for _, text := range cl.texts {
		cl.cache.claims.Delete(claimedKey{cl.token, text})
	}
}
