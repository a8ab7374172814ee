// Package limit holds the limit on values, for package store and the codecs under it.
package limit

import (
	"errors"
	"fmt"
)

// ValueSize is the most bytes in an encoded value.
const ValueSize = 16 << 20

// ErrTooLarge reports a key or a value that is over its limit.
var ErrTooLarge = errors.New("over the size limit")

// ErrValueTooLarge is ErrTooLarge for a value.
var ErrValueTooLarge = fmt.Errorf("value is %w of %d bytes", ErrTooLarge, ValueSize)
