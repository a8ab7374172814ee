package doctest

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	code          = regexp.MustCompile("(?s)```.*?```|<!--.*?-->|`[^`\n]*`")
	relativeLink  = regexp.MustCompile(`\]\(([^):#\s]*)(?:#([^)\s]*))?\)`)
	heading       = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnAnchor = regexp.MustCompile(`[^\w -]`)
)

func TestLinksLeadToFilesAndHeadings(t *testing.T) {
	for _, file := range pages(t) {
		page, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, link := range relativeLink.FindAllStringSubmatch(code.ReplaceAllString(string(page), ""), -1) {
			target := file
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(file), link[1])
			}
			if _, err := os.Stat(target); assert.NoError(t, err, file) && link[2] != "" {
				assert.Contains(t, anchors(t, target), link[2], "%s links to %s", file, target)
			}
		}
	}
}

// anchors returns the names by which GitHub links to a page's headings.
func anchors(t *testing.T, file string) (names []string) {
	page, err := os.ReadFile(file)
	require.NoError(t, err)
	for _, match := range heading.FindAllStringSubmatch(string(page), -1) {
		names = append(names, strings.ReplaceAll(notInAnAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}
