package runner

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/transport"
)

// The same moment on Go's clock, which is read without a system call, and as CLOCK_MONOTONIC.
var epoch, epochMonotonic = func() (time.Time, transport.Time) {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts) // This clock always exists.
	return time.Now(), transport.Time(ts.Nano())
}()

// Now reads CLOCK_MONOTONIC, so that clients can compare the times of completions with their own.
func Now() transport.Time { return epochMonotonic.Add(time.Since(epoch)) }
