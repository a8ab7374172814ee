package keyfile

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestColumnsAsPeopleSaveThem(t *testing.T) {
	named, numbered := Format{Key: "key", Size: "size"}, Format{Key: "2", Size: "3"}
	for name, c := range map[string]struct {
		format Format
		text   string
	}{
		"CSV":              {named, "at,key,size\n1,a,5\n2,b,7\n3,a,0\n"},
		"no header":        {numbered, "1,a,5\n2,b,7\n3,a,5"},
		"numbered header":  {Format{Key: "2", Size: "3", Header: new(true)}, "at,key,size\n1,a,5\n2,b,7\n3,a,5"},
		"spreadsheet":      {named, "\ufeffAt; Key ;SIZE\r\n\r\n1,5;\"a\";5\r\n;;\r\n2,5; b ;7\r\n \r\n3;a;5\r\n"},
		"CR":               {named, "key,size\ra,5\rb,7\ra,5\r"},
		"quoted":           {named, "note,key,size\n\"x,\n\n\"\"y\",a,5\n,b,7\n,a,5\n"},
		"tabs":             {numbered, "\ta\t5\nsay \"x, y\"\tb\t7\n\n\ta\t5\n"},
		"floats":           {named, "key,size\na,5.0\nb,7.000E+00\na,5\n"},
		"pipes":            {numbered, "1|a|5\n2|b|7\n3|a|5\n"},
		"joined":           {named, gzipped(t, "key,size\na,5\nb,7\n") + gzipped(t, "\ufeffkey,size\na,5\n")},
		"aligned":          {named, "key   size\na        5\n\"b\"      7\na        5\n"},
		"given separator":  {Format{Key: "2", Size: "3", Separator: ' '}, "12:00,1 a 5\n12:00,2 b 7 slow\n12:00,3 a -\n"},
		"JSON lines":       {named, `{"key":"a","size":5}` + "\r\n\n" + `{ "size":"7", "key":"\u0062"}` + "\n" + `{"key":"a","size":5,"x":[]}`},
		"first size is 0":  {numbered, "1,a,0\n2,b,7\n3,a,5\n"},
		"text is not head": {Format{Key: "1", Size: "2", Header: new(false)}, "a,5\nb,7\na,5\n"},
	} {
		trace, err := c.format.ReadTrace(t.Context(), Stdin, strings.NewReader(c.text))
		require.NoError(t, err, name)
		assert.Equal(t, Trace{Requests: []uint32{0, 1, 0}, Distinct: 2, Sizes: []int64{5, 7}}, trace, name)
	}
}

func TestUnclearColumnsAreRefused(t *testing.T) {
	first, sized := Format{Key: "1"}, Format{Key: "key", Size: "size"}
	for _, c := range []struct {
		format     Format
		text, want string
	}{
		{first, "key,size\na,1\n", "line 1 may be a header; give -header"},
		{first, "k1,1\nTotal,1\n", "spreadsheet's sum"},
		{Format{}, "```\nk1\n```\n", "line 1 looks like columns"},
		{first, "k1;1,5\n", "say which with -separator"},
		{first, "Export 2024\nk1,1\n", "remove any title"},
		{first, "2024\nk1;1\n", "remove any title"},
		{first, "k1,1\r\n\r\nk,2,1\r\n", `line 3 has 3 fields, but the first line has 2: 1="k" 2="2" 3="1"`},
		{first, "k1,1\n,2\n", "line 2 has no key"},
		{first, "k1,1\n\"k2,2\n", "not valid CSV"},
		{first, "k1,1\n\"" + strings.Repeat("k2,2\n", MaxLine), "a quote is still open"},
		{first, "k1\t1\nk2\t\"2\nk3\t3\n", "a quote is still open at the end of line 2"},
		{first, "\"k 1\" 1\n", "only a part of a quoted text"},
		{first, `{"key":1}`, `no member is named "1" among the JSON members ["key"]`},
		{Format{Key: "0"}, "k1,1\n", "has no column 0"},
		{Format{Key: "2"}, "1 k1\n2\n", "line 2 has no column 2"},
		{Format{Size: "2"}, "k1,1\n", "need a -key-column"},
		{sized, "id,size\n", `no column named "key": 1="id" 2="size"`},
		{sized, "key,Key,size\n", "two columns named"},
		{sized, "key,size\n", "no keys found"},
		{sized, "key;size\na;1.024\n", `line 2: the size "1.024" is not a whole number`},
		{sized, "key;size\na;1.000\n", `the size "1.000"`},
		{sized, "key,size\na,NaN\n", `the size "NaN"`},
		{Format{Key: "1", Header: new(true)}, "Report,\nkey,size\nk1,1\n", "line 2 may be the header, under a title"},
		{sized, "key,size\na,-1\n", `the size "-1"`},
		{sized, `{"key":null,"size":1}`, "neither a string nor a number"},
		{sized, `{"key":"a","size":1}` + "\n{", "line 2 is not one JSON object"},
	} {
		_, err := c.format.ReadTrace(t.Context(), Stdin, strings.NewReader(c.text))
		assert.ErrorContains(t, err, c.want)
	}
}
