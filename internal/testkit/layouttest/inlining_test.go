package layouttest

import (
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A hit is a third slower if the compiler cannot inline the small methods of the internal
// packages into a user's generic code. Whether it can depends on the top of wiring.go.
func TestAHitInAnotherProgramCallsNoSmallMethod(t *testing.T) {
	if runtime.GOARCH != "amd64" || testing.Short() {
		t.Skip("it builds a program, and reads amd64 code")
	}
	program := filepath.Join(t.TempDir(), "hit")
	goCommand(t, ".", "build", "-o", program, "./testdata/hit")

	const hitPath = `shardcache.*\.\(\*(Cache|Local|Shards|Table)\[go.shape.uint64,go.shape.float64\]\)\.(Get|GetOrLoad|Lookup|check)$`
	code := goCommand(t, ".", "tool", "objdump", "-s", hitPath, program)
	assert.GreaterOrEqual(t, strings.Count(code, "TEXT "), 4, "the functions of a hit were not found")

	small := regexp.MustCompile(`CALL .*(\.(ShardOf|ErrOf|favouriteOf|home|matching|firstFrom|overflowed|slot|state|unchanged|deadline|mark|meta|refreshAt|prefetchChecked|leaseDeadline|tagsDeadline|DeadlineOf|Near|Count|Touch)|\]\)\.(segment|prefetch|key|loadValue|integer|integers|lags))\(SB\)`)
	assert.Empty(t, small.FindAllString(code, -1))
}
