package dropin

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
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
	// The libraries also call a function of the checks in each basic block, so that those can count work.
	const counter = "__sanitizer_cov_trace_pc"
	buildLibraries(t, n.rxe, "CFLAGS=-fsanitize-coverage=trace-pc "+strings.Join(flags, " "), "LDFLAGS=-Wl,--ignore-unresolved-symbol="+counter)
	checks := compile(t, "cc", "checks", append(flags, "-Wl,--export-dynamic-symbol="+counter, "-libverbs", "-lrdmacm")...)
	t.Run("discard_work_is_linear", func(t *testing.T) {
		p := n.Start(t, checks, "discard_work_is_linear")
		p.Success(t)
		t.Log(p.Output())
	})
	runChecks(t, n, checks)
}

// BenchmarkDestroyQPs destroys 500 and then 5,000 QPs whose completions wait in one CQ.
func BenchmarkDestroyQPs(b *testing.B) {
	n := startNode(b, testhost.Local, 0, "--loopback")
	checks := compile(b, "cc", "checks", "-libverbs", "-lrdmacm")
	var few, many float64
	for b.Loop() {
		var fewOnce, manyOnce float64
		rig.Must(fmt.Sscan(n.Start(b, checks, "time_discards").Success(b), &fewOnce, &manyOnce))(b)
		few, many = few+fewOnce, many+manyOnce
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(few/float64(b.N)/1e6, "ms/500")
	b.ReportMetric(many/float64(b.N)/1e6, "ms/5000")
	b.ReportMetric(many/few, "ratio")
}

// runChecks ends by killing the node's daemon.
func runChecks(t *testing.T, n node, checks string) {
	t.Helper()
	for _, name := range []string{
		"any_memory", "bad_pointers", "unmapped_later", "full_queue", "threads", "forks",
		"channel_waits", "async_events", "shared_target", "missing_verbs", "rejection", "destroy_during_event",
		"arm_within_poll",
		"vector_for_each_cpu", "garbled_handles", "burst_beyond_backlog", "dead_server_frees_its_port", "newer_verbs",
		"fork_within_poll", "fork_within_batch", "fork_during_events",
		"unmappable_resize", "discard_after_failed_resize", "resize_beyond_file_size", "discards_keep_order_and_room",
		"bind_names_window", "extended_bind_names_window", "wallclock_stamps", "impossible_tail",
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
