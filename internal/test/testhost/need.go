// Package testhost gives tests real hosts, real processes and a real Soft-RoCE peer.
//
// Whatever it makes is removed when the test ends, every wait is bounded, and a failed test
// logs what its processes printed. Functions and methods end the test on an error, so call them
// from the test's own goroutine. Methods take the test, so that subtests can share a host.
package testhost

import (
	"os"
	"os/exec"
	"testing"
)

// Skip skips a test that cannot run on this machine. Under CI=true it fails the test instead,
// so that a missing tool cannot hide a regression.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("cannot skip under CI=true: "+format, args...)
	}
	t.Skipf(format, args...)
}

// NeedRoot skips the test unless it runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Skip(t, "needs root; run make test, which uses sudo")
	}
}

// NeedTool skips the test unless all the programs are on the PATH.
func NeedTool(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			Skip(t, "needs %s; run make test, which installs it", name)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
