package term

import (
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestBar(t *testing.T) {
	for fraction, want := range map[float64]string{
		-1: "    ", math.NaN(): "    ", 0.375: "█▌  ", 0.5: "██  ", 1: "████", math.Inf(1): "████",
	} {
		assert.Equal(t, want, Bar(fraction, 4), fraction)
	}
}

func TestNumbers(t *testing.T) {
	for n, want := range map[int]string{0: "0", 999: "999", 1000: "1,000", -123456: "-123,456", 1234567: "1,234,567"} {
		assert.Equal(t, want, Count(n))
	}
	for n, want := range map[int64]string{1023: "1023 B", 1536: "1.5 KiB", 5 << 20: "5.0 MiB", 1 << 41: "2048.0 GiB"} {
		assert.Equal(t, want, Bytes(n))
	}
}

func TestProgressInAPipeWritesPlainLinesOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		p := NewProgress(&out)
		for i := range 25 {
			p.Update(float64(i)/25, "working")
			time.Sleep(100 * time.Millisecond)
		}
		p.Clear()
		assert.Equal(t, " 40%  working\n 80%  working\n", out.String())
	})
}

func TestProgressOnATerminalRedrawsOneLine(t *testing.T) {
	var out strings.Builder
	p := &Progress{w: &out, terminal: true}
	p.Update(0.5, strings.Repeat("x", 200))
	p.Clear()
	line := " 50% │" + Bar(0.5, progressBarWidth) + "│ " + strings.Repeat("x", progressTextWidth)
	assert.Equal(t, eraseLine+line+eraseLine, out.String())
}
