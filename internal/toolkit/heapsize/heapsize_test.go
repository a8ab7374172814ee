package heapsize

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLiveCountsOnlyWhatIsReachable(t *testing.T) {
	const size = 4 << 20
	before := Live()
	kept := make([]byte, size)
	new(sync.Pool).Put(new([size]byte))
	assert.InEpsilon(t, size, Live()-before, 0.05)
	runtime.KeepAlive(kept)
}
