MODULES := $(patsubst %/go.mod,%,$(wildcard ./go.mod ./*/go.mod ./*/*/go.mod))
LINT_VERSION := v2.15.0
LINT := $(CURDIR)/.tools/golangci-lint-$(LINT_VERSION)/golangci-lint
# Packages whose code or tests differ under the race detector and by word size.
ENGINE := . $(addprefix ./internal/,engine table counter expiry eviction load remote snapshot)
# Tests that compile the library again themselves. They belong to test-builds.
REBUILDING := ^Test(UsersCanFetchBuildAndInstall|EachRuleIsNeeded)
FUZZTIME ?= 30s

# $(call each,COMMAND) runs a command in every module.
each = for module in $(MODULES); do (cd $$module && $(1)) || exit; done

.PHONY: test test-builds build-386 lint fuzz bench soak

# Runs the tests that this machine allows, and says which it does not. It gets a Redis
# server and twemproxy if they are missing. With STRICT=1, only twemproxy may be lacking.
test:
	@STRICT='$(STRICT)' SKIP='$(REBUILDING)' sh scripts/test.sh $(MODULES)

TEST_386 := GOARCH=386 go test -vet=off -short $(ENGINE) ./store ./strategies

# Tests the other ways to build the library: without the race detector, without assembly,
# as 32-bit code, as a user's dependency, and with a rule switched off. Most of the time
# goes on compiling.
test-builds:
	go test -vet=off -short $(ENGINE) ./redisbackend/internal/membership
	go test -vet=off -short -tags purego $(addprefix ./internal/,engine table expiry)
	$(TEST_386)
	go test -vet=off -run '$(REBUILDING)' ./internal/testkit/installtest ./internal/tags

build-386:
	$(TEST_386) -exec true >/dev/null

lint: $(LINT)
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "run gofmt on: $$unformatted"; exit 1; }
	$(call each,go vet ./... && $(LINT) run)

$(LINT):
	GOBIN=$(dir $(LINT)) go install -ldflags='-s -w' github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

# Runs each fuzz test for FUZZTIME.
fuzz:
	for package in $$(go list ./...); do for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1x $$package || exit; done; done

# Measures every table and chart, and writes them into DOCS. TRACES is a folder of traces;
# without it the hit ratios stay as they are. BENCHFLAGS go to every program.
DOCS := bench
bench:
	@sh bench/all.sh "$(DOCS)" "$(TRACES)" $(BENCHFLAGS)

# Runs clients and real servers under random faults: see docs/design/soak.md.
DURATION ?= 1m
SEED ?= 1
MODE ?= remap
RATE ?= 1
soak:
	SHARDCACHE_REDIS_SERVER=$$(scripts/redis-server.sh) || exit; export SHARDCACHE_REDIS_SERVER; \
	case "$(MODE)" in *proxy*|all) SHARDCACHE_TWEMPROXY=$$(scripts/redis-server.sh twemproxy) || exit; export SHARDCACHE_TWEMPROXY;; esac; \
	go run ./internal/testkit/cmd/soak -duration $(DURATION) -seed $(SEED) -mode "$(MODE)" -rate $(RATE)
