package tags_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// rules are the parts of the protocol, each with an edit of the source that can switch it off.
// In an edit, $code is the code that it replaces, and $off is true while the rule is off.
var rules = []struct{ name, file, code, edit string }{
	{
		"log before deleting records", "invalidate.go",
		"cmp.Or(s.repeatAfter(s.log.append(ctx, ids, at), ids), s.deleteRecords(ctx, ids))",
		"func() error { if $off { return cmp.Or(s.deleteRecords(ctx, ids), s.log.append(ctx, ids, at)) }; return $code }()",
	},
	{
		"read the log after the versions", "tags.go",
		"s.records.assign(ctx, writes, patience)\n\t\tlogged, err = s.log.since(ctx, since.head)",
		"if $off { logged, err = s.log.since(ctx, since.head); s.records.assign(ctx, writes, patience) } else { $code }",
	},
	{"tell a new log from a lost one", "log.go", "return &head{identity: random()}", "if $off { return new(head) }; $code"},
	{"demand every page", "log.go", "page.number != from.number+uint64(i) {", "$code if $off { continue }"},
	{"delete a log that cannot be added to", "log.go", "return l.namespace.Delete(ctx, headKey)", "if $off { return nil }; $code"},
	{"heed open invalidations", "log.go", "!o.abandoned()", "!$off && $code"},
	{"heed what a lagging tier served", "tags.go", "s.records.known.servedOther(", "!$off && $code"},
	{"look again under a claim", "assign.go", "if existed", "$code && !$off"},
	{"send late joiners round again", "tagger.go", "tagging.Dropped = true", "$code; tagging.Current = $off"},
}

func TestEachRuleIsNeeded(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the package again, and plays hundreds of schedules")
	}
	t.Parallel()
	program := buildWithSwitches(t)
	for _, rule := range rules {
		t.Run(rule.name, func(t *testing.T) {
			simulation := exec.CommandContext(t.Context(), program, "-test.run=TestNoScheduleGivesAStaleRead", "-schedules=6000")
			simulation.Env = append(os.Environ(), "RULE_OFF="+rule.name)
			out, _ := simulation.CombinedOutput() // it should fail
			assert.Contains(t, string(out), staleRead)
		})
	}
}

// buildWithSwitches builds these tests over an edited copy of the source, and returns the program's path.
func buildWithSwitches(t *testing.T) string {
	sources := map[string]string{"switches.go": `package tags; import "os"; var ruleOff = os.Getenv("RULE_OFF")`}
	for _, rule := range rules {
		if sources[rule.file] == "" {
			source, err := os.ReadFile(rule.file)
			require.NoError(t, err)
			sources[rule.file] = strings.ReplaceAll(string(source), "\r\n", "\n")
		}
		require.Equal(t, 1, strings.Count(sources[rule.file], rule.code), "the code of the rule %q has changed", rule.name)
		edited := strings.NewReplacer("$code", rule.code, "$off", fmt.Sprintf("(ruleOff == %q)", rule.name)).Replace(rule.edit)
		sources[rule.file] = strings.Replace(sources[rule.file], rule.code, edited, 1)
	}

	dir, replaced := t.TempDir(), map[string]string{}
	for file, source := range sources {
		replaced[file] = filepath.Join(dir, file)
		require.NoError(t, os.WriteFile(replaced[file], []byte(source), 0o600))
	}
	overlay, program := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "tags.test")
	data, err := json.Marshal(map[string]any{"Replace": replaced})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, data, 0o600))
	out, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", program).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}
