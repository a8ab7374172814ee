// Package term formats bars, numbers and progress for people at a terminal.
package term

import (
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Bar draws a fraction from 0 to 1 as a bar, padded with spaces to width cells.
func Bar(fraction float64, width int) string {
	if math.IsNaN(fraction) {
		fraction = 0
	}
	eighths := int(math.Round(min(max(fraction, 0), 1) * float64(width) * 8))
	bar := strings.Repeat("█", eighths/8)
	if part := eighths % 8; part > 0 {
		bar += string([]rune("▏▎▍▌▋▊▉")[part-1])
	}
	return bar + strings.Repeat(" ", width-utf8.RuneCountInString(bar))
}

// Count writes n with commas between its thousands.
func Count[N int | int64 | uint64](n N) string {
	text := fmt.Sprint(n)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// Bytes writes a size in the largest binary unit that it fills.
func Bytes(n int64) string {
	size, unit := float64(n), ""
	for _, larger := range []string{"KiB", "MiB", "GiB"} {
		if math.Abs(size) >= 1024 {
			size, unit = size/1024, larger
		}
	}
	if unit == "" {
		return strconv.FormatInt(n, 10) + " B"
	}
	return fmt.Sprintf("%.1f %s", size, unit)
}

// A Progress shows how far a job is. On a terminal it redraws one line. In a
// pipe or a file it writes a plain line once a second. It is for one goroutine.
type Progress struct {
	w        io.Writer
	terminal bool
	written  time.Time
}

const (
	progressBarWidth = 20
	// A longer line would wrap in an 80-column window, and could not be redrawn.
	progressTextWidth = 50
	eraseLine         = "\r\x1b[K"
)

// NewProgress returns a Progress that writes to w.
func NewProgress(w io.Writer) *Progress {
	p := &Progress{w: w, written: time.Now()}
	if file, ok := w.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		info, err := file.Stat()
		p.terminal = err == nil && info.Mode()&os.ModeCharDevice != 0
	}
	return p
}

// Update reports the fraction that is done, with a short text.
func (p *Progress) Update(fraction float64, text string) {
	percent := 100 * min(fraction, 1)
	if p.terminal {
		fmt.Fprintf(p.w, "%s%3.0f%% │%s│ %.*s", eraseLine, percent, Bar(fraction, progressBarWidth), progressTextWidth, text)
	} else if time.Since(p.written) >= time.Second {
		p.written = time.Now()
		fmt.Fprintf(p.w, "%3.0f%%  %s\n", percent, text)
	}
}

// Clear erases the line from a terminal, so that results can take its place.
func (p *Progress) Clear() {
	if p.terminal {
		fmt.Fprint(p.w, eraseLine)
	}
}
