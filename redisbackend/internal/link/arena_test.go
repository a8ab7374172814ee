package link

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheRoomsOfAnArenaStayApartUntilItIsReleased(t *testing.T) {
	var arena Arena
	for range 3 {
		var values [][]byte
		for i := range 200 {
			values = append(values, append(arena.Room(i*i*i/50), bytes.Repeat([]byte{byte(i)}, i*i*i/50)...))
			require.NotNil(t, values[i], "nil would delete the key")
		}
		for i, value := range values {
			require.Equal(t, len(value), bytes.Count(value, []byte{byte(i)}))
		}
		arena.Release()
	}
}
