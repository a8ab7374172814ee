package sentinel

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

func TestSentinelsNeverNameTwoServersAtOnce(t *testing.T) {
	t.Parallel()
	const silent = ""
	for _, c := range []struct{ answers, named []string }{
		{[]string{"old", "new"}, nil},
		{[]string{"old", "new", "new", "old"}, nil},
		{[]string{"old", "new", "new"}, []string{"new"}},
		{[]string{"old", "new", "new", silent}, []string{"new"}},
		{[]string{"old", silent}, []string{"old"}},
		{[]string{"old", silent, silent}, nil},
	} {
		s := New("main", make([]wire.Endpoint, len(c.answers)), wire.Dialer{})
		s.now = func() time.Duration { return time.Minute }
		for i, address := range c.answers {
			if address != silent {
				s.sentinels[i].latest = answer{address: address, askedAt: s.now()}
			}
		}
		var named []string
		for _, address := range []string{"old", "new"} {
			if _, ok := s.NamedAt(address); ok {
				named = append(named, address)
			}
		}
		assert.Equal(t, c.named, named, "%q", c.answers)
	}
}
