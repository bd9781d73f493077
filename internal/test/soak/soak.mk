# The long runs, which CI leaves out: "make soak SOAKTIME=1h SEED=7" and "make fuzz FUZZTIME=30s".
SOAKTIME ?= 10m
SEED ?= 1
FUZZTIME ?= 5m

.PHONY: soak fuzz

soak:
	scripts/as-root env CI=true go test -count 1 -timeout 0 -v -run '^TestSoak$$' ./internal/test/soak -duration $(SOAKTIME) -seed $(SEED)

# Runs each fuzzer for FUZZTIME. What one finds goes to its package's testdata/fuzz.
fuzz:
	@set -e; list=$$(go test -list '^Fuzz' $(PACKAGES)) || { echo "$$list"; exit 1; }; \
	for target in $$(echo "$$list" | awk '/^Fuzz/ { f[n++] = $$1 } /^ok/ { while (n) print $$2 ":" f[--n] }'); do \
		echo "fuzzing $$target for $(FUZZTIME)"; \
		go test -run '^$$' -fuzz "^$${target#*:}\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 200x $(FUZZFLAGS) "$${target%:*}" || failed="$$failed $$target"; \
	done; \
	test -z "$$failed" || { echo "failed:$$failed"; exit 1; }
