package gateway

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// Error returns an error as a server sends it. The text starts with its code.
func Error(text string) string { return "-" + text + "\r\n" }

// Bulk returns a string as a server sends it.
func Bulk(text string) string { return "$" + strconv.Itoa(len(text)) + "\r\n" + text + "\r\n" }

// Array returns a list of strings as a server or a client sends it.
func Array(words ...string) string {
	var frame strings.Builder
	fmt.Fprintf(&frame, "*%d\r\n", len(words))
	for _, word := range words {
		frame.WriteString(Bulk(word))
	}
	return frame.String()
}

// textOf returns the text of a bulk or verbatim string.
func textOf(frame string) (text string, ok bool) {
	_, text, _ = strings.Cut(frame, "\r\n")
	if frame[0] == '=' {
		text = strings.TrimPrefix(text, "txt:")
	}
	return strings.TrimSuffix(text, "\r\n"), text != "" && (frame[0] == '$' || frame[0] == '=')
}

// readHeader returns a frame's first line, and the size that it gives, if any.
func readHeader(in *bufio.Reader) (line string, size int, err error) {
	if line, err = in.ReadString('\n'); err == nil {
		size, _ = strconv.Atoi(strings.TrimSpace(line[1:]))
	}
	return line, size, err
}

// readFrame returns the bytes of one value of RESP2 or RESP3.
func readFrame(in *bufio.Reader) (string, error) {
	var frame strings.Builder
	for left := 1; left > 0; left-- {
		line, size, err := readHeader(in)
		if err != nil {
			return "", err
		}
		frame.WriteString(line)
		switch kind := line[0]; {
		case size < 0:
		case kind == '$' || kind == '=' || kind == '!':
			if _, err := io.CopyN(&frame, in, int64(size)+2); err != nil {
				return "", err
			}
		case kind == '*' || kind == '~' || kind == '>':
			left += size
		case kind == '%':
			left += 2 * size
		}
	}
	return frame.String(), nil
}

func readCommand(in *bufio.Reader) ([]string, error) {
	line, size, err := readHeader(in)
	if err != nil {
		return nil, err
	}
	if line[0] != '*' || size < 1 {
		return nil, fmt.Errorf("%.20q starts no command", line)
	}
	words := make([]string, size)
	for i := range words {
		frame, err := readFrame(in)
		if err != nil {
			return nil, err
		}
		words[i], _ = textOf(frame)
	}
	return words, nil
}
