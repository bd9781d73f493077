package dropin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

// TestCopies runs the checks of testdata/copies on every way of copying.
func TestCopies(t *testing.T) {
	testhost.NeedRoot(t)
	checks := compile(t, "cc", "copies", "-libverbs")
	// The daemon gives up its capabilities, and can reach by its pid only a client that has none either.
	for large, prefix := range map[string]string{"proc_mem": "env", "process_vm": "setpriv --bounding-set -all --inh-caps -all"} {
		for copier, setting := range map[string]string{"library": "1", "daemon": "Off"} {
			t.Run(large+", small by the "+copier, func(t *testing.T) {
				t.Setenv("RXED_CLIENT_COPY", setting)
				n := startNode(t, testhost.Local, 0, "--loopback")
				n.cpu = nthCPU(t, 1)
				start := func(t *testing.T, name string) *testhost.Process {
					words := append(strings.Fields(prefix), checks, name)
					return n.Start(t, words[0], words[1:]...)
				}
				sender := start(t, "small_sends")
				sender.WaitFor(t, "sent")
				if calls, way := n.Stats(t).Counters["copy_syscalls"], n.QPs(t)[0].Memory; (calls == 0) != (copier == "library") || way != large {
					t.Errorf("small SENDs took %d system calls, and the listing shows %q", calls, way)
				}
				sender.Stop(t)
				start(t, "staged_sends").Success(t)
				if c := n.Stats(t).Counters; (c["copy_read_bytes"] < c["copy_written_bytes"]*9/10) != (copier == "library") {
					t.Errorf("the daemon has read %d of %d bytes", c["copy_read_bytes"], c["copy_written_bytes"])
				}
				for _, name := range []string{
					"bad_keys", "bad_addresses", "other_addresses", "fence", "filled_during_a_batch",
					"tail_lands_last", "tail_of_a_send_lands_last", "any_thread", "send_comes_first",
					"nothing_afterwards", "dereg_during_writes", "model", "own_faults", "exec", "fork_during_traffic", "main_thread_exits",
				} {
					t.Run(name, func(t *testing.T) { start(t, name).Success(t) })
				}
			})
		}
	}
}

// The program is root's, and so has capabilities that the daemon has given up.
func TestAProgramThatTheDaemonCannotReachKeepsItsTracer(t *testing.T) {
	testhost.NeedRoot(t)
	startNode(t, testhost.Local, 0, "--loopback").Start(t, compile(t, "cc", "copies", "-libverbs"), "keeps_its_tracer").Success(t)
}

func TestRegistrationAfterDroppingRoot(t *testing.T) {
	testhost.NeedRoot(t)
	n, checks := startNode(t, testhost.Local, 0, "--loopback", "--group", "65534"), compile(t, "cc", "copies", "-libverbs")
	rig.Check(t, os.Chmod(filepath.Dir(n.Socket), 0o755))
	n.Start(t, checks, "open_then_drop_root").Success(t)
	p := n.Start(t, "env", "RXED_VERBOSE=", checks, "drop_root_then_open")
	p.Success(t)
	rig.Mentions(t, p.Output(), "set RXED_DUMPABLE=1")
}

// BenchmarkWaitBesideAFork reports the longest WRITE of one client while another, with 2 GiB, forks.
func BenchmarkWaitBesideAFork(b *testing.B) {
	n, checks := startNode(b, testhost.Local, 0, "--loopback"), compile(b, "cc", "copies", "-libverbs")
	n.cpu = nthCPU(b, 1)
	from, to := rig.Connected(b, n.Open(b), n.Open(b), rig.Options{})
	var longest time.Duration
	for b.Loop() {
		p := n.Start(b, checks, "large_forks")
		p.WaitFor(b, "forking")
		for !p.Exited() && !strings.Contains(p.Output(), "forked") {
			began := time.Now()
			from.Do(verbs.SendWR{Op: verbs.OpWrite, SGEs: from.Range(0, 64), Remote: to.MR.Remote()})
			longest = max(longest, time.Since(began))
			time.Sleep(time.Millisecond)
		}
		p.Success(b)
	}
	b.ReportMetric(longest.Seconds()*1000, "max-ms")
}
