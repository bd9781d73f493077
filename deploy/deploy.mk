# What "make install" adds to the programs and libraries, "make deb" and "make dist". The Makefile includes this.

MAINTAINER ?= Rxed maintainers <maintainers@users.noreply.rxed.example>

# The tag, or else the commit in the form of a Go pseudo-version, which sorts by time.
VERSION ?= $(shell git describe --tags --exact-match --match 'v*' 2>/dev/null || \
	TZ=UTC git log -1 --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=v0.0.0-%cd-%h 2>/dev/null)
user_goflags := $(shell go env GOFLAGS 2>/dev/null)
build: export GOFLAGS := -ldflags=-X=github.com/rxed/rxed/internal/version.release=$(VERSION) $(user_goflags)

NFPM_VERSION := v2.46.3
NFPM := $(RXED_CACHE)/nfpm-$(NFPM_VERSION)/nfpm

target = $(DESTDIR)$(PREFIX)
zsh_folder = $(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)
install_stdin := install -D -m 644 /dev/stdin

.PHONY: install-completions install-service deb dist

install: install-completions install-service

install-completions: bin/rxed
	set -e; for p in $(notdir $(wildcard cmd/*)); do \
		bin/$$p completion bash | $(install_stdin) $(target)/share/bash-completion/completions/$$p; \
		bin/$$p completion zsh | $(install_stdin) $(target)/share/zsh/$(zsh_folder)/_$$p; \
		bin/$$p completion fish | $(install_stdin) $(target)/share/fish/vendor_completions.d/$$p.fish; \
	done

# Settings that exist are kept. A private PREFIX gets none, and so needs no root.
install-service:
	install -D -m 644 -t $(target)/share/doc/rxed docs/*.md
	install -D -m 644 -t $(target)/share/doc/rxed/performance docs/performance/*
	install -D -m 644 deploy/rxed.sysusers $(target)/lib/sysusers.d/rxed.conf
	sed 's|/usr/|$(PREFIX)/|' deploy/rxed.service | $(install_stdin) $(target)/lib/systemd/system/rxed.service
ifneq ($(DESTDIR)$(filter /usr /usr/local,$(PREFIX)),)
	test -e $(DESTDIR)/etc/default/rxed || install -D -m 644 deploy/rxed.env $(DESTDIR)/etc/default/rxed
endif

# Only a fresh checkout is built first, since under sudo there may be no go command.
bin/rxed:
	$(MAKE) build

# The package is of no use without the libraries, so here their absence is an error.
deb: build $(NFPM)
	$(MAKE) libraries
	rm -rf bin/stage bin/rxed_*.deb
	$(MAKE) install DESTDIR=bin/stage PREFIX=/usr
	chmod -R u=rwX,go=rX bin/stage
	ARCH=$$(go env GOARCH) VERSION=$$(bin/rxed --version | cut -d' ' -f3) LIBC=$$(getconf GNU_LIBC_VERSION | cut -d' ' -f2) \
		MAINTAINER="$(MAINTAINER)" $(NFPM) package --config deploy/nfpm.yaml --packager deb --target bin/
	rm -rf bin/stage

# A tarball that runs from any folder: rxe finds the libraries from where it is itself.
dist: build
	$(MAKE) libraries
	rm -rf bin/dist bin/rxed-*.tar.gz
	set -e; name=rxed-$$(bin/rxed --version | cut -d' ' -f3)-linux-$$(go env GOARCH); \
		$(MAKE) install DESTDIR=bin/dist/$$name PREFIX=; \
		tar -C bin/dist -czf bin/$$name.tar.gz --owner 0 --group 0 --mode u=rwX,go=rX $$name/bin $$name/lib/rxed $$name/share
	rm -rf bin/dist

$(NFPM):
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
