package strategies_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/strategies"
)

// Clients of different releases exchange these texts, so they are pinned.
var canonicalTexts = map[string]strategies.Strategy{
	"rendezvous":                        nil,
	"rendezvous(tag=none)":              strategies.WithTags(nil, strategies.Tags{}),
	"jump(tag=\"()\")":                  strategies.WithTags(strategies.Jump(), strategies.DelimitedTags('(', ')')),
	`jump(tag-regexp="(?<tag>\\d+)")`:   strategies.WithTags(strategies.Jump(), strategies.RegexpTags(`(?<tag>\d+)`)),
	"modulo":                            strategies.Modulo(strategies.CRC32),
	"modulo(hash=xxhash64)":             strategies.Modulo(strategies.XXHash),
	"twemproxy-ketama(hash=md5,tag={})": strategies.WithTags(strategies.TwemproxyKetama(strategies.MD5), strategies.RedisTags()),
	"twemproxy-modula(hash=murmur)":     strategies.TwemproxyModula(strategies.Murmur),
	"redis-rb-4(tag={})":                strategies.WithTags(strategies.RedisRB4(), strategies.RedisTags()),

	"bounded(partitions=271,replicas=20,load=1.1)": strategies.Bounded(strategies.BoundedOptions{Partitions: 271, Replicas: 20, Load: 1.1}),

	`presharded(partitions=6,hash=crc16,0-3=a,4=b,5="caf\u00e9")`: strategies.Presharded(strategies.PreshardedOptions{
		Partitions: 6, Hash: strategies.CRC16,
		Table: []strategies.PartitionRange{{First: 5, Last: 5, Node: "café"}, {First: 4, Last: 4, Node: "b"}, {First: 2, Last: 3, Node: "a"}, {First: 0, Last: 1, Node: "a"}},
	}),
	`range(7=b,"my kind:1-2"="caf\u00e9",user:0-9=a,fallback=jump(tag=none))`: strategies.WithTags(strategies.Range([]strategies.IDRange{
		{Kind: "user", Last: 9, Node: "a"}, {Kind: "my kind", First: 1, Last: 2, Node: "café"}, {First: 7, Last: 7, Node: "b"},
	}, strategies.Jump()), strategies.Tags{}),
}

func TestTextFormsPrintBack(t *testing.T) {
	nodes := named("a", "b", "café")
	for want, s := range canonicalTexts {
		text, builtin := strategies.Format(s)
		assert.True(t, builtin, want)
		assert.Equal(t, want, text)
		again, _ := strategies.Format(parse(t, want))
		assert.Equal(t, want, again)
		assert.Zero(t, compare(place(t, s, nodes), place(t, parse(t, want), nodes), 200).Moved, want)
	}
	for _, name := range strategies.Names() {
		text, _ := strategies.Format(parse(t, name))
		assert.Equal(t, name, text)
	}
}

func TestTextAsPeopleTypeIt(t *testing.T) {
	for typed, want := range map[string]string{
		" Rendezvous ( ) \r\n":                                 "rendezvous",
		"rendezvous(tag='{}')":                                 "rendezvous",
		"MODULO( Tag = Redis-RB , HASH = \"MD5\", )":           "modulo(hash=md5,tag=redis-rb)",
		"range(\n\tUser:5-5 = R0,\n\tFallback = rendezvous\n)": "range(User:5=R0)",
		"bounded(load=1.250)":                                  "bounded",
	} {
		text, _ := strategies.Format(parse(t, typed))
		assert.Equal(t, want, text)
	}
}

var badTexts = map[string]string{
	"":                                     "expected a strategy's name, but the text ends",
	"ketama":                               `unknown strategy "ketama"; want one of rendezvous`,
	"jump jump":                            `expected the end at "jump"`,
	"jump(":                                `expected a setting or ")"`,
	"jump(tag":                             `expected "=" after "tag"`,
	"jump(tag=)":                           "expected a value",
	"jump(tag={} x)":                       `expected "," or ")"`,
	"jump(tag='{})":                        "closing '",
	`jump(tag-regexp="\d")`:                "backslash doubled",
	"jump(hash=md5)":                       `jump: unknown setting "hash"`,
	"jump(0-1=a)":                          "unknown setting",
	"jump(tag=abc)":                        "want two delimiters",
	"jump(tag={},TAG={})":                  "tag is set twice",
	"jump(tag={},tag-regexp=x)":            "exclude each other",
	"jump(tag-regexp=x)":                   "has no group",
	"jump(tag-regexp='(')":                 "missing closing )",
	"modulo(hash=crc32)":                   `unknown hash "crc32"; want one of crc32a`,
	"twemproxy-ketama(hash=xxhash64)":      "want one of crc32a, fnv1a_64, md5, murmur",
	"bounded(load=0.5)":                    "load is 0.5",
	"bounded(load=NaN)":                    "load is NaN",
	"bounded(replicas=many)":               "not a valid number",
	"presharded(partitions=0)":             "partitions is 0",
	"presharded(partitions=99999999)":      "partitions is 99999999",
	"presharded(partitions=4,0-2=a,2-3=b)": "2-3=b overlaps 0-2=a",
	"presharded(partitions=4,0=a,3=b)":     "gives 1-2 to no node",
	"presharded(partitions=4,3-0=a)":       "ends before it starts",
	"presharded(first-last=node=a)":        "unknown setting",
	"cluster(0-100=a)":                     "gives 101-16383 to no node",
	"cluster(0-16384=a)":                   "lies outside 0-16383",
	"cluster(0-4294983679=a)":              "lies outside",
	"range":                                "the table is empty",
	"range(user:0-9=a,user:9-12=b)":        "user:9-12=b overlaps user:0-9=a",
	"range(user:9-0=a)":                    "ends before it starts",
	"range(user:a-z=a)":                    "neither KIND:FIRST-LAST nor fallback",
	"range(1=a,fallback=range(2=a))":       "another range",
	"range(fallback=jump,fallback=jump)":   "set twice",
}

func TestBadText(t *testing.T) {
	for text, want := range badTexts {
		s, err := strategies.Parse(text)
		assert.ErrorContains(t, err, want, text)
		assert.Nil(t, s)
	}
	_, err := strategies.Parse(strings.Repeat(" ", strategies.MaxTextLength) + "jump")
	assert.ErrorContains(t, err, "longer than")
}

func FuzzParse(f *testing.F) {
	for text := range canonicalTexts {
		f.Add(text, "user:{1}")
	}
	for text := range badTexts {
		f.Add(text, "")
	}
	nodes := named("a", "b", "café")
	f.Fuzz(func(t *testing.T, text, key string) {
		s, err := strategies.Parse(text)
		if err != nil {
			return
		}
		printed, builtin := strategies.Format(s)
		require.True(t, builtin)
		again, _ := strategies.Format(parse(t, printed))
		require.Equal(t, printed, again)
		if p, err := strategies.New(s, nodes); err == nil {
			q := place(t, parse(t, printed), nodes)
			require.Equal(t, p.Locate(key), q.Locate(key))
			require.ElementsMatch(t, []string{"a", "b", "café"}, rankedNames(p, key))
		}
	})
}
