#!/bin/sh
# Usage: all.sh DOCS TRACES [FLAG...]
#
# Runs every benchmark program, with the flags, and writes the results into the folder
# DOCS. TRACES is a folder of traces, or empty. A program that fails stops no other.
set -eu

absolute() { (CDPATH= cd -- "$1" && pwd); }

docs=$(absolute "$1")
traces=
[ -z "$2" ] || traces=$(absolute "$2")
shift 2
cd "$(absolute "$(dirname "$0")")"

SHARDCACHE_REDIS_SERVER=$(../scripts/redis-server.sh)
SHARDCACHE_TWEMPROXY=$(../scripts/redis-server.sh twemproxy) || true
export SHARDCACHE_REDIS_SERVER SHARDCACHE_TWEMPROXY

# Ctrl-C ends the whole run, also where a program catches it to stop its servers.
trap 'exit 130' INT

failed=
run() {
	program=$1
	shift
	printf '\n# %s\n' "$program"
	go run "./$program" -docs "$docs" "$@" || failed="$failed $program"
}
run local -traces "$traces" "$@"
for name in placement redis codecs tiers tags failover trouble outages; do
	run "$name" "$@"
done

[ -n "$traces" ] || echo "No TRACES: the hit ratios stay as they were."
if [ -n "$failed" ]; then
	echo "These failed, so some of their tables are old:$failed" >&2
	exit 1
fi
