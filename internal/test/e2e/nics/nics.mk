# "make test-nics NICS=6.1/bond" runs a part: a kernel, a case or both, as patterns. The Makefile includes this.

.PHONY: test-nics

test-nics:
	scripts/setup
	scripts/nic-vm --prepare 5.10 6.1 6.12 newest qemu
	RXED_TEST_ALL_NICS=1 scripts/as-root go test -count 1 -v -timeout 30m -run 'TestNICs/$(NICS)' ./internal/test/e2e/nics
