package store_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/shardcache/shardcache/store"
)

func defaultCodec[V any](t require.TestingT) store.Codec[V] {
	codec, err := store.DefaultCodec[V]()
	require.NoError(t, err)
	return codec
}

func throughCodec[V any](t require.TestingT, v V) V {
	codec := defaultCodec[V](t)
	data, err := codec.Append([]byte("kept"), v)
	require.NoError(t, err)
	require.Equal(t, "kept", string(data[:4]))
	got, err := codec.Decode(data[4:])
	require.NoError(t, err)
	return got
}

func survives[V any](t *testing.T, values ...V) {
	t.Helper()
	for _, v := range values {
		assert.Equal(t, v, throughCodec(t, v))
	}
}

func refusal[V any]() error {
	_, err := store.DefaultCodec[V]()
	return err
}

func appendError[V any](t *testing.T, v V) error {
	_, err := defaultCodec[V](t).Append(nil, v)
	return err
}

type (
	Audit struct {
		ID   int
		Note string `json:"note,omitempty"`
	}
	Owner  struct{ ID int }
	Sparse struct {
		Count int `json:",omitempty"`
	}
	Hollow  struct{ *Owner }
	private struct{ Shown int }
	List    struct {
		Value int
		Next  *List
	}
	Chain struct {
		*Chain
		Value int
	}
	Nest []Nest
	Loop *Loop

	// grade marshals to text, and has nothing exported.
	grade struct{ n int }
	// writeOnly and readOnly have half of a pair.
	writeOnly int
	readOnly  string
	// jsonOnly has no methods that the default codec uses.
	jsonOnly struct{ n int }
	// amount calls itself zero while it still holds a currency.
	amount struct {
		Cents    int
		Currency string
	}
	level uint8
)

func (g grade) MarshalText() ([]byte, error) { return []byte(strconv.Itoa(g.n)), nil }
func (g *grade) UnmarshalText(text []byte) (err error) {
	g.n, err = strconv.Atoi(string(text))
	return err
}
func (writeOnly) MarshalText() ([]byte, error)   { return nil, nil }
func (*readOnly) UnmarshalText([]byte) error     { return nil }
func (j jsonOnly) MarshalJSON() ([]byte, error)  { return json.Marshal(j.n) }
func (j *jsonOnly) UnmarshalJSON(b []byte) error { return json.Unmarshal(b, &j.n) }
func (a amount) IsZero() bool                    { return a.Cents == 0 }
func (l level) MarshalText() ([]byte, error)     { return []byte{'L', byte(l)}, nil }
func (l *level) UnmarshalText(text []byte) error {
	if len(text) != 2 {
		return errors.New("no level")
	}
	*l = level(text[1])
	return nil
}

func TestStringsAndBytesAreStoredAsTheyAre(t *testing.T) {
	type token string
	data, err := defaultCodec[token](t).Append(nil, "a\xff")
	require.NoError(t, err)
	assert.Equal(t, "a\xff", string(data))
	data, err = defaultCodec[json.RawMessage](t).Append(nil, []byte("{"))
	require.NoError(t, err)
	assert.Equal(t, "{", string(data))

	survives[token](t, "", "a\xff")
	survives(t, []byte{}, []byte{0, 255})
	survives(t, []level{1, 2})
}

func TestValuesComeBackEqual(t *testing.T) {
	survives[int64](t, 0, math.MinInt64, 1<<53+1)
	survives[uint64](t, math.MaxUint64)
	survives(t, math.Inf(-1), math.SmallestNonzeroFloat64)
	assert.True(t, math.IsNaN(throughCodec(t, math.NaN())))
	survives(t, []string{"\xff", ""}, []string{}, nil)
	survives(t, map[Owner][2]byte{{1}: {1, 2}}, map[Owner][2]byte{}, nil)
	survives(t, map[netip.Addr]grade{netip.MustParseAddr("fe80::1%eth0"): {7}})
	survives(t, map[[2]byte]map[bool]map[float32]level{{1, 2}: {true: {1.5: 3}}})
	survives(t, map[level]string{1: "\xff"}, nil)
	survives(t, new(0), nil)
	survives(t, new(netip.Addr), nil)
	survives(t, new(struct{}), nil)
	survives(t, []*Owner{nil, {}})
	survives(t, new(big.Int).Lsh(big.NewInt(-3), 200))
	survives(t, &url.URL{Scheme: "https", Host: "example.com", Path: "/a b"})
	survives(t, struct{ IP *net.IP }{new(net.ParseIP("::1"))})
	survives(t, struct {
		One  level
		Many []level
		Pair [2]level
	}{1, []level{2, 3}, [2]level{4, 5}})
	survives(t, make([]int, 200_000))
	survives(t, Nest{{}, nil, {{}}})
	survives(t, struct{ Name, NAME string }{"a", "b"})
	survives(t, struct{ netip.Addr }{netip.MustParseAddr("10.0.0.1")})
	survives(t, struct {
		private
		_      [4]byte
		marker struct{}
		Secret string `json:"-" cbor:"secret"`
	}{private: private{1}, Secret: "s"})
	survives(t, struct {
		Audit
		Owner `json:"owner"`
	}{Audit{ID: 1}, Owner{2}})
}

func TestOmittedFieldsComeBackEqual(t *testing.T) {
	type tagged struct {
		*Sparse
		Tags  []string       `json:"tags,omitempty"`
		Index map[string]int `cbor:"1,keyasint,omitempty"`
		Raw   []byte         `json:",omitempty"`
		Price amount         `json:",omitzero"`
		Grade grade          `json:",omitempty"`
	}
	type row struct {
		_     struct{} `cbor:",toarray"`
		ID    int
		Cells map[Owner][]*tagged
	}
	for _, v := range []tagged{
		{}, {Sparse: &Sparse{}}, {Tags: []string{}}, {Index: map[string]int{}}, {Raw: []byte{}},
		{Price: amount{Currency: "EUR"}}, {Tags: []string{"a"}, Grade: grade{1}},
	} {
		survives(t, v)
		survives(t, row{ID: 1, Cells: map[Owner][]*tagged{{1}: {&v, nil}, {2}: nil}})
	}
}

func TestTimesComeBackEqual(t *testing.T) {
	type event struct {
		At    time.Time
		Until *time.Time `json:",omitempty"`
	}
	for _, at := range []time.Time{
		{},
		time.Now(),
		time.Date(2024, 2, 29, 1, 2, 3, 4, time.FixedZone("", -(3*3600+1800))),
		time.Date(1850, 1, 1, 0, 0, 0, 0, time.FixedZone("LMT", -17762)),
		time.Date(2024, 1, 1, 0, 0, 0, 0, time.FixedZone("", 30*3600)),
		time.Date(9999, 12, 31, 23, 59, 59, 999999999, time.UTC),
	} {
		assert.True(t, at.Equal(throughCodec(t, at)), "%v", at)
		got := throughCodec(t, map[int][]event{1: {{at, &at}}})[1][0]
		require.NotNil(t, got.Until)
		assert.True(t, at.Equal(got.At) && at.Equal(*got.Until), "%v came back as %v", at, got)
	}
	_, offset := throughCodec(t, time.Now().In(time.FixedZone("", 20700))).Zone()
	assert.Equal(t, 20700, offset)
	assert.ErrorContains(t, appendError(t, event{At: time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)}), "years 0 to 9999")
}

func TestTypesThatWouldBeDamagedAreRefusedByField(t *testing.T) {
	type inner struct{ Items []struct{ hidden int } }
	type wrapped struct{ time.Time }
	type stamped struct {
		time.Time
		Name string
	}
	type Stamped = stamped
	for want, err := range map[string]error{
		"V is an interface":                    refusal[any](),
		"V[] is an interface":                  refusal[map[string]any](),
		"V.Err is an interface":                refusal[struct{ Err error }](),
		"V.In.Items[].hidden is unexported":    refusal[*struct{ In inner }](),
		"V.n is unexported":                    refusal[jsonOnly](),
		"V.private is unexported":              refusal[struct{ *private }](),
		"V.Lock.mu is unexported":              refusal[struct{ Lock sync.Mutex }](),
		"V.Do is a func":                       refusal[struct{ Do func() }](),
		"V[] is a complex128":                  refusal[[]complex128](),
		"V.P is a **int":                       refusal[struct{ P **int }](),
		"V.P is a *[]int":                      refusal[struct{ P *[]int }](),
		"V is a store_test.Loop":               refusal[Loop](),
		"V.F is a big.Float":                   refusal[struct{ F *big.Float }](),
		"V[key] is a time.Time":                refusal[map[time.Time]int](),
		"V[key].Time is a time.Time":           refusal[map[wrapped]int](),
		"V[key][].P is a pointer":              refusal[map[[1]struct{ P *int }]int](),
		"V.Time is embedded":                   refusal[stamped](),
		"V.Stamped.Time is embedded":           refusal[struct{ Stamped }](),
		"V.URL is embedded":                    refusal[struct{ *url.URL }](),
		"V.Chain embeds its own type":          refusal[Chain](),
		"V.Hollow is an embedded pointer":      refusal[struct{ *Hollow }](),
		"has MarshalText but no UnmarshalText": refusal[writeOnly](),
		"has UnmarshalText but no MarshalText": refusal[[]readOnly](),
		`V.Hash has the tag json:"-"`: refusal[struct {
			Hash string `json:"-"`
		}](),
		`V[key].Memo has the tag cbor:"-" in a map key`: refusal[map[struct {
			Memo string `cbor:"-"`
		}]int](),
		`V.ID shares the name "ID" with V.Audit.ID`: refusal[struct {
			Audit
			ID int
		}](),
		`V.Owner.ID shares the name "ID" with V.Audit.ID`: refusal[struct {
			Audit
			Owner
		}](),
		"V.B shares the name 1 with V.A": refusal[struct {
			A int `cbor:"1,keyasint"`
			B int `cbor:"01,keyasint"`
		}](),
		"V.A has the keyasint option": refusal[struct {
			A int `cbor:"a,keyasint"`
		}](),
	} {
		assert.ErrorContains(t, err, want)
	}
}

func TestCyclicAndDeepValuesAreRefused(t *testing.T) {
	chain := func(length int) (head *List) {
		for i := range length {
			head = &List{i, head}
		}
		return head
	}
	survives(t, chain(1000))
	assert.ErrorContains(t, appendError(t, chain(1001)), "more than 1000 deep")

	ring := chain(2)
	ring.Next.Next = ring
	assert.ErrorContains(t, appendError(t, ring), "cyclic")
	nest := Nest{nil}
	nest[0] = nest
	assert.ErrorContains(t, appendError(t, nest), "cyclic")
}

func TestHugeValuesAreRefusedBeforeTheyAreEncoded(t *testing.T) {
	assert.NoError(t, appendError(t, make([]byte, store.MaxValueSize)))
	assert.ErrorIs(t, appendError(t, make([]byte, store.MaxValueSize+1)), store.ErrTooLarge)

	// Sixty nodes that unfold into 2^60.
	type node struct {
		Label       string
		Left, Right *node
	}
	var shared *node
	for range 60 {
		shared = &node{strings.Repeat("x", 1000), shared, shared}
	}
	assert.ErrorIs(t, appendError(t, shared), store.ErrTooLarge)
}

type everything struct {
	Audit
	*Sparse
	Small  int8
	Big    uint64
	Ratio  float32 `json:",omitempty"`
	Bytes  []byte  `json:",omitempty"`
	Fixed  [3]byte
	Names  []string            `json:",omitempty"`
	ByKey  map[Owner]*Sparse   `json:",omitzero"`
	Groups map[string][]Sparse `json:",omitempty"`
	Price  amount              `json:",omitzero"`
	Flag   *bool               `json:",omitempty"`
}

func TestRandomValuesComeBackEqual(t *testing.T) {
	values := rapid.Make[[]everything]()
	for seed := range 300 {
		survives(t, values.Example(seed))
	}
}

func TestJSONCodec(t *testing.T) {
	codec := store.JSON[jsonOnly]()
	data, err := codec.Append([]byte("x"), jsonOnly{7})
	require.NoError(t, err)
	assert.Equal(t, "x7", string(data))
	got, err := codec.Decode(data[1:])
	require.NoError(t, err)
	assert.Equal(t, jsonOnly{7}, got)

	_, err = codec.Decode([]byte("{"))
	assert.Error(t, err)
	_, err = store.JSON[float64]().Append(nil, math.NaN())
	assert.Error(t, err)
}

type pinnedValue struct {
	ID    int64  `json:"id"`
	Name  string `json:"name,omitempty"`
	Score float64
	At    time.Time
	Addr  netip.Addr
	Grade grade
	Tags  []string
	Next  *pinnedValue
}

// Stored values must open in every later release: add cases, but change none.
func TestStoredValuesArePinned(t *testing.T) {
	const stored = "a86269643829646e616d65645a6fc3ab6553636f7265fb3ff8000000000000624174c0781e323032342d30322d32395430313a30323a30332e3030303030303030345a" +
		"6441646472440a00000165477261646561376454616773816161644e657874f6"
	value := pinnedValue{
		ID: -42, Name: "Zoë", Score: 1.5, At: time.Date(2024, 2, 29, 1, 2, 3, 4, time.UTC),
		Addr: netip.MustParseAddr("10.0.0.1"), Grade: grade{7}, Tags: []string{"a"},
	}
	codec := defaultCodec[pinnedValue](t)
	data, err := codec.Append(nil, value)
	require.NoError(t, err)
	assert.Equal(t, stored, hex.EncodeToString(data))

	data, err = hex.DecodeString(stored)
	require.NoError(t, err)
	got, err := codec.Decode(data)
	require.NoError(t, err)
	assert.Equal(t, value, got)
}

// Whatever bytes a store returns, decoding ends in an error or in a value that
// survives another trip.
func FuzzDecodeValue(f *testing.F) {
	type value struct {
		All  []everything
		At   *time.Time
		List *List
		Addr netip.Addr
	}
	codec := defaultCodec[value](f)
	for seed := range 8 {
		data, err := codec.Append(nil, value{All: rapid.Make[[]everything]().Example(seed), At: new(time.Unix(int64(seed), 0)), List: &List{}})
		require.NoError(f, err)
		f.Add(data)
	}
	f.Add(bytes.Repeat([]byte{0x81}, 100_000))
	f.Add([]byte("\xa1\x63All\x9b\x7f\xff\xff\xff\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := codec.Decode(data)
		if err != nil {
			return
		}
		if data, err = codec.Append(nil, first); err != nil {
			assert.Regexp(t, "years 0 to 9999|deep", err.Error())
			return
		}
		second, err := codec.Decode(data)
		require.NoError(t, err)
		if first.At != nil && second.At != nil && first.At.Equal(*second.At) {
			second.At = first.At
		}
		for i, e := range first.All {
			if math.IsNaN(float64(e.Ratio)) && math.IsNaN(float64(second.All[i].Ratio)) {
				first.All[i].Ratio, second.All[i].Ratio = 0, 0
			}
		}
		assert.Equal(t, first, second)
	})
}
