package membership

import (
	"encoding/binary"
	"strconv"
	"sync"
	"unique"

	"github.com/cespare/xxhash/v2"
	"github.com/fxamacker/cbor/v2"

	"github.com/shardcache/shardcache/strategies"
)

const (
	// maxStrategyText bounds what a view carries. A strategy with a longer text
	// is known to other clients by its hash alone, like a custom one.
	maxStrategyText = 256 << 10
	// sampleKeys is the number of keys whose owners go into a fingerprint.
	sampleKeys = 256
)

// A Placement is a strategy and a node list, in a form that clients can compare
// and, for built-in strategies, rebuild.
type Placement struct {
	subject subject
	nodes   []subject
	// ranking returns nil for another client's placement that cannot be rebuilt.
	// Building can be slow and is seldom needed, so it waits for the first key.
	ranking func() *strategies.Placement
}

type (
	description struct {
		_           struct{} `cbor:",toarray"`
		Parsable    bool     // whether Strategy is a text form, or only a label
		Strategy    cbor.ByteString
		Nodes       []describedNode
		Fingerprint uint64
	}
	describedNode struct {
		_      struct{} `cbor:",toarray"`
		Name   cbor.ByteString
		Weight int
	}
)

// NewPlacement applies a strategy to nodes. Custom strategies count as equal if
// their labels are; built-in ones need no label.
func NewPlacement(strategy strategies.Strategy, label string, nodes []strategies.Node) (*Placement, error) {
	ranking, err := strategies.New(strategy, nodes)
	if err != nil {
		return nil, err
	}
	text, parsable := strategies.Format(strategy)
	if !parsable {
		text = label
	}
	if len(text) > maxStrategyText {
		text, parsable = strconv.FormatUint(xxhash.Sum64String(text), 16), false
	}
	d := description{Parsable: parsable, Strategy: cbor.ByteString(text), Fingerprint: fingerprint(ranking)}
	p := &Placement{ranking: func() *strategies.Placement { return ranking }}
	for _, node := range ranking.Nodes() {
		d.Nodes = append(d.Nodes, describedNode{Name: cbor.ByteString(node.Name), Weight: node.Weight})
		p.nodes = append(p.nodes, nodeSubject(node.Name))
	}
	p.subject = subject{isPlacement: true, name: unique.Make(string(mustMarshal(d)))}
	return p, nil
}

// Shares returns the part of some sample keys that each node owns.
func (p *Placement) Shares(up []bool, samples int) []float64 {
	shares := make([]float64, len(p.nodes))
	var above []int
	for i := range samples {
		var owner int
		if owner, above = p.ranking().Route(strconv.Itoa(i), up, above[:0]); owner >= 0 {
			shares[owner]++
		}
	}
	for i := range shares {
		shares[i] /= float64(samples)
	}
	return shares
}

// A Builder puts off the building of another client's placement. The function that
// it returns is called for every key, from any goroutine. It may give nil until
// build has returned, and from then on gives what build did.
type Builder func(build func() *strategies.Placement) func() *strategies.Placement

// describedPlacement returns the placement that a view mentions.
func describedPlacement(s subject) *Placement {
	var d description
	if cbor.Unmarshal([]byte(s.name.Value()), &d) != nil {
		d = description{}
	}
	p := &Placement{subject: s, ranking: sync.OnceValue(d.build)}
	for _, node := range d.Nodes {
		p.nodes = append(p.nodes, nodeSubject(string(node.Name)))
	}
	return p
}

func (d description) build() *strategies.Placement {
	if !d.Parsable {
		return nil
	}
	strategy, err := strategies.Parse(string(d.Strategy))
	if err != nil {
		return nil // it comes from a later release
	}
	nodes := make([]strategies.Node, len(d.Nodes))
	for i, node := range d.Nodes {
		nodes[i] = strategies.Node{Name: string(node.Name), Weight: node.Weight}
	}
	ranking, err := strategies.New(strategy, nodes)
	if err != nil || fingerprint(ranking) != d.Fingerprint {
		return nil
	}
	return ranking
}

// fingerprint hashes the owners of some keys. It proves nothing, but it catches
// most custom strategies that changed and kept their label.
func fingerprint(ranking *strategies.Placement) uint64 {
	var owners []byte
	for i := range sampleKeys {
		owners = binary.AppendVarint(owners, int64(sampleOwner(ranking, strconv.Itoa(i*i*i))))
	}
	return xxhash.Sum64(owners)
}

// sampleOwner allows for custom strategies that panic on keys unlike their own.
func sampleOwner(ranking *strategies.Placement, key string) (owner int) {
	defer func() {
		if recover() != nil {
			owner = -1
		}
	}()
	return ranking.Owner(key)
}
