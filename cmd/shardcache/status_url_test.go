package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest"
	"github.com/shardcache/shardcache/internal/testkit/redistest/gateway"
)

func TestStatusSaysWhatAServiceAllows(t *testing.T) {
	t.Parallel()
	s := redistest.StartService(t, redistest.Endpoint)
	file := filepath.Join(t.TempDir(), "url.txt")
	require.NoError(t, os.WriteFile(file, []byte(s.URL()+"?pool_size=5\r\n"), 0o600))
	got := runCLI(t.Context(), "", "status", "@"+file)
	assert.Equal(t, exitOK, got.code, got.stderr)
	assert.Regexp(t, `TRACKING +WAIT +REPLICAS +FAILOVER\n\S+ +yes +yes +1 +warm\n`, got.stdout)
	assert.EqualValues(t, 0, s.Primary.Do("DBSIZE"), "looking writes nothing")

	s.Gateway.SetRules(gateway.Unknown("'", "WAIT", "CLIENT"))
	assert.Regexp(t, `no +no +1 +cold, as WAIT is denied`, runCLI(t.Context(), "", "status", s.URL()).stdout)
	var nodes []map[string]any
	require.NoError(t, json.Unmarshal([]byte(runCLI(t.Context(), "", "status", s.URL(), "--json").stdout), &nodes))
	assert.Equal(t, map[string]any{"tracking": false, "wait": false, "replicas": 1.0, "warm_failover": false}, nodes[0]["service"])

	s.Gateway.SetRules(gateway.HideInfo("run_id"))
	got = runCLI(t.Context(), "", "status", s.URL())
	assert.Equal(t, exitFailure, got.code)
	assert.Contains(t, got.stdout, "TrustFailover")
	assert.Contains(t, runCLI(t.Context(), "", "status", "--trust-failover", s.URL()).stdout, "unchecked")
}

func TestStatusFindsEachPrimaryOfACluster(t *testing.T) {
	t.Parallel()
	got := runCLI(t.Context(), "", "status", redistest.StartCluster(t, 2, 2)[0].URL())
	assert.Equal(t, exitOK, got.code, got.stderr)
	assert.Regexp(t, `(\S+ +yes +yes +0 +cold, as it has no replica\n){2}`, got.stdout)
}

func TestStatusAndMoveTakeTLSFlags(t *testing.T) {
	t.Parallel()
	certificate := redistest.NewCertificate(t)
	config := []string{"tls-auth-clients yes", "tls-replication yes"}
	a, b := certificate.Start(t, redistest.StartWithFile, config...), certificate.Start(t, redistest.StartWithFile, config...)
	cert, key := certificate.Files()
	run := func(args ...string) outcome {
		return runCLI(t.Context(), "", append(args, "--cert", cert, "--key", key)...)
	}
	for _, args := range [][]string{
		{"status", "rediss://" + a.TLSAddr, "--cacert", cert},
		{"status", "--nodes", a.TLSAddr, "--insecure"},
		{"move", "--from", a.TLSAddr, "--to", b.TLSAddr, "--dry-run", "--cacert", cert, "--sni", "localhost"},
	} {
		got := run(args...)
		assert.Equal(t, exitOK, got.code, got.stdout+got.stderr)
	}
	assert.Contains(t, run("status", a.TLSAddr, "--cacert", cert, "--sni", "other.test").stdout, "not other.test")
	assert.Contains(t, run("status", a.TLSAddr, "--cacert", key).stderr, "holds no certificate")
}

// Each of these is refused before anything is dialled.
func TestStatusRefusesWhatAURLWouldIgnore(t *testing.T) {
	const url = "redis://:s3cret@127.0.0.1:1"
	for want, args := range map[string][]string{
		"give a URL":        {},
		"not both":          {url, "--nodes", "127.0.0.1:1"},
		"one URL":           {url, url},
		"have no use":       {url, "--mode", "fixed"},
		"unknown parameter": {url + "?colour=red"},
		"rediss://":         {url, "--tls"},
		"-key needs -cert":  {url, "--key", "x"},
	} {
		got := runCLI(t.Context(), "", append([]string{"status"}, args...)...)
		assert.Equal(t, exitUsage, got.code, want)
		assert.Contains(t, got.stderr, want)
		assert.NotContains(t, got.stderr, "s3cret")
	}
}
