package keyfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// isJSON tells the start of an object from a key with a hash tag, such as {user}:cart.
func isJSON(line []byte) bool {
	rest, found := bytes.CutPrefix(line, []byte("{"))
	return found && bytes.HasPrefix(bytes.TrimSpace(rest), []byte(`"`))
}

// A jsonObject is one line of JSON lines.
type jsonObject map[string]json.RawMessage

func (f Format) scanJSON(lines *lineScanner, visit func(key, size string) error) error {
	if f.Header != nil && *f.Header {
		return errors.New("JSON lines have no header; leave out -header")
	}
	object := jsonObject{}
	for lines.nextFilled() {
		clear(object)
		if err := json.Unmarshal(lines.trimmed(), &object); err != nil {
			return fmt.Errorf("line %d is not one JSON object: %w", lines.number, err)
		}
		key, err := object.text(f.Key)
		var size string
		if err == nil && f.Size != "" {
			size, err = object.text(f.Size)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", lines.number, err)
		}
		if err := visit(key, size); err != nil {
			return err
		}
	}
	return lines.err()
}

// text returns a member that is a string, or a number as it is written.
func (o jsonObject) text(name string) (text string, err error) {
	switch raw := o[name]; {
	case len(raw) == 0:
		return "", fmt.Errorf("no member is named %q among %s", name, o.describe())
	case raw[0] == '"':
		err = json.Unmarshal(raw, &text)
		return text, err
	case raw[0] == '-' || '0' <= raw[0] && raw[0] <= '9':
		return string(raw), nil
	}
	return "", fmt.Errorf("the member %q is neither a string nor a number", name)
}

func (o jsonObject) describe() string {
	names := slices.Sorted(maps.Keys(o))
	return fmt.Sprintf("the JSON members %.40q", names[:min(len(names), maxFieldsShown)])
}
