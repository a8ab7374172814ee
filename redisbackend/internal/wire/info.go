package wire

import (
	"strconv"
	"strings"
)

// Fields are the names and values in a server's report on itself.
type Fields map[string]string

// ParseFields splits text at between, and each part at within.
func ParseFields(text, between, within string) Fields {
	parsed := Fields{}
	for field := range strings.SplitSeq(text, between) {
		if name, value, ok := strings.Cut(strings.TrimSpace(field), within); ok {
			parsed[name] = value
		}
	}
	return parsed
}

// ParseInfo reads the answer to INFO.
func ParseInfo(text string) Fields { return ParseFields(text, "\n", ":") }

// Number returns zero for what the server leaves out.
func (f Fields) Number(name string) int64 {
	n, _ := strconv.ParseInt(f[name], 10, 64)
	return n
}

// KeysIn counts the keys of a database, such as "db0".
func (f Fields) KeysIn(database string) int64 {
	return ParseFields(f[database], ",", "=").Number("keys")
}

// OnlineReplicas counts those that have their first copy.
func (f Fields) OnlineReplicas() (n int) {
	for name, value := range f {
		if strings.HasPrefix(name, "slave") && strings.Contains(value, "state=online") {
			n++
		}
	}
	return n
}

// Primary reports whether INFO says that the server is no replica.
func (f Fields) Primary() bool { return f["role"] == "master" }
