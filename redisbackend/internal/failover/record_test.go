package failover

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// golden is a stored format. It must decode in every later release.
const golden = "v1 written=1798907079000300 server=9f3c0000000000a1 replid=8de1787ba490483314a4d30f1c628bc5025eb761 " +
	"born=1798907000000100 phase=filled since=1798907079000200 strikes=1 barred=1798907078000000 roster=1b,2c slots=0-99:aa,200-16383:bb"

func TestRecordFormatIsPinned(t *testing.T) {
	want := &record{
		history: history{0x9f3c0000000000a1, "8de1787ba490483314a4d30f1c628bc5025eb761"},
		written: 1798907079000300 * time.Microsecond, born: 1798907000000100 * time.Microsecond, since: 1798907079000200 * time.Microsecond,
		phase: phaseFilled, strikes: 1, barred: 1798907078000000 * time.Microsecond, roster: []uint64{0x1b, 0x2c},
		generations: Generations{{Span{0, 99}, 0xaa}, {Span{200, 16383}, 0xbb}},
	}
	got, err := decodeRecord(golden)
	require.NoError(t, err)
	assert.Equal(t, want, got)
	assert.Equal(t, golden, want.encode())
	assert.Contains(t, Head(golden), "written=1798907079000300 ")
}

func TestDamagedRecordsAreRefused(t *testing.T) {
	for _, change := range [][2]string{
		{golden, ""}, {"v1", "1"}, {"filled", "taken"}, {"filled", "other"}, {"strikes=1", "strikes=200"},
		{"200-", "50-"}, {"16383", "16384"}, {":aa", ":0"}, {"1b", "1x"}, {"born=", "born=-"}, {" strikes=1", ""},
	} {
		_, err := decodeRecord(strings.Replace(golden, change[0], change[1], 1))
		assert.ErrorIs(t, err, errDamaged, change)
	}
}

func TestARecordOfALaterVersionIsLeftAlone(t *testing.T) {
	m := New(0, false, func() uint64 { return 1 })
	assert.Nil(t, m.Step(&Reading{Server: 1, Record: "v2 anything"}))
	assert.ErrorIs(t, m.Status().Fault, ErrLaterVersion)
	assert.Zero(t, m.Lease().ReadUntil)
}

func TestOnlySlotsThatStayKeepTheirGeneration(t *testing.T) {
	const universe = 40
	rapid.Check(t, func(t *rapid.T) {
		var g Generations
		var want [universe]uint64
		for generation := uint64(1); generation < 6; generation++ {
			owned := rapid.SliceOfN(rapid.Bool(), universe, universe).Draw(t, "owned")
			var spans []Span
			for slot, has := range owned {
				if !has {
					want[slot] = 0
				} else if spans = append(spans, Span{slot, slot}); want[slot] == 0 {
					want[slot] = generation
				}
			}
			g = g.over(NewSlots(spans...), generation)
			require.True(t, (&record{phase: phaseNew, generations: g}).valid())
			for slot := range want {
				require.Equal(t, want[slot], g.Of(slot), "slot %d", slot)
			}
		}
	})
}
