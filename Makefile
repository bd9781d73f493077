# The guest image and the linter live outside the checkout.
export RXED_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rxed

LINT_VERSION := v2.15.0
LINT := $(RXED_CACHE)/golangci-lint-$(LINT_VERSION)/golangci-lint

# "make test PACKAGES=./transport/..." tests a part.
PACKAGES ?= ./...

.PHONY: build test demo lint generate clean bin/wirelimit

build:
	go build -o bin/ ./cmd/...

test:
	scripts/setup
	go mod download
	scripts/as-root scripts/test $(PACKAGES)

demo: build
	scripts/as-root bin/rxe demo

lint: $(LINT)
	@files=$$(gofmt -l .) && test -z "$$files" || { echo "run gofmt -w on:" $$files; exit 1; }
	go vet ./...
	$(LINT) run --allow-parallel-runners
	shellcheck scripts/* .ci/run

# Needs clang, llvm and libbpf-dev. The results are committed.
generate:
	go generate ./...

clean:
	rm -rf bin

# The bare AF_XDP baseline, for comparisons.
bin/wirelimit:
	go build -o $@ ./internal/wirelimit

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
