package dropin

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/testhost"
)

// TestLibrary runs the checks of testdata/checks, which is linked against the system's libraries.
func TestLibrary(t *testing.T) {
	n := startNode(t, testhost.Local, 0, "--loopback")
	runChecks(t, n, compile(t, "cc", "checks", "-libverbs", "-lrdmacm"))
}

// TestSanitizedLibrary runs them with the libraries and the checks under ASan and UBSan.
func TestSanitizedLibrary(t *testing.T) {
	flags := []string{"-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"}
	// The checks leave their objects to the end of the process.
	t.Setenv("ASAN_OPTIONS", "verify_asan_link_order=0:detect_leaks=0")
	n := startNode(t, testhost.Local, 0, "--loopback")
	plain := n.rxe
	n.rxe = filepath.Join(t.TempDir(), "rxe")
	testhost.Local.Run(t, "install", plain, n.rxe)
	buildLibraries(t, n.rxe, "CFLAGS="+strings.Join(flags, " "))
	runChecks(t, n, compile(t, "cc", "checks", append(flags, "-libverbs", "-lrdmacm")...))
}

// runChecks ends by killing the node's daemon.
func runChecks(t *testing.T, n node, checks string) {
	t.Helper()
	for _, name := range []string{
		"any_memory", "bad_pointers", "unmapped_later", "full_queue", "threads", "forks",
		"channel_waits", "async_events", "shared_target", "missing_verbs", "rejection", "destroy_during_event",
		"arm_within_poll",
		"fork_within_poll", "fork_within_batch", "fork_during_events",
		"unmappable_resize", "discard_while_unmapped",
	} {
		t.Run(name, func(t *testing.T) { n.Start(t, checks, name).Success(t) })
	}

	otherCore := n
	otherCore.cpu = nthCPU(t, 1)
	for _, name := range []string{"racing_poll", "racing_extended_poll"} {
		t.Run(name, func(t *testing.T) { otherCore.Start(t, checks, name).Success(t) })
	}

	t.Run("the daemon dies", func(t *testing.T) {
		var waiters []*testhost.Process
		for _, name := range []string{"death_while_polling", "death_within_poll", "death_while_sleeping", "death_while_listening"} {
			p := n.Start(t, checks, name)
			p.WaitFor(t, "(?m)^waiting$")
			waiters = append(waiters, p)
		}
		n.rxed.Signal(t, syscall.SIGKILL)
		for _, p := range waiters {
			p.Success(t)
		}
	})
}
