package redisurl

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/redisbackend/internal/wire"
)

func describe(endpoints []wire.Endpoint) string {
	var parts []string
	for _, e := range endpoints {
		parts = append(parts, fmt.Sprintf("%s:%s@%s", e.Username, e.Password, e))
	}
	return strings.Join(parts, " ")
}

func TestURLsOfOtherClientsAreRead(t *testing.T) {
	for rawURL, want := range map[string][2]string{
		"redis://cache":                  {":@cache:6379"},
		" REDIS://Cache:7000/3\r\n":      {":@cache:7000/3"},
		"cache:7000":                     {":@cache:7000"},
		"redis://":                       {":@localhost:6379"},
		"redis://:pw@:7000/2":            {":pw@localhost:7000/2"},
		"redis://pw@cache":               {":pw@cache:6379"},
		"redis://app:@cache":             {"app:@cache:6379"},
		"valkey://app:p%40w@[::1]":       {"app:p@w@[::1]:6379"},
		"redis://cache/1?db=2":           {":@cache:6379/2"},
		"unix://app:pw@/run/a.sock?db=4": {"app:pw@/run/a.sock/4"},
		"redis://:pw@a:1?addr=b&addr=:2": {":pw@a:1 :pw@b:6379 :pw@a:2"},
		"redis://a:1?addr=a:1":           {":@a:1"},
		"redis://a?dial_timeout=3&pool_size=10&max_retries=-1&read_timeout=6s&client_cache=0": {":@a:6379"},

		"redis://s1:26379?master_name=main&addr=s2:26379":                    {":@main", ":@s1:26379 :@s2:26379"},
		"redis://watch:spw@s1:1/5?master_name=Main&username=app&password=pw": {"app:pw@Main/5", "watch:spw@s1:1"},
		"redis://app:pw@s1:1?master_set=main":                                {"app:pw@main", ":@s1:1"},
		"redis://app:pw@s1:1?master_set=main&sentinel_password=spw":          {"app:pw@main", ":spw@s1:1"},
	} {
		s, err := Parse(rawURL, wire.Dialer{})
		if assert.NoError(t, err, rawURL) {
			assert.Equal(t, want, [2]string{describe(s.Servers), describe(s.Sentinels)}, rawURL)
		}
	}
}

func TestParametersOfTheConnectionAreHonoured(t *testing.T) {
	given := &tls.Config{ServerName: "cache"}
	s, err := Parse("rediss://a?skip_verify&protocol=2&client_name=shop&addr=b", wire.Dialer{TLSConfig: given})
	require.NoError(t, err)
	assert.True(t, s.Dialer.TLSConfig.InsecureSkipVerify && s.Dialer.RESP2 && s.Servers[1].TLS)
	assert.Equal(t, "cache", s.Dialer.TLSConfig.ServerName)
	assert.Equal(t, "shop", s.Dialer.ClientName)
	assert.False(t, given.InsecureSkipVerify)
}

func TestBadURLsAreRefusedWithoutThePassword(t *testing.T) {
	for rawURL, want := range map[string]string{
		"":                                             "empty",
		"redis//:secret@a:6379":                        "malformed",
		"redis:/a":                                     "malformed",
		`"redis://:secret@a?db=1"`:                     "quote",
		"http://a":                                     "scheme",
		"redis://a?pool_sise=3":                        `unknown parameter "pool_sise"`,
		"redis://u:1?secret=x@a":                       "unknown parameter",
		"redis://:?secret@a":                           "unknown parameter",
		"redis://:/secret@a":                           "no host",
		"redis://:secret#x@a":                          "malformed",
		"redis://a?password=x&secret=y":                "unknown parameter",
		"redis://a?password=secret%zz":                 "malformed",
		"redis://a?master_name=m?password=secret":      "put & between",
		"redis://a?db=secret":                          "db",
		"redis://a?db=1&db=2":                          "twice",
		"redis://a?addr=u:secret@b":                    "addr 1",
		"redis://a?addr=b,c":                           "addr 1",
		"redis://a?protocol=4":                         "protocol",
		"redis://a?skip_verify=true":                   "rediss://",
		"rediss://a?skip_verify=perhaps":               "skip_verify",
		"redis://a?client_name=a+b":                    "client_name",
		"redis://a?master_name=":                       "names no master",
		"redis://a?sentinel_password=secret":           "names no master",
		"redis://a?master_name=m&master_set=m":         "both",
		"redis://a?" + strings.Repeat("addr=b&", 2000): "more than",
	} {
		_, err := Parse(rawURL, wire.Dialer{})
		if assert.ErrorContains(t, err, want, "%.60s", rawURL) {
			assert.NotContains(t, err.Error(), "secret")
		}
	}
}

func TestCredentialsLeaveTheSentinelsTheirOwnLogin(t *testing.T) {
	dialer := wire.Dialer{Credentials: func(context.Context, string) (string, string, error) { return "", "", nil }}
	_, err := Parse("redis://:spw@s1?master_name=main", dialer)
	require.NoError(t, err)
	_, err = Parse("redis://:pw@a", dialer)
	assert.ErrorContains(t, err, "Options.Credentials")
}
