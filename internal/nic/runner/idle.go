package runner

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/cpu"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/transport"
)

const (
	// spinTime is how long a worker looks for more work before it sleeps.
	spinTime = 200 * time.Microsecond
	// yieldInterval is how often it yields meanwhile, if it knows of no client on its CPU.
	yieldInterval = 5 * time.Microsecond
	// A yield that lasts for longYield has met a busy-waiting thread, which never yields back. Such a
	// thread keeps the CPU from a worker that is ready, but not from one that wakes up. So the worker
	// backs off from yielding, and sleeps instead, for a time that grows while the thread is there.
	longYield              = time.Millisecond
	minBackoff, maxBackoff = 2 * time.Millisecond, 2 * time.Second
	// sharedSpinTime is how long after its last work a worker keeps a CPU that it shares with a client.
	// An answer from the network is likely by then, and each switch costs as much as a frame.
	sharedSpinTime = 25 * time.Microsecond
	// backoffSpinTime replaces sharedSpinTime during a backoff. A client that busy-waits does so for
	// data, not for its send completions, and being woken from another CPU costs several frames.
	backoffSpinTime = 60 * time.Microsecond
	// streamTime is how long a worker that keeps finding more to send lets completions collect for a client on
	// its CPU. The client then refills its queue for the price of one switch.
	streamTime = 250 * time.Microsecond
	// maxSkipped bounds the messages between two hand-overs to a client that does not reply.
	maxSkipped = 4096
)

// A step is what a worker does between two passes.
type step uint8

const (
	stepSpin step = iota
	stepYield
	stepSleep
	// stepHandOver is a sleep that leaves delayed ACKs to go with the client's reply.
	stepHandOver
)

// An idlePolicy is what a worker's own goroutine remembers between passes.
type idlePolicy struct {
	cpu cpu.ID
	// Since the worker last gave up the CPU, clients have been given a completion or data; or data.
	newResults, newData bool
	lastWork, lastYield transport.Time
	resultsSince        transport.Time
	backoffEnd          transport.Time
	backoff             time.Duration
	// After a hand-over that brought no reply, a growing number of messages get none.
	skip, skipRun int
	fds           []unix.PollFd
}

// plan picks the step after a pass.
func (w *Worker) plan(did engine.Progress) step {
	p, now := &w.idle, w.lastPass
	if id := cpu.Current(); id != p.cpu {
		p.cpu = id
		w.status.CPU.Store(uint32(id))
	}
	if did.Worked {
		p.lastWork, p.lastYield = now, now
	} else if w.kicks.unread {
		w.readKicks()
		return stepSpin
	}
	if !p.newResults {
		p.resultsSince = now
	}
	p.newResults, p.newData = p.newResults || did.Completed || did.Placed, p.newData || did.Placed
	shared, backingOff, idle := w.shard.HasClientOn(p.cpu), now < p.backoffEnd, now.Sub(p.lastWork)
	switch {
	case backingOff && shared && did.Placed && !did.More && p.expectsReply():
		return stepHandOver
	case did.Worked && (did.More || !shared || backingOff || !p.newResults):
		return stepSpin
	case did.Streamed && !p.newData && now.Sub(p.resultsSince) < streamTime:
		return stepSpin
	case backingOff && (p.newData || !shared || idle > backoffSpinTime), idle > spinTime:
		return stepSleep
	case backingOff:
		return stepSpin
	case shared && (p.newResults || idle > sharedSpinTime), !shared && now.Sub(p.lastYield) > yieldInterval:
		return stepYield
	}
	return stepSpin
}

// expectsReply reports whether a message that has just been placed gets a hand-over.
func (p *idlePolicy) expectsReply() bool {
	p.skip = max(p.skip-1, 0)
	return p.skip == 0
}

// handOver gives the CPU at once to a client that busy-waits for data. If that replies, as such clients
// mostly do, its message and the ACK share one system call, and the ACK has not delayed it.
func (w *Worker) handOver() {
	p := &w.idle
	w.sleep(Now().Add(transport.MaxACKDelay))
	if p.fds[1].Revents != 0 {
		p.skipRun /= 2
	} else {
		p.skipRun = min(4*p.skipRun+1, maxSkipped)
		p.skip = p.skipRun
	}
}

func (p *idlePolicy) yield() {
	p.newResults, p.newData = false, false
	before := Now()
	cpu.Yield()
	p.lastYield = Now()
	if p.lastYield.Sub(before) < longYield {
		return
	}
	if before.Sub(p.backoffEnd) > p.backoff+longYield {
		p.backoff = 0 // The thread that caused the last backoff has gone since.
	}
	p.backoff = min(max(minBackoff, 4*p.backoff), maxBackoff)
	p.backoffEnd = p.lastYield.Add(p.backoff)
}

// sleep waits for a frame, a kick, the alarm or the next timer. Delayed ACKs leave first, unless they may
// wait until a time that is not 0.
func (w *Worker) sleep(acksWait transport.Time) {
	w.lock.enter()
	if acksWait == 0 && w.shard.ReleaseACKs() {
		w.lock.leave()
		return
	}
	// Announce the sleep, and only then look for the last time.
	w.asleep.Store(true)
	w.status.Asleep.Store(1)
	deadline := min(w.port.Sleep(), w.shard.Deadline())
	if deadline != 0 {
		deadline = max(deadline, acksWait)
	}
	fds := w.pollSet()
	w.lock.leave()

	if deadline != 0 && !w.lease.held.Load() {
		w.idle.newResults, w.idle.newData = false, false
		poll(fds, deadline)
	}

	w.lock.enter()
	defer w.lock.leave()
	w.asleep.Store(false)
	w.status.Asleep.Store(0)
	w.port.Wake()
	if fds[0].Revents != 0 {
		w.alarm.Clear()
	}
	// Reading the kicks takes a system call, which can wait if the work is in sight already.
	w.kicks.unread = fds[1].Revents != 0
	if w.kicks.unread && !w.shard.Rung() {
		w.readKicks()
	}
}

// pollSet returns the alarm, the kicks, and then the descriptors of the port.
func (w *Worker) pollSet() []unix.PollFd {
	fds := w.idle.fds[:0]
	for _, list := range [...][]int{{int(w.alarm), w.kicks.epoll}, w.port.Descriptors()} {
		for _, fd := range list {
			fds = append(fds, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
		}
	}
	w.idle.fds = fds
	return fds
}

// Wake ends the worker's sleep, if it is in one.
func (w *Worker) Wake() {
	if w.asleep.Load() && w.asleep.Swap(false) {
		w.alarm.Set()
	}
}
