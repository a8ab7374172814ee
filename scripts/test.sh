#!/bin/sh
# Runs the tests of the given modules with whatever this machine has, and ends by
# saying what was left out. Under STRICT=1 it fails instead, except for twemproxy.
# SKIP matches the names of tests to leave out.
set -u
cd "$(dirname "$0")/.." || exit

left_out=
leave_out() { left_out="$left_out
  - $1"; }

# lacks takes what cannot run, and why.
lacks() {
	if [ -n "${STRICT:-}" ]; then
		echo "Cannot run $1: $2." >&2
		exit 1
	fi
	leave_out "$1: $2"
}

# get prints the path of a server, or nothing if none can be had.
get() { sh scripts/redis-server.sh "$1" || [ $? = 3 ]; }

SHARDCACHE_REDIS_SERVER=$(get redis) || exit
if [ -z "$SHARDCACHE_REDIS_SERVER" ]; then
	lacks "the tests against real servers" "there is no redis-server or valkey-server"
else
	SHARDCACHE_TWEMPROXY=$(get twemproxy) || exit
	[ -n "$SHARDCACHE_TWEMPROXY" ] || leave_out "the tests through twemproxy: there is no nutcracker"
fi
export SHARDCACHE_REDIS_SERVER SHARDCACHE_TWEMPROXY

command -v git >/dev/null || lacks "the tests beside a client of the last release" "there is no git"

# Only trying it shows that the compiler, its headers and the platform all do.
race=-race
if ! refusal=$(go test -vet=off -race -run '^$' ./internal/keylock 2>&1); then
	echo "$refusal" >&2
	lacks "the race detector" "it does not work here (on Linux it needs a C compiler)"
	race=
fi

# A program under the race detector otherwise sleeps for a second as it ends.
export GORACE="atexit_sleep_ms=0 ${GORACE:-}"

# These tests count the hits of dozens of clients in real time. Under the race detector,
# or beside other packages, those clients starve each other. So they run afterwards, alone.
scenarios='^Test(SickClients.*TheOthers|AStallCostsNoKey|DistantServersServe|NodesCanDieOneAfterAnother|AReplicasDeathAndReturn)'
scenario_packages='./internal/testkit/trouble ./redisbackend/internal/topology/service'

# make lint runs vet, which here would go over every dependency again.
status=0
for module; do
	case $module in
	# Under the race detector their dependencies take a minute each to compile.
	./bench | ./examples | ./contrib/compress | ./contrib/protobuf) flags= ;;
	*) flags=$race ;;
	esac
	# shellcheck disable=SC2086 # it may be empty
	go test -C "$module" -vet=off $flags -skip "$scenarios|$SKIP" ./... || status=1
done
# shellcheck disable=SC2086 # it is a list
go test -vet=off -p 1 -run "$scenarios" $scenario_packages || status=1

[ -z "$left_out" ] || printf '\nSKIPPED on this machine:%s\n\n' "$left_out"
if [ $status = 0 ]; then echo "The tests passed."; else echo "Some tests FAILED."; fi
exit $status
