package dropin

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

const (
	pyverbsSuite = "/usr/share/doc/rdma-core/tests"
	// The others need vendors' devices, raw packets, device memory, tag matching or huge pages.
	pyverbsPasses = 128
)

func TestRDMACoreSuite(t *testing.T) {
	if _, err := os.Stat(pyverbsSuite + "/run_tests.py"); err != nil {
		testhost.Skip(t, "needs python3-pyverbs with its documentation; run make test, which installs it")
	}
	suite := unpackSuite(t, pyverbsSuite)
	t.Run("on an interface", func(t *testing.T) {
		host, _ := testhost.Pair(t, jumbo)
		runSuite(t, startNode(t, host, 0), suite, pyverbsPasses)
	})
	t.Run("on the loopback device", func(t *testing.T) {
		runSuite(t, startNode(t, testhost.NewHost(t), 0, "--loopback"), suite, pyverbsPasses)
	})
}

func unpackSuite(t *testing.T, installed string) string {
	t.Helper()
	suite := filepath.Join(t.TempDir(), "tests")
	testhost.Local.Run(t, "sh", "-ec", `cp -r "$0" "$1"; find "$1" -name '*.gz' -exec gunzip {} +`, installed, suite)
	return suite
}

func runSuite(t *testing.T, n node, suite string, passes int) {
	t.Helper()
	python := n.Start(t, "/usr/bin/python3", suite+"/run_tests.py", "--dev", "rxed0", "--gid", "1")
	python.Timeout *= 3
	python.Success(t)
	counts := python.WaitFor(t, `Ran (\d+) tests.*\s+OK \(skipped=(\d+)\)`)
	t.Log(counts[0])
	// A missing feature makes a test skip, so the exit status is not enough.
	if passed := rig.Must(strconv.Atoi(counts[1]))(t) - rig.Must(strconv.Atoi(counts[2]))(t); passed < passes {
		t.Errorf("%d tests passed, want at least %d", passed, passes)
	}
}
