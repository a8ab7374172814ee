package wire

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestErrorsInScriptsKeepTheirCodeOnRedis62(t *testing.T) {
	const wrapper = "Error running script (call to f_0a9f75e991483d02789696e4c90d26c10395863e): @user_script:1: "
	for text, code := range map[string]string{
		wrapper + "@user_script: 1: -OOM command not allowed when used memory > 'maxmemory'.":           "OOM",
		"@user_script: 88: -OOM command not allowed when used memory > 'maxmemory'.":                    "OOM",
		wrapper + "WRONGTYPE Operation against a key holding the wrong kind of value":                   "WRONGTYPE",
		wrapper + "@user_script: 1: The user executing the script can't run this command or subcommand": "NOPERM",
		"READONLY You can't write against a read only replica. script: 0a9f, on @user_script:1.":        "READONLY",
	} {
		assert.Equal(t, code, strings.Fields(causeIn(text))[0])
	}
}
