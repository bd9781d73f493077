package runner

import (
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/alarm"
	"github.com/rxed/rxed/transport"
)

// leaseTime is the longest that an embedded worker's goroutine stands by after its client's last
// call. The client renews the lease half way.
const leaseTime = 900 * time.Microsecond

// A lease is a client's claim to run a worker's passes on its own thread. The worker's goroutine
// waits on a timer that the client keeps pushing back, so that it never wakes while the client runs.
type lease struct {
	held    atomic.Bool
	timer   alarm.Alarm // A timerfd.
	renewAt transport.Time
}

func (l *lease) open() error {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return fmt.Errorf("make a timer: %w; raise the limit on open files", err)
	}
	l.timer = alarm.Alarm(fd)
	return nil
}

// Drive runs one pass on the calling thread, and reports whether there is more to do. The worker's own
// goroutine stands by for as long as such calls keep coming.
func (w *Worker) Drive() (busy bool) {
	l := &w.lease
	if !l.held.Load() {
		l.held.Store(true)
	}
	w.lock.enter()
	did := w.pass()
	if w.lastPass >= l.renewAt {
		l.renewAt = w.lastPass.Add(leaseTime / 2)
		expiry := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(w.lastPass.Add(leaseTime)))}
		_ = unix.TimerfdSettime(int(l.timer), unix.TFD_TIMER_ABSTIME, &expiry, nil) // The arguments are valid.
	}
	w.lock.leave()
	w.Wake() // It has to stand by, in case this pass is the client's last.
	return did.Worked || did.More
}

// Rest hands back at once to the worker's own goroutine.
func (w *Worker) Rest() {
	w.lease.held.Store(false)
	w.alarm.Set()
}

// standBy waits for the lease to end.
func (w *Worker) standBy() {
	fds := [...]unix.PollFd{{Fd: int32(w.alarm), Events: unix.POLLIN}, {Fd: int32(w.lease.timer), Events: unix.POLLIN}}
	poll(fds[:], transport.Never)
	if fds[0].Revents != 0 {
		w.alarm.Clear()
	}
	if fds[1].Revents != 0 {
		w.lease.timer.Clear()
		w.lease.held.Store(false)
	}
}
