package doctest

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../../.."

var commonImports = []string{
	"bytes", "cmp", "context", "crypto/tls", "database/sql", "encoding/json", "errors", "fmt", "io", "iter", "log", "log/slog",
	"maps", "net/http", "os", "slices", "strconv", "strings", "sync", "sync/atomic", "testing", "time",
}

// A checker knows the packages that the library and contrib/ can import.
type checker struct {
	modules []string
	imports map[string]string // the paths of the names that need no import
	exports map[string]string // the compiler's export file for each path
}

func newChecker(t *testing.T) *checker {
	c := &checker{modules: []string{root}, imports: map[string]string{}, exports: map[string]string{}}
	for _, file := range glob(t, "contrib/*/go.mod") {
		c.modules = append(c.modules, filepath.Dir(file))
	}
	for _, p := range commonImports {
		c.imports[path.Base(p)] = p
	}
	for _, module := range c.modules {
		lines, err := goList(module, "-find", "-f", `{{if ne .Name "main"}}{{.ImportPath}} {{.Dir}}{{end}}`, "./...")
		require.NoError(t, err)
		for _, line := range lines {
			if p, dir, _ := strings.Cut(line, " "); !strings.Contains(p, "/internal/") {
				c.imports[path.Base(p)] = p
				// go test reuses a result until something changes that the test itself has read.
				_, err := os.ReadDir(dir)
				require.NoError(t, err)
			}
		}
	}
	return c
}

func glob(t *testing.T, pattern string) []string {
	files, err := filepath.Glob(filepath.Join(root, pattern))
	require.NoError(t, err)
	return files
}

// pages lists the README, the manual and the pages beside the code.
func pages(t *testing.T) []string {
	manual := glob(t, "docs/*.md")
	require.NotEmpty(t, manual)
	return slices.Concat(manual, glob(t, "docs/design/*.md"), glob(t, "*.md"), glob(t, "*/README.md"))
}

func goList(dir string, args ...string) ([]string, error) {
	var stderr strings.Builder
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, &stderr)
	}
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' }), nil
}

// open compiles a package in the first module that has it.
func (c *checker) open(importPath string) (io.ReadCloser, error) {
	if strings.Contains(importPath+"/", "/internal/") {
		return nil, errors.New("users cannot import it")
	}
	var errs error
	for _, module := range c.modules {
		if c.exports[importPath] != "" {
			break
		}
		lines, err := goList(module, "-deps", "-export", "-f", "{{.ImportPath}} {{.Export}}", importPath)
		errs = errors.Join(errs, err)
		for _, line := range lines {
			listed, file, _ := strings.Cut(line, " ")
			c.exports[listed] = file
		}
	}
	if c.exports[importPath] == "" {
		return nil, errs
	}
	return os.Open(c.exports[importPath])
}

// check returns the faults in a page's snippets.
func (c *checker) check(name, page string) (faults []string) {
	snippets, err := snippetsOf(page)
	if err != nil {
		return []string{err.Error()}
	}
	for _, source := range sourcesOf(name, snippets, c.imports) {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "", source.text, parser.SkipObjectResolution)
		if err != nil {
			faults = append(faults, err.Error())
			continue
		}
		config := types.Config{Importer: importer.ForCompiler(files, "gc", c.open), Error: func(err error) {
			if !source.fragments || !strings.Contains(err.Error(), "and not used") {
				faults = append(faults, err.Error())
			}
		}}
		_, _ = config.Check("page", files, []*ast.File{file}, nil) // config.Error has had every error
	}
	return faults
}

func TestSnippetsCompile(t *testing.T) {
	c := newChecker(t)
	for _, file := range pages(t) {
		page, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, fault := range c.check(file, string(page)) {
			t.Errorf("%s (internal/testkit/doctest/doc.go has the rules for snippets)", fault)
		}
	}
}

func TestTheCheckerTellsGoodSnippetsFromBad(t *testing.T) {
	c := newChecker(t)
	block := func(code string) string { return "```go\n" + code + "\n```\n" }
	for page, fault := range map[string]string{
		block("d := time.Second") + block("d := d.String()\nreturn ctx.Err()"):         "",
		block("func f(\n\tn int,\n) int {\n\n\treturn n\n}\ntype T int\nx := T(f(1))"): "",
		block("import \"math/rand/v2\"\nn := rand.N(1)"):                               "",
		"<!-- go\nvar n int\n-->\n" + block("n++"):                                     "",
		"```sh\nnot Go\n```\n":                                                      "",
		"text\n" + block("x := 1\nx = y"):                                           "page.md:4: undefined: y",
		"- item\n  ```Go\r\n  x := y\r\n  ```\r\n":                                  "page.md:3: undefined: y",
		block("var o shardcache.Options[int, int]\no.Size = 1"):                     "o.Size undefined",
		block("time.Sleep(...)"):                                                    "page.md:2",
		block("time.Second"):                                                        "is not used",
		block("package main\nfunc main() { x := 1 }"):                               "declared and not used",
		block("package main\nfunc main() { time.Sleep(0) }"):                        "undefined: time",
		block(`import "github.com/shardcache/shardcache/internal/toolkit/zipf"`): "users cannot import it",
		"```go\nx := 1\n":                                                           "has no end",
	} {
		if faults := c.check("page.md", page); fault == "" {
			assert.Empty(t, faults, page)
		} else {
			assert.Contains(t, strings.Join(faults, "\n"), fault, page)
		}
	}
}
