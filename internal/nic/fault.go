package nic

import (
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

func init() {
	onDevice(abi.SetFaults, (*session).setFaults)
	onDevice(abi.QueryFaults, (*session).queryFaults)
	onDevice(abi.FailQP, (*session).failQP)
}

const (
	maxFaultDelay = 10 * time.Second
	// reorderDelay is how much longer than its neighbours a reordered frame takes.
	reorderDelay = 200 * time.Microsecond
	// A delay line grows with use from minDelayed frames to maxDelayed. Like a real queue it drops the rest.
	minDelayed, maxDelayed = 64, 1 << 16
)

// An injector stands between a worker and the frames that it receives, and mistreats them.
type injector struct {
	abi.Faults
	random *rand.Rand
	// Each line delays all its frames equally, so each stays in order.
	usual, late delayLine
}

type delayLine struct {
	frames     []delayedFrame // A ring, whose buffers are kept for the next round.
	head, tail uint
}

func (l *delayLine) at(i uint) *delayedFrame { return &l.frames[i&uint(len(l.frames)-1)] }

func (l *delayLine) grow() {
	old := *l
	l.frames = make([]delayedFrame, max(minDelayed, 2*len(old.frames)))
	for i := l.head; i != l.tail; i++ {
		*l.at(i) = *old.at(i)
	}
}

type delayedFrame struct {
	due      transport.Time
	fromWire bool
	bytes    []byte
}

func (l *delayLine) next() transport.Time {
	if l.head == l.tail {
		return transport.Never
	}
	return l.at(l.head).due
}

func (l *delayLine) add(due transport.Time, frame []byte, fromWire bool) bool {
	if l.tail-l.head == maxDelayed {
		return false
	}
	if l.tail-l.head == uint(len(l.frames)) {
		l.grow()
	}
	f := l.at(l.tail)
	f.due, f.fromWire, f.bytes = due, fromWire, append(f.bytes[:0], frame...)
	l.tail++
	return true
}

// next returns when a delayed frame is due. The injector may be nil.
func (in *injector) next() transport.Time {
	if in == nil {
		return transport.Never
	}
	return min(in.usual.next(), in.late.next())
}

func (in *injector) happens(chance uint32) bool { return in.random.Uint32N(abi.FaultScale) < chance }

// inject decides the fate of a frame. Each frame takes the same number of draws, so that a seed
// picks the same frames whatever the other settings are.
func (w *worker) inject(frame []byte, fromWire bool) {
	in := w.injector
	lost, duplicated, reordered := in.happens(in.Loss), in.happens(in.Duplicate), in.happens(in.Reorder)
	if lost {
		w.counters[dropInjected]++
		return
	}
	line, delay, copies := &in.usual, time.Duration(in.Delay), 1
	if reordered {
		line, delay = &in.late, delay+reorderDelay
		w.counters[injectedReorders]++
	}
	if duplicated {
		copies++
		w.counters[injectedDuplicates]++
	}
	for range copies {
		if delay == 0 {
			w.accept(frame, fromWire)
		} else if !line.add(w.now.Add(delay), frame, fromWire) {
			w.counters[dropInjected]++
		}
	}
}

// receiveDelayed takes up to limit of the frames that are due by the given time.
func (w *worker) receiveDelayed(by transport.Time, limit int) (n int) {
	for in := w.injector; n < limit && in.next() != transport.Never && in.next() <= by; n++ {
		line := &in.usual
		if in.late.next() < line.next() {
			line = &in.late
		}
		f := line.at(line.head)
		line.head++
		w.accept(f.bytes, f.fromWire)
	}
	return n
}

func (s *session) setFaults(f abi.Faults) (abi.Empty, error) {
	switch {
	case !s.privileged():
		return abi.Empty{}, abi.Refuse(unix.EPERM, "faults hit every user's traffic; run as root or as rxed's own user, or start a private rxed --loopback")
	case f.Delay < 0 || f.Delay > int64(maxFaultDelay):
		return abi.Empty{}, abi.Refuse(unix.EINVAL, "the delay is %v; use 0 to %v", time.Duration(f.Delay), maxFaultDelay)
	case max(f.Loss, f.Duplicate, f.Reorder) > abi.FaultScale:
		return abi.Empty{}, abi.Refuse(unix.EINVAL, "a chance is above 100%%; lower it")
	}
	for _, w := range s.dev.workers {
		w.do(func() {
			w.receiveDelayed(transport.Never, 2*maxDelayed)
			w.endRun()
			w.writer.flush()
			w.injector = nil
			if f != (abi.Faults{Seed: f.Seed}) {
				w.injector = &injector{Faults: f, random: rand.New(rand.NewPCG(f.Seed, uint64(w.index)))}
			}
		})
	}
	return abi.Empty{}, nil
}

func (s *session) queryFaults(abi.Empty) (f abi.Faults, _ error) {
	if in := s.dev.workers[0].injector; in != nil { // It changes only with the device locked.
		f = in.Faults
	}
	return f, nil
}

func (s *session) failQP(r abi.FailRequest) (_ abi.Empty, err error) {
	q := s.dev.qps[r.QPN]
	switch {
	case q == nil:
		return abi.Empty{}, abi.Refuse(unix.ENOENT, "%s has no QP %d; see rxe qps", s.dev.name, r.QPN)
	case !s.privileged() && q.handles[0].session.peer.Uid != s.peer.Uid:
		return abi.Empty{}, abi.Refuse(unix.EPERM, "QP %d is another user's; run as root", r.QPN)
	}
	q.worker.do(func() {
		if state := q.engine.Snapshot().State; state == ib.StateReset || state == ib.StateError {
			err = abi.Refuse(unix.EINVAL, "QP %d is in %v; pick one that is in use", r.QPN, state)
		}
		q.worker.fail(q, ib.CauseInjected)
	})
	return abi.Empty{}, err
}
