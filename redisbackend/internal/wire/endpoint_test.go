package wire

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzURL(f *testing.F) {
	for _, url := range []string{"h:1", "redis://u:p@[::1]/2", "rediss://h?db=1", "unix:///s"} {
		f.Add(url)
	}
	f.Fuzz(func(t *testing.T, url string) {
		if e, err := (Dialer{}).Parse("", url); err == nil {
			require.NotEmpty(t, e.Name)
		}
	})
}
