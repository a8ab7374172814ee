package soak

import (
	"context"
	"math/rand/v2"
	"strconv"

	"github.com/shardcache/shardcache"
)

// rowsPerShelf share a tag, beside the one that each has to itself.
const rowsPerShelf = 4

// tagged are the caches whose rows change only through Invalidate.
type tagged struct {
	tags   *shardcache.Tags
	access *access
	caches []*cache
}

func tagsOfRow(id int, _ record, _ bool) []string {
	return []string{"row:" + strconv.Itoa(id), "shelf:" + strconv.Itoa(id/rowsPerShelf)}
}

// openTagged opens a cache in the store, one in two tiers, and one in the process alone.
func (s *service) openTagged(in *access) (_ *tagged, err error) {
	t := &tagged{access: in}
	if t.tags, err = shardcache.NewTags(shardcache.TagOptions{Remote: in.store, Name: "soak"}); err != nil {
		return nil, err
	}
	options := []shardcache.Options[int, record]{s.rowOptions(in, false), s.rowOptions(in, true), s.rowOptions(in, true)}
	options[2].Remote = nil
	for _, o := range options {
		// A tag's record lasts twice as long as its entries.
		o.Name, o.Tags, o.TagFunc, o.TTL, o.NotFoundTTL = "tagged", t.tags, tagsOfRow, rowTTL/2, rowTTL/2
		c, err := s.open(in, o)
		if err != nil {
			return nil, err
		}
		c.firstRow, t.caches = rows, append(t.caches, c)
	}
	return t, nil
}

func (s *service) readTagged(r *rand.Rand, t *tagged) error {
	c := t.caches[r.IntN(len(t.caches))]
	before := c.Stats().Hits
	err := s.read(r, c)
	s.tally.add(taggedHits, int(c.Stats().Hits-before))
	return err
}

// invalidate changes some rows, and invalidates one tag of each.
func (s *service) invalidate(r *rand.Rand, t *tagged) error {
	versions := map[int]uint32{}
	var tags []string
	for _, id := range pick(r, r.IntN(4) > 0, 3) {
		if version, ok := s.ledger.take(rows+id, s.index); ok {
			versions[rows+id], tags = version, append(tags, tagsOfRow(rows+id, record{}, true)[r.IntN(2)])
		}
	}
	acknowledged, err := s.attempt(r, updating, "Invalidate", func(ctx context.Context) error { return t.tags.Invalidate(ctx, tags...) })
	for id, version := range versions {
		o := failed
		if acknowledged {
			o = landed
			t.access.floors[id].Store(version)
			s.tally.add(invalidations, 1)
		}
		s.ledger.release(id, o)
	}
	return err
}
