package nic

import (
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport"
)

// leaseTime is the longest that an embedded worker's goroutine stands by after its client's last
// call. The client renews the lease half way.
const leaseTime = 900 * time.Microsecond

// A lease is a client's claim to run a worker's passes on its own thread. The worker's goroutine
// waits on a timer that the client keeps pushing back, so that it never wakes while the client runs.
type lease struct {
	held    atomic.Bool
	timer   link.Alarm // A timerfd.
	renewAt transport.Time
}

func (l *lease) open() error {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return fmt.Errorf("make a timer: %w; raise the limit on open files", err)
	}
	l.timer = link.Alarm(fd)
	return nil
}

// drive runs a pass for a client in the same process.
func (w *worker) drive() {
	l := &w.lease
	if !l.held.Load() {
		l.held.Store(true)
	}
	w.enter()
	w.pass()
	if w.now >= l.renewAt {
		l.renewAt = w.now.Add(leaseTime / 2)
		expiry := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(w.now.Add(leaseTime)))}
		_ = unix.TimerfdSettime(int(l.timer), unix.TFD_TIMER_ABSTIME, &expiry, nil) // The arguments are valid.
	}
	w.mu.Unlock()
	w.wake() // It has to stand by, in case this pass is the client's last.
}

// rest hands back to the worker's own goroutine.
func (w *worker) rest() {
	w.lease.held.Store(false)
	w.alarm.Set()
}

// standBy waits for the lease to end.
func (w *worker) standBy() {
	fds := [...]unix.PollFd{{Fd: int32(w.alarm), Events: unix.POLLIN}, {Fd: int32(w.lease.timer), Events: unix.POLLIN}}
	if poll(fds[:], transport.Never); fds[0].Revents != 0 {
		w.alarm.Clear()
	}
	if fds[1].Revents != 0 {
		w.lease.timer.Clear()
		w.lease.held.Store(false)
	}
}
