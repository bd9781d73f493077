package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/verbs"
)

const (
	pollBatch = 64
	// An idle loop reads the clock once in clockEvery polls, and yields once in yieldEvery: the
	// other end may be waiting for this core.
	clockEvery = 16
	yieldEvery = 50 * time.Microsecond
	// napTime is the longest sleep for an event, after which the loop looks at the stream.
	napTime = 20 * time.Millisecond

	// How long to wait, on top of the time that the bytes in flight take at slowRate.
	stallTime = 30 * time.Second // For what must come.
	lossTime  = 2 * time.Second  // For what may have been lost.
	slowRate  = 10               // Bytes in a microsecond.

	forever time.Duration = math.MaxInt64
)

var errQuiet = errors.New("nothing has arrived")

// A poller remembers for how long the CQ has been empty.
type poller struct {
	completions          [pollBatch]verbs.Completion
	empty                int // Polls in a row.
	idleSince, yielded   time.Duration
	stallLimit, lossWait time.Duration
	nap                  context.Context
	endNap               context.CancelFunc
}

func (s *stage) planPolling() {
	one := time.Duration(s.size/slowRate) * time.Microsecond
	s.lossWait = lossTime + one
	s.stallLimit = stallTime + min(one*time.Duration(s.QPs), time.Hour)*time.Duration(s.signalInterval())
	s.nap, s.endNap = context.WithTimeout(s.ctx, 0)
}

// poll handles a batch of completions. Every loop that waits calls it, since an empty poll is
// what lets the device have the core. It fails with errQuiet once it has found nothing for patience.
func (s *stage) poll(patience time.Duration) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	n, err := s.fetch()
	if err != nil {
		return err
	}
	if n == 0 {
		return s.idle(patience)
	}
	s.busy()
	for i := range s.completions[:n] {
		switch c := &s.completions[i]; {
		case c.Status != verbs.StatusSuccess:
			c.ID &= countMask
			return c.Err()
		case c.Op != verbs.CompletedRecv:
			s.sendCompleted(c)
		default:
			if err := s.receiveCompleted(c); err != nil {
				return err
			}
		}
	}
	return s.repost()
}

func (s *stage) fetch() (int, error) {
	if !s.Events || s.ready.count > 0 && !s.latency() {
		return s.cq.Poll(s.completions[:])
	}
	if s.nap.Err() != nil {
		s.endNap()
		s.nap, s.endNap = context.WithTimeout(s.ctx, napTime)
	}
	n, err := s.cq.Wait(s.nap, s.completions[:])
	if err != nil && errors.Is(err, s.nap.Err()) {
		return 0, nil
	}
	return n, err
}

// busy notes that something has happened.
func (s *stage) busy() { s.empty = 0 }

func (s *stage) idle(patience time.Duration) error {
	if s.empty++; s.empty%clockEvery != 0 {
		return nil
	}
	switch now := s.meter.now(); {
	case s.empty == clockEvery:
		s.idleSince, s.yielded = now, now
	case now-s.idleSince > patience:
		return fmt.Errorf("%w for %v; look for drops with rxe stats at both ends", errQuiet, patience.Round(time.Second))
	case now-s.yielded > yieldEvery:
		unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0)
		s.yielded = now
	}
	return nil
}

// patience returns how long to wait for a message that the other end has sent.
func (s *stage) patience() time.Duration {
	if s.reliable() {
		return s.stallLimit
	}
	return s.lossWait
}
