package strategies

import (
	"cmp"
	"crypto/md5"
	"encoding/binary"
	"slices"
)

// TwemproxyKetama places keys as twemproxy's "distribution: ketama" does. The
// default hash is FNV1a64. For a pool with a hash_tag, add [WithTags]. Name each
// node as the pool does, or else "host:port", or "host" if the port is 11211.
func TwemproxyKetama(hash Hash) Strategy { return newSpec(ketama).withHash(hash) }

// TwemproxyModula is TwemproxyKetama for "distribution: modula".
func TwemproxyModula(hash Hash) Strategy { return newSpec(modula).withHash(hash) }

// RedisRB4 places keys as Redis::Distributed in redis-rb 4 does, by its own rule
// for hash tags. Name each node by its id, or else "redis://host:port/db".
// Weights must be equal. It is ordered only in that the later of two nodes owns
// a point that they share.
func RedisRB4() Strategy { return newSpec(redisRB4) }

// RedisRB5 is RedisRB4 for redis-rb 5. From redis-client 0.21 on, the name of a
// node with no id leaves out "/0".
func RedisRB5() Strategy { return newSpec(redisRB5) }

// PredisHashRing places keys as Predis's default distributor does. Name each
// node "host:port". It is ordered only in that the later of two nodes owns a
// point that they share.
func PredisHashRing() Strategy { return newSpec(predisHashRing) }

// PredisKetama is PredisHashRing for Predis's KetamaRing.
func PredisKetama() Strategy { return newSpec(predisKetama) }

var ketama = twemproxyAlgorithm("twemproxy-ketama", ringRecipe{
	order: twemproxyOrder, separator: '-', points: ketamaPoints,
	labels: func(weight, total int64, n int) int {
		// Each conversion rounds as twemproxy's floats do: 25 equal nodes get 39.
		share := float32(weight) / float32(total)
		return int(float32(float32(share*160) / 4 * float32(n)))
	},
}.build)

var modula = twemproxyAlgorithm("twemproxy-modula", func(_ *spec, p *Placement) error {
	line := &weightLine{nodes: twemproxyOrder(p.nodes)}
	for _, i := range line.nodes {
		line.total += uint64(p.nodes[i].Weight)
		line.lasts = append(line.lasts, line.total-1)
	}
	p.picker = line
	return nil
})

var redisRB4 = redisRBAlgorithm("redis-rb-4", crc32Point)

var redisRB5 = redisRBAlgorithm("redis-rb-5", func(dst []uint32, label []byte) []uint32 {
	digest := md5.Sum(label)
	return append(dst, binary.BigEndian.Uint32(digest[:]))
})

var predisHashRing = &algorithm{
	name: "predis-hashring", hash: CRC32, tags: RedisTags(), weighted: true, weight: 100,
	build: ringRecipe{
		order: lastFirst, separator: ':', points: crc32Point, downward: true,
		labels: func(weight, total int64, n int) int {
			return int((2*weight*int64(n)*128 + total) / (2 * total)) // halves round up
		},
	}.build,
}

var predisKetama = &algorithm{
	name: "predis-ketama", hash: MD5, tags: RedisTags(), weighted: true, weight: 100,
	build: ringRecipe{
		order: lastFirst, separator: '-', points: ketamaPoints,
		labels: func(weight, total int64, n int) int {
			// PHP's doubles: 49 equal nodes get 39.
			return int(float64(float64(weight)/float64(total)*float64(n)) * 40)
		},
	}.build,
}

func twemproxyAlgorithm(name string, build func(*spec, *Placement) error) *algorithm {
	return &algorithm{
		name: name, options: []string{optionHash}, hash: FNV1a64, weighted: true,
		hashes: []Hash{FNV1a64, CRC32, MD5, Murmur},
		build: func(s *spec, p *Placement) error {
			p.emptyHashesToZero = true
			return build(s, p)
		},
	}
}

func redisRBAlgorithm(name string, points func([]uint32, []byte) []uint32) *algorithm {
	return &algorithm{name: name, hash: CRC32, tags: Tags{rule: tagsRedisRB}, build: ringRecipe{
		order: lastFirst, separator: ':', points: points, downward: true,
		labels: func(int64, int64, int) int { return 160 },
	}.build}
}

func twemproxyOrder(nodes []Node) []int {
	return sortedIndexes(nodes, func(a, b Node) int {
		return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), compareNames(a, b))
	})
}

func lastFirst(nodes []Node) []int {
	order := make([]int, len(nodes))
	for i := range order {
		order[i] = len(nodes) - 1 - i
	}
	return order
}

func crc32Point(dst []uint32, label []byte) []uint32 { return append(dst, crc32IEEE(label)) }

func ketamaPoints(dst []uint32, label []byte) []uint32 {
	digest := md5.Sum(label)
	for word := range slices.Chunk(digest[:], 4) {
		dst = append(dst, binary.LittleEndian.Uint32(word))
	}
	return dst
}

// A weightLine gives each node as many consecutive positions as its weight.
type weightLine struct {
	nodes []int
	lasts []uint64 // each node's last position
	total uint64
}

func (l *weightLine) pick(hash uint64) int {
	position := hash % l.total
	if l.total == uint64(len(l.nodes)) {
		return l.nodes[position]
	}
	i, _ := slices.BinarySearch(l.lasts, position)
	return l.nodes[i]
}
