package dropin

import (
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/testhost"
)

// TestLibrary runs the checks of testdata/checks, which is linked against the system's libraries.
func TestLibrary(t *testing.T) {
	n := startNode(t, testhost.Local, 0, "--loopback")
	checks := compile(t, "cc", "checks", "-libverbs", "-lrdmacm")
	for _, name := range []string{
		"any_memory", "bad_pointers", "unmapped_later", "full_queue", "threads", "forks",
		"channel_waits", "async_events", "shared_target", "missing_verbs", "rejection", "destroy_during_event",
		"arm_within_poll",
		"fork_within_poll", "fork_within_batch", "fork_during_events",
		"unmappable_resize", "discard_while_unmapped",
	} {
		t.Run(name, func(t *testing.T) { n.Start(t, checks, name).Success(t) })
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
