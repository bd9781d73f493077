# "make bench" rewrites docs/performance.md. BENCH takes the flags of bench/compare, as in
#   make bench BENCH='-sections latency,loss -rounds 9'
BENCH ?=

.PHONY: bench

bench: build bin/wirelimit
	scripts/setup ucx-utils iperf3 sockperf
	go test -c -o bin/embedded.test ./verbs/embedded
	go build -o bin/compare ./bench/compare
	scripts/as-root bin/compare $(BENCH)
