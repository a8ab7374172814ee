package membership

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend/internal/routing"
)

// Clients of every release must read each other's records and arrive at the same
// stamps. If a test here fails, the stored format needs a new version.
const goldenRecord = "84071b00066517289880008485f4416101071a3b9aca0085f4416202001a7735940085f4416303090085f55823" +
	"84f54a72656e64657a766f7573838241610182416201824163011b27a93d6cec27c33301001a3b9aca00818305001ab2d05e00"

func sampleRecord() (*Record, *Placement) {
	placement := mustPlace(nil, fleet("abc")...)
	return &Record{
		server:   7,
		identity: 1_800_000_000_000_000,
		holdings: map[subject]holding{
			placement.subject: {term{counter: 1}, time.Second},
			nodeSubject("a"):  {term{1, 7}, time.Second},
			nodeSubject("b"):  {term{counter: 2}, 2 * time.Second},
			nodeSubject("c"):  {term{3, 9}, 0},
		},
		marks: map[mark]time.Duration{{topic: 5}: 3 * time.Second},
	}, placement
}

func TestRecordFormatIsPinned(t *testing.T) {
	record, _ := sampleRecord()
	require.Equal(t, goldenRecord, hex.EncodeToString(record.Encode()))
	decoded, err := DecodeRecord(record.Encode())
	require.NoError(t, err)
	assert.Equal(t, record, decoded)
}

// hear has every node of the machine answer with record.
func hear(m *Machine, record *Record) {
	for _, p := range m.peers {
		name := p.entry.subject.name.Value()
		m.Ask(0, name)
		m.Answered(0, name, Answer{Server: record.server, Clock: time.Hour, Revision: "1", Record: record.Stored(time.Minute)})
		m.Step(0)
	}
}

func TestStampsArePinned(t *testing.T) {
	record, placement := sampleRecord()
	m := New(0, placement, LiveMajority)
	hear(m, record)
	var stamps []uint64
	for _, key := range []string{"1", "2", "3", "4", "5", "6"} {
		route := m.Routes().Route(0, key)
		require.Equal(t, routing.Serve, route.Verdict)
		stamps = append(stamps, route.Stamp)
	}
	assert.Equal(t, []uint64{
		0xf204b1474edae590, 0xed79b3c07d3db24c, 0xf204b1474edae590, 0x520887b2beb2716f, 0xf204b1474edae590, 0xed79b3c07d3db24c,
	}, stamps)
}

func TestTimingIsPinned(t *testing.T) {
	assert.Equal(t, []time.Duration{500 * ms, 550 * ms}, []time.Duration{Lease, Settle})
}

func FuzzRecord(f *testing.F) {
	record, placement := sampleRecord()
	f.Add(record.Encode())
	record.holdings[mustPlace(nil, fleet("ad")...).subject] = holding{term{counter: 3}, time.Second}
	record.holdings[mustPlace(lastByte{}, fleet("b")...).subject] = holding{term{counter: 2}, time.Second}
	f.Add(record.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		record, err := DecodeRecord(data)
		if err != nil {
			return
		}
		again, err := DecodeRecord(record.Encode())
		require.NoError(t, err)
		require.Equal(t, record, again)

		m := New(0, placement, LiveMajority)
		m.Join(0)
		hear(m, record)
		route := m.Routes().Route(0, "key")
		m.Routes().Accepts("key", route.Stamp, 0)
		if write := m.Ask(0, "a").Write; write != nil {
			_, err := DecodeRecord(write.Encode())
			require.True(t, err == nil || nearLimit(record), "what a client writes, others can read: %v", err)
		}
	})
}

// nearLimit reports whether counting on from the record leaves the valid range,
// after which the view counts as lost.
func nearLimit(r *Record) bool {
	for _, h := range r.holdings {
		if h.counter > maxCounter-10 {
			return true
		}
	}
	return r.identity > maxCounter-10
}
