package strategies

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// MaxTextLength is the length in bytes of the longest text that Parse accepts.
const MaxTextLength = 16 << 20

// Parse reads a strategy's text form: a name, and perhaps settings.
//
//	rendezvous
//	twemproxy-ketama(hash=md5, tag={})
//	presharded(partitions=6, 0-2=a, 3-5=b)
//	range(user:0-10000=R0, user:10001-20000=R1, fallback=jump)
//	jump(tag-regexp='^(?<tag>[^:]+)')
//
// White space between words is ignored, as is the case of all but kinds, nodes
// and tags. A word that holds white space, quotes or any of "(),=" is written as
// a Go string, or between single quotes with no escapes.
func Parse(text string) (Strategy, error) {
	if len(text) > MaxTextLength {
		return nil, fmt.Errorf("strategies: the text is longer than %d bytes", MaxTextLength)
	}
	p := parser{rest: text}
	s, err := p.strategy(false)
	if err == nil && strings.TrimSpace(p.rest) != "" {
		err = p.expected("the end")
	}
	if err == nil {
		err = s.check()
	}
	if err != nil {
		return nil, fmt.Errorf("strategies: %w", err)
	}
	return s, nil
}

type parser struct{ rest string }

func endsWord(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`(),="'`, r) }

func (p *parser) skipSpace() { p.rest = strings.TrimLeftFunc(p.rest, unicode.IsSpace) }

func (p *parser) accept(symbol string) (found bool) {
	p.skipSpace()
	p.rest, found = strings.CutPrefix(p.rest, symbol)
	return found
}

func (p *parser) expected(what string) error {
	if p.skipSpace(); p.rest == "" {
		return fmt.Errorf("expected %s, but the text ends", what)
	}
	return fmt.Errorf("expected %s at %.24q", what, p.rest)
}

func (p *parser) word(what string) (string, error) {
	if p.accept("'") {
		word, rest, closed := strings.Cut(p.rest, "'")
		if !closed {
			return "", p.expected("a closing ' for the word")
		}
		p.rest = rest
		return word, nil
	}
	if strings.HasPrefix(p.rest, `"`) {
		quoted, err := strconv.QuotedPrefix(p.rest)
		if err != nil {
			return "", p.expected("a Go string, with each backslash doubled,")
		}
		p.rest = p.rest[len(quoted):]
		return strconv.Unquote(quoted)
	}
	end := strings.IndexFunc(p.rest, endsWord)
	if end < 0 {
		end = len(p.rest)
	}
	if end == 0 {
		return "", p.expected(what)
	}
	word := p.rest[:end]
	p.rest = p.rest[end:]
	return word, nil
}

// settings reads "(name=value, ...)", if present. value consumes each value.
func (p *parser) settings(value func(name string) error) error {
	if !p.accept("(") {
		return nil
	}
	for !p.accept(")") {
		name, err := p.word(`a setting or ")"`)
		if err != nil {
			return err
		}
		if !p.accept("=") {
			return p.expected(fmt.Sprintf(`"=" after %.40q`, name))
		}
		if err := value(name); err != nil {
			return err
		}
		if !p.accept(",") && !strings.HasPrefix(p.rest, ")") {
			return p.expected(`"," or ")"`)
		}
	}
	return nil
}

func (p *parser) strategy(isFallback bool) (*spec, error) {
	name, err := p.word("a strategy's name")
	if err != nil {
		return nil, err
	}
	if strings.EqualFold(name, rangeName) {
		if isFallback {
			return nil, errNestedRange
		}
		return p.ranges()
	}
	i := slices.IndexFunc(algorithms, func(a *algorithm) bool { return strings.EqualFold(a.name, name) })
	if i < 0 {
		return nil, fmt.Errorf("unknown strategy %.40q; want one of %s, %s", name, strings.Join(Names(), ", "), rangeName)
	}
	s, seen := newSpec(algorithms[i]), map[string]bool{}
	err = p.settings(func(option string) error {
		value, err := p.word("a value")
		if err != nil {
			return err
		}
		return s.set(strings.ToLower(option), value, seen)
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.algorithm.name, err)
	}
	s.table = tidyTable(s.table)
	return s, nil
}

func (p *parser) ranges() (*spec, error) {
	var table []IDRange
	var fallback Strategy
	err := p.settings(func(name string) (err error) {
		if strings.EqualFold(name, optionFallback) {
			if fallback != nil {
				return errors.New("fallback is set twice")
			}
			fallback, err = p.strategy(true)
			return err
		}
		kind, span := splitKind(name)
		first, last, ok := parseSpan(span)
		if !ok {
			return fmt.Errorf("%.40q is neither KIND:FIRST-LAST nor fallback, which takes all other settings", name)
		}
		node, err := p.word("a node")
		table = append(table, IDRange{Kind: kind, First: first, Last: last, Node: node})
		return err
	})
	if errors.Is(err, errNestedRange) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", rangeName, err)
	}
	return specOf(Range(table, fallback)), nil
}

// parseSpan reads "5" or "5-9".
func parseSpan(span string) (first, last uint64, ok bool) {
	from, to, isPair := strings.Cut(span, "-")
	if !isPair {
		to = from
	}
	first, firstOK := parseID(from)
	last, lastOK := parseID(to)
	return first, last, firstOK && lastOK
}

// set applies one setting. seen holds the options that were set before.
func (s *spec) set(option, value string, seen map[string]bool) (err error) {
	if first, last, ok := parseSpan(option); ok && slices.Contains(s.algorithm.options, optionTable) {
		if max(first, last) >= maxPartitions {
			return fmt.Errorf("%.48s lies outside the table", option)
		}
		s.table = append(s.table, PartitionRange{First: int(first), Last: int(last), Node: value})
		return nil
	}
	known := slices.Concat(s.algorithm.options, []string{optionTag, optionTagPattern})
	if !slices.Contains(known, option) {
		return fmt.Errorf("unknown setting %.40q; want %s", option, strings.Join(known, ", "))
	}
	if seen[option] {
		return fmt.Errorf("%s is set twice", option)
	}
	if seen[option] = true; seen[optionTag] && seen[optionTagPattern] {
		return fmt.Errorf("%s and %s exclude each other", optionTag, optionTagPattern)
	}
	switch option {
	case optionHash:
		s.hash, err = s.algorithm.parseHash(value)
		return err
	case optionTag:
		s.tags, err = parseTags(value)
		return err
	case optionTagPattern:
		s.tags = RegexpTags(value)
	case optionPartitions:
		s.partitions, err = strconv.Atoi(value)
	case optionReplicas:
		s.replicas, err = strconv.Atoi(value)
	case optionLoad:
		s.load, err = strconv.ParseFloat(value, 64)
	}
	if err != nil {
		return fmt.Errorf("%s=%.40q is not a valid number", option, value)
	}
	return nil
}

func parseTags(value string) (Tags, error) {
	switch {
	case strings.EqualFold(value, tagsNoneText):
		return Tags{}, nil
	case strings.EqualFold(value, tagsRedisRBText):
		return Tags{rule: tagsRedisRB}, nil
	case len(value) == 2:
		return DelimitedTags(value[0], value[1]), nil
	}
	return Tags{}, fmt.Errorf("tag is %.40q; want two delimiters such as {}, %s or %s", value, tagsNoneText, tagsRedisRBText)
}
