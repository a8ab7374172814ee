package layouttest

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/shardcache/shardcache"
	root   = "../../.."
)

// A stack lists packages from the top down. A package imports only from rows below its own.
type stack [][]string

var (
	cacheStack = stack{
		{"."},
		{"internal/remote", "internal/snapshot"},
		{"internal/tags"},
		{"internal/load", "internal/encode"},
		{"internal/engine", "internal/flight", "internal/keylock"},
		{"internal/table"},
		{"internal/counter", "internal/deepsize", "internal/eviction", "internal/expiry"},
		{"internal/prefetch"},
	}
	backendStack = stack{
		{"redisbackend"},
		inBackend("ops", "topology/service"),
		inBackend("tracking", "topology/remap", "topology/pinned"),
		inBackend("format", "topology", "topology/slotmap"),
		inBackend("link", "move", "redisurl", "sentinel"),
		inBackend("wire"),
		inBackend("failover", "membership", "merge", "registry", "runloop"),
		inBackend("routing"),
	}
)

func inBackend(names ...string) []string {
	for i, name := range names {
		names[i] = "redisbackend/internal/" + name
	}
	return names
}

// row returns -1 for a package that is not in the stack.
func (s stack) row(name string) int {
	return slices.IndexFunc(s, func(row []string) bool { return slices.Contains(row, name) })
}

func goCommand(t *testing.T, dir string, args ...string) string {
	t.Helper()
	var complaints strings.Builder
	command := exec.CommandContext(t.Context(), "go", args...)
	command.Dir, command.Stderr = dir, &complaints
	out, err := command.Output()
	require.NoError(t, err, complaints.String())
	return string(out)
}

// dependencies returns all that each package links, with the module's own path left off.
func dependencies(t *testing.T) map[string][]string {
	listed := goCommand(t, root, "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	all := map[string][]string{}
	for line := range strings.Lines(strings.NewReplacer(module+"/", "", module, ".").Replace(listed)) {
		names := strings.Fields(line)
		all[names[0]] = names[1:]
	}
	return all
}

func under(name string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(name+"/", folder+"/") })
}

func TestImportsPointOneWay(t *testing.T) {
	all := dependencies(t)
	require.Contains(t, all["."], "internal/engine")
	for name, linked := range all {
		if under(name, "internal/testkit") {
			continue
		}
		forbid := func(why string, folders ...string) {
			for _, dependency := range linked {
				assert.False(t, under(dependency, folders...), "%s links %s, but %s", name, dependency, why)
			}
		}
		for _, s := range []stack{cacheStack, backendStack} {
			for _, dependency := range linked {
				if from, to := s.row(name), s.row(dependency); to >= 0 && to <= from {
					t.Errorf("%s links %s, which is not below it", name, dependency)
				}
			}
		}
		forbid("that is for tests", "internal/testkit")
		if under(name, "redisbackend/internal") {
			assert.GreaterOrEqual(t, backendStack.row(name), 0, "%s has no row in the backend's stack", name)
			if under(name, "redisbackend/internal/topology") {
				forbid("who owns a key is apart from how a value is stored", inBackend("format", "tracking")...)
			} else {
				forbid("it must serve every topology", inBackend("topology/remap", "topology/pinned", "membership", "failover")...)
			}
		}
		switch row := cacheStack.row(name); {
		case under(name, "cmd", "internal/toolkit"):
		case under(name, "redisbackend", "store", "strategies"):
			forbid("it must serve any cache", ".", "internal/engine", "internal/toolkit")
		case row >= cacheStack.row("internal/engine") || name == "internal/load":
			forbid("it knows no remote", "store", "strategies", "redisbackend")
		default:
			forbid("a local program links no Redis client", "redisbackend", "github.com/redis", "internal/toolkit")
		}
	}
}
