package soak

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
)

func (s *soak) printf(format string, args ...any) {
	fmt.Fprintf(s.out, "%s %7v  %-8s %s\n",
		time.Now().Format(time.TimeOnly), time.Since(s.started).Round(time.Second), s.mode.name, fmt.Sprintf(format, args...))
}

func (f *fleet) faultCount() (n int) {
	for _, count := range f.inflicted {
		n += int(count.Load())
	}
	return n
}

func (s *soak) printProgress() {
	_, total := s.ledger.counts()
	most := readings{}
	for _, t := range s.trends {
		for g, value := range t.last {
			most[g] = max(most[g], value)
		}
	}
	s.printf("recovered: %d calls so far, %d%% hits; a client has at most %d KiB, %d goroutines, %d connections a node",
		total[calls], total.hitPercent(), most[heap], most[goroutines], most[sockets])
}

// printSummary makes a single Write, so that the tables of several runs stay apart.
func (s *soak) printSummary(failed bool) {
	var text strings.Builder
	s.writeTables(&text)
	if failed {
		fmt.Fprintln(&text, "\nThe faults of the last round:")
		for _, f := range s.round.faults {
			fmt.Fprintln(&text, " ", f)
		}
	}
	s.printf("has ended\n%s", &text)
}

func (s *soak) writeTables(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()

	fmt.Fprintln(w, "\nWork\tcount")
	_, total := s.ledger.counts()
	for c := range counters {
		fmt.Fprintf(w, "%v\t%d\n", c, total[c])
	}

	fmt.Fprintln(w, "\nFault\tcount")
	for _, kind := range s.mode.faults {
		fmt.Fprintf(w, "%s\t%d\n", kind.name, s.inflicted[kind].Load())
	}

	fmt.Fprintln(w, "\nWait\tlongest\tlimit")
	for kind, c := range callLimits {
		var ticks uint32
		for client := range clients {
			ticks = max(ticks, s.ledger.tallies[client].longestWait[kind].Load())
		}
		fmt.Fprintf(w, "%s\t%v\t%v\n", c.name, time.Duration(ticks)*tick, c.limit)
	}
	fmt.Fprintf(w, "recovery\t%v\t%v\n", s.slowestRecovery.Round(tick), recoveryPatience)

	fmt.Fprintln(w, "\nAt rest\twhere it peaked\tfirst\tpeak\tlast\tlimit")
	for g := range gauges {
		var worst *trend
		for i := range s.trends {
			t := &s.trends[i]
			if peak, has := t.peak[g]; has && (worst == nil || peak > worst.peak[g]) {
				worst = t
			}
		}
		if worst != nil {
			fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%d\t%d\n",
				gaugeLimits[g].name, worst.name, worst.first[g], worst.peak[g], worst.last[g], worst.limit(g))
		}
	}
}
