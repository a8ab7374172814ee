package doctest

import (
	"fmt"
	"regexp"
	"strings"
)

// A snippet is a block of Go in a page.
type snippet struct {
	line int // of the first line of code
	code string
}

var (
	opening     = regexp.MustCompile("(?i)^(\\s*)(```+|~~~+|<!--) ?go(lang)?\\s*$")
	wholeFile   = regexp.MustCompile(`(?m)^package \w+`)
	declaration = regexp.MustCompile(`^(import |type |func (\(.*?\) )?\w+[(\[])`)
	continued   = regexp.MustCompile(`[({,]\s*(//.*)?$`)
)

func snippetsOf(page string) (snippets []snippet, err error) {
	var indent, closing string
	for i, line := range strings.Split(strings.ReplaceAll(page, "\r\n", "\n"), "\n") {
		switch match := opening.FindStringSubmatch(line); {
		case closing == "" && match != nil:
			indent, closing = match[1], strings.Replace(match[2], "<!--", "-->", 1)
			snippets = append(snippets, snippet{line: i + 2})
		case strings.TrimSpace(line) == closing:
			closing = ""
		case closing != "":
			snippets[len(snippets)-1].code += strings.TrimPrefix(line, indent) + "\n"
		}
	}
	if closing != "" {
		return nil, fmt.Errorf("the block at line %d has no end", snippets[len(snippets)-1].line)
	}
	return snippets, nil
}

// A source is a Go file whose line directives point into a page.
type source struct {
	text      string
	fragments bool
}

// sourcesOf returns each whole file of a page, and one file of all its fragments.
// Each fragment opens a scope inside that of the one before.
func sourcesOf(name string, snippets []snippet, imports map[string]string) []source {
	var sources []source
	var header, declarations, body, all strings.Builder
	depth := 0
	for _, s := range snippets {
		if wholeFile.MatchString(s.code) {
			sources = append(sources, source{text: fmt.Sprintf("//line %s:%d\n%s", name, s.line, s.code)})
			continue
		}
		all.WriteString(s.code)
		body.WriteString("{\n")
		depth++
		part := &body
		for i, line := range strings.Split(s.code, "\n") {
			if declaration.MatchString(line) {
				if part = &declarations; strings.HasPrefix(line, "import ") {
					part = &header
				}
			}
			fmt.Fprintf(part, "//line %s:%d\n%s\n", name, s.line+i, line)
			// As gofmt has it, a declaration ends on an unindented line that opens nothing.
			if line != "" && line[0] != '\t' && line[0] != ' ' && !continued.MatchString(line) {
				part = &body
			}
		}
	}
	if depth == 0 {
		return sources
	}
	for pkg, path := range imports {
		imported := regexp.MustCompile(`"([^"]*/)?` + pkg + `(/v\d+)?"|\b` + pkg + ` "`).MatchString(header.String())
		if !imported && regexp.MustCompile(`\b`+pkg+`\.[A-Z]`).MatchString(all.String()) {
			fmt.Fprintf(&header, "import %s %q\n", pkg, path)
		}
	}
	return append(sources, source{fragments: true, text: fmt.Sprintf(
		"package page\nimport page_context %q\n%s\nvar ctx page_context.Context\n%s\nfunc _() error {\n%s%s\nreturn nil\n}\n",
		"context", &header, &declarations, &body, strings.Repeat("}", depth))})
}
