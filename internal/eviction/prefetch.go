package eviction

import "github.com/shardcache/shardcache/internal/prefetch"

// Line returns the line of the policy that every new key writes. It needs no lock.
func (p *Policy) Line() prefetch.Line { return prefetch.At(&p.probation) }

// Next returns the hash of the entry that Victim will probably choose, or zero.
func (p *Policy) Next() uint64 {
	if p.planned == 0 {
		return 0
	}
	return p.probation.hashes[p.probation.head]
}

// Prefetch starts to fetch what Victim and Admit write when one key takes the place of another.
func (p *Policy) Prefetch(hash, victim uint64) {
	if q := &p.probation; p.planned > 0 {
		returning, _ := p.ghosts.locate(hash)
		leaving, _ := p.ghosts.locate(victim)
		head, tail := &q.hashes[q.head], &q.hashes[q.wrap(q.head+q.len)]
		prefetch.Write(prefetch.At(returning), prefetch.At(leaving), prefetch.At(head), prefetch.At(tail))
	}
}
