package runner

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/transport"
)

// maxOrdinarySleep bounds a system call that keeps its P, the Go scheduler's processor. To stop the world,
// Go 1.26 looks for such calls only once, and can miss one. Every goroutine then waits for that call to
// return, or for a minute. Giving up the P first is safe, but makes waking slower, so only long sleeps do.
const maxOrdinarySleep = 10 * time.Millisecond

// poll sleeps in the kernel. Go's own timers would oversleep by a millisecond.
func poll(fds []unix.PollFd, deadline transport.Time) {
	now := Now()
	first := min(deadline, now.Add(maxOrdinarySleep))
	timeout := timespec(first.Sub(now))
	if ready, err := unix.Ppoll(fds, &timeout, nil); ready > 0 || err != nil || first == deadline {
		return // Whatever ends the sleep, a pass follows.
	}
	if deadline == transport.Never {
		ppollWithoutP(fds, nil)
		return
	}
	timeout = timespec(deadline.Sub(Now()))
	ppollWithoutP(fds, &timeout)
}

func timespec(d time.Duration) unix.Timespec { return unix.NsecToTimespec(max(0, int64(d))) }

// Pause sleeps for less than a millisecond, which time.Sleep cannot.
func Pause(d time.Duration) { poll(nil, Now().Add(d)) }
