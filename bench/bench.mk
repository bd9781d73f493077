# "make bench" rewrites docs/performance.md. BENCH takes the flags of bench/compare, as in
#   make bench BENCH='-sections latency,loss -rounds 9'
BENCH ?=

# "make bench-release" measures rxed in turn with the newest release, and prints the ratios.
RELEASE ?= $(shell tail -n 1 internal/test/compat/releases.txt)

.PHONY: bench bench-release bench-programs

bench-programs: build bin/wirelimit
	scripts/setup ucx-utils iperf3 sockperf perftest openmpi-bin libopenmpi-dev
	scripts/nic-vm --prepare softroce
	go test -c -o bin/embedded.test ./verbs/embedded
	go build -o bin/ ./bench/compare ./internal/test/streambench

bench: bench-programs
	scripts/as-root bin/compare $(BENCH)

# The release runs the same benchmark of the engine, at the same path MTU.
bench-release: bench-programs
	rm -rf bin/release && mkdir bin/release && git archive $(RELEASE) | tar -x -C bin/release
	sed -i 's/Size: size}/Size: size, MTU: 1024}/' bin/release/verbs/embedded/bench_test.go
	cd bin/release && export GOFLAGS=-buildvcs=false && $(MAKE) build && go test -c -o bin/embedded.test ./verbs/embedded
	rm -rf bin/baseline && mv bin/release/bin bin/baseline && rm -rf bin/release
	scripts/as-root bin/compare -baseline bin/baseline $(BENCH)
