package redisbackend_test

import (
	"go/build"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// What each part must stay ignorant of. None can know the mode, which is declared above them all.
func TestThePartsOfTheBackendStayApart(t *testing.T) {
	const internal = "/redisbackend/internal/"
	topologies := []string{"topology/remap", "topology/pinned", "membership"}
	for part, forbidden := range map[string][]string{
		"runloop":         {""},
		"merge":           {""},
		"membership":      {""},
		"wire":            {"link", "format", "topology", "tracking", "ops", "membership"},
		"move":            {"link", "format", "topology", "tracking", "ops", "membership"},
		"link":            {"format", "topology", "tracking", "ops", "membership"},
		"format":          {"topology", "tracking", "ops", "membership"},
		"topology":        {"format", "topology/", "tracking", "ops", "membership"},
		"topology/remap":  {"format", "topology/pinned", "tracking", "ops"},
		"topology/pinned": {"format", "topology/remap", "tracking", "ops", "membership"},
		"tracking":        append([]string{"format", "ops"}, topologies...),
		"ops":             topologies,
	} {
		pkg, err := build.ImportDir("internal/"+part, 0)
		require.NoError(t, err)
		for _, path := range pkg.Imports {
			_, other, ours := strings.Cut(path, internal)
			for _, prefix := range forbidden {
				assert.False(t, ours && strings.HasPrefix(other, prefix), "%s imports %s", part, other)
			}
		}
	}
}
