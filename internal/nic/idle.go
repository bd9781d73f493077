package nic

import (
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/cpu"
	"github.com/rxed/rxed/transport"
)

const (
	// spinTime is how long a worker looks for more work before it sleeps.
	spinTime = 200 * time.Microsecond
	// yieldInterval is how often it yields meanwhile, if it knows of no client on its CPU.
	yieldInterval = 5 * time.Microsecond
	// A yield that lasts for hogTime has met a thread that never yields back. Such a thread keeps
	// the CPU from a worker that is ready, but not from one that wakes up. So the worker then
	// sleeps instead of yielding, for a time that grows while the thread is still there.
	hogTime                = time.Millisecond
	minShyTime, maxShyTime = 2 * time.Millisecond, 2 * time.Second
	// retryTime is the longest sleep while frames wait for room.
	retryTime = 50 * time.Microsecond
	// patience is how long after its last work a worker keeps a CPU that it shares with a client.
	// An answer from the network is likely by then, and each switch costs as much as a frame.
	patience = 25 * time.Microsecond
	// shyPatience is the same beside a client that spins on memory. That one waits for data, not for
	// its send completions, and being woken from another CPU costs several frames.
	shyPatience = 60 * time.Microsecond
)

// A step is what a worker does between two passes.
type step uint8

const (
	stepSpin step = iota
	stepYield
	stepSleep
)

// A pace is what the worker's own goroutine remembers between passes.
type pace struct {
	cpu                 cpu.ID
	owed                bool // A client has been given something and has not had the CPU since.
	urgent              bool // That was data.
	lastWork, lastYield transport.Time
	shyUntil            transport.Time
	shyTime             time.Duration
	fds                 []unix.PollFd
}

// plan picks the step after a pass.
func (w *worker) plan(worked bool) step {
	p := &w.pace
	if id := cpu.Current(); id != p.cpu {
		p.cpu = id
		w.status.CPU.Store(uint32(id))
	}
	if worked {
		p.lastWork, p.lastYield = w.now, w.now
	} else if w.bells.kicked {
		w.readKicks()
		return stepSpin
	}
	p.owed, p.urgent = p.owed || w.completed || w.placed, p.urgent || w.placed
	shared, shy, idle := w.bells.hasClientOn(p.cpu), w.now < p.shyUntil, w.now.Sub(p.lastWork)
	switch {
	case worked && (!w.ready.empty() || !shared || shy || !p.owed):
		return stepSpin
	case shy && (p.urgent || !shared || idle > shyPatience), idle > spinTime:
		return stepSleep
	case shy:
		return stepSpin
	case shared && (p.owed || idle > patience), !shared && w.now.Sub(p.lastYield) > yieldInterval:
		return stepYield
	}
	return stepSpin
}

func (w *worker) yield() {
	p := &w.pace
	p.owed, p.urgent = false, false
	before := now()
	cpu.Yield()
	if p.lastYield = now(); p.lastYield.Sub(before) < hogTime {
		return
	}
	if before.Sub(p.shyUntil) > p.shyTime+hogTime {
		p.shyTime = 0 // It was a passing one.
	}
	p.shyTime = min(max(minShyTime, 4*p.shyTime), maxShyTime)
	p.shyUntil = p.lastYield.Add(p.shyTime)
}

// sleep waits for a frame, a kick, the alarm or the next timer.
func (w *worker) sleep() {
	w.enter()
	if len(w.held) > 0 {
		w.releaseACKs(transport.Never)
		w.mu.Unlock()
		return
	}
	// Announce the sleep, and only then look for the last time.
	w.asleep.Store(true)
	w.status.Asleep.Store(1)
	portQuiet, inboxQuiet := w.port.Sleep(), w.inbox.Sleep()
	quiet := portQuiet && inboxQuiet && !w.bells.rung() && !w.lease.held.Load()
	w.timers.settle()
	deadline := min(w.timers.next(), w.injector.next())
	if w.hasOutput() {
		deadline = min(deadline, w.now.Add(retryTime))
		quiet = quiet && w.stalled
	}
	fds := w.pollSet()
	w.mu.Unlock()

	if quiet {
		w.pace.owed, w.pace.urgent = false, false
		poll(fds, deadline)
	}

	w.enter()
	defer w.mu.Unlock()
	w.asleep.Store(false)
	w.status.Asleep.Store(0)
	w.port.Wake()
	w.inbox.Wake()
	if fds[0].Revents != 0 {
		w.alarm.Clear()
	}
	// Reading the kicks takes a system call, which can wait if the work is in sight already.
	if w.bells.kicked = fds[1].Revents != 0; w.bells.kicked && !w.bells.rung() {
		w.now = now()
		w.readKicks()
	}
}

// pollSet returns the alarm, the kicks, and then the descriptors of inbox and port.
func (w *worker) pollSet() []unix.PollFd {
	fds := w.pace.fds[:0]
	for _, list := range [...][]int{{int(w.alarm), w.bells.epoll}, w.inbox.Descriptors(), w.port.Descriptors()} {
		for _, fd := range list {
			fds = append(fds, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
		}
	}
	w.pace.fds = fds
	return fds
}

// poll sleeps in the kernel. Go's own timers would oversleep by a millisecond.
func poll(fds []unix.PollFd, deadline transport.Time) {
	var timeout *unix.Timespec
	if deadline != transport.Never {
		left := unix.NsecToTimespec(max(0, int64(deadline.Sub(now()))))
		timeout = &left
	}
	_, _ = unix.Ppoll(fds, timeout, nil) // Whatever ends the sleep, a pass follows.
}

// wake ends the worker's sleep, if it is in one.
func (w *worker) wake() {
	if w.asleep.Load() && w.asleep.Swap(false) {
		w.alarm.Set()
	}
}

// pin ties the calling goroutine to one CPU for the rest of its life.
func pin(id int) error {
	runtime.LockOSThread()
	var set unix.CPUSet
	set.Set(id)
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		return fmt.Errorf("pin a worker to CPU %d: %w; list only CPUs that this process may use", id, err)
	}
	return nil
}
