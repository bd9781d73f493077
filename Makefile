# The guest image, the tools and the builds of releases live outside the checkout.
export RXED_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rxed

LINT_VERSION := v2.15.0
LINT := $(RXED_CACHE)/golangci-lint-$(LINT_VERSION)/golangci-lint

APIDIFF_VERSION := v0.0.0-20261121134650-e1094eeca1b5
APIDIFF := $(RXED_CACHE)/apidiff-$(APIDIFF_VERSION)/apidiff

# "make test PACKAGES=./transport/..." tests a part.
PACKAGES ?= ./...

PREFIX ?= /usr/local

.PHONY: build libraries install test debian13 compat demo lint generate clean bin/wirelimit

build:
	go build -o bin/ ./cmd/...
	@if $(MAKE) -s -C verbs/dropin check 2>/dev/null; then $(MAKE) -s libraries; else \
		echo '"rxe run" needs a C compiler and the headers of rdma-core 39 or later' \
			'(apt install gcc libibverbs-dev librdmacm-dev); going on without' >&2; fi

# The drop-in libibverbs and librdmacm, in bin/lib.
libraries:
	$(MAKE) -C verbs/dropin

# Installs what "make build" has made. The libraries stay off the system's search path.
install:
	install -D -t $(DESTDIR)$(PREFIX)/bin $(patsubst cmd/%,bin/%,$(wildcard cmd/*))
	if [ -d bin/lib ]; then install -d $(DESTDIR)$(PREFIX)/lib/rxed && \
		cp -P --remove-destination bin/lib/lib* $(DESTDIR)$(PREFIX)/lib/rxed; fi

test:
	scripts/setup
	go mod download
	scripts/as-root scripts/test $(PACKAGES)

# Runs Debian 13's programs, in a root of their own, on libraries that are built here.
debian13:
	scripts/setup mmdebstrap
	scripts/as-root scripts/debian-root trixie
	scripts/as-root go test -count 1 -tags debian13 -v -run Debian13 ./internal/test/e2e/dropin

# Checks the working tree against each release. "make compat CHECKS=GoAPI" runs the tests that match.
compat: $(APIDIFF)
	APIDIFF=$(APIDIFF) scripts/compat -test.run='$(CHECKS)'

demo: build
	scripts/as-root bin/rxe demo

lint: $(LINT)
	@files=$$(gofmt -l .) && test -z "$$files" || { echo "run gofmt -w on:" $$files; exit 1; }
	go vet -tags compat,debian13 ./...
	$(LINT) run --allow-parallel-runners --build-tags compat,debian13
	shellcheck scripts/* .ci/run verbs/dropin/symbols/add verbs/dropin/symbols/exports deploy/postinst deploy/prerm $(addprefix internal/test/e2e/ops/testdata/,sandbox container)

# Needs clang, llvm and libbpf-dev. The results are committed.
generate:
	go generate ./...

clean:
	rm -rf bin

# The bare AF_XDP baseline, for comparisons.
bin/wirelimit:
	go build -o $@ ./internal/test/wirelimit

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(APIDIFF):
	GOBIN=$(@D) go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)

include internal/test/soak/soak.mk

include internal/test/e2e/nics/nics.mk

include deploy/deploy.mk

include deploy/containers.mk

include bench/bench.mk
