// Command codecs stores one large JSON document in Redis through each codec and
// through go-redis/cache, and measures its bytes there and the time of a Set and a
// Get. It prints Markdown tables, and can write them into the docs. From the bench folder:
//
//	go run ./codecs -docs .
//	go run ./codecs -kb 20
package main

import (
	"context"
	"io"
	"time"

	"github.com/shardcache/shardcache/bench/internal/command"
	"github.com/shardcache/shardcache/bench/internal/report"
)

type settings struct {
	kilobytes int
	rounds    int
	turn      time.Duration
	report    *report.Report
}

var suites = []command.Suite[settings]{
	{Name: "document", Summary: "bytes in Redis and time, as a Go value and as JSON text", Run: documentSuite},
}

func main() { command.Main("codecs", run) }

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	program := command.NewProgram("codecs", suites, stdout, stderr)
	s, flags := settings{report: program.Report}, program.Flags
	command.Count(flags, &s.kilobytes, "kb", 200, "`size` of the document as JSON, in thousands of bytes")
	command.Rounds(flags, &s.rounds, 9, "turns for each contender")
	command.Turn(flags, &s.turn, 50*time.Millisecond)
	if err := program.Parse(args, "kb"); err != nil {
		return err
	}
	return program.Run(ctx, s)
}
