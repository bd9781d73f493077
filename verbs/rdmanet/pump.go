package rdmanet

import (
	"context"
	"runtime"
	"time"

	"github.com/rxed/rxed/verbs"
)

const (
	// A yield that is shorter than busyYield has found no other goroutine to run.
	busyYield = 3 * time.Microsecond
	// turnTime is how often the pump polls and sends while others run. Each time may cost a switch to the daemon.
	turnTime = 400 * time.Microsecond
	// pollTime is how long after its last completion the pump goes on taking turns with other goroutines.
	pollTime = 2 * time.Millisecond

	// The pump wakes maxWakes readers, and more only when those have run, or else one each wakeInterval. Go's
	// scheduler would take a larger crowd through each step of its work together, while the peer waits.
	maxWakes     = 32
	wakeInterval = 100 * time.Microsecond
)

// pump follows the completions until the session fails or is closed. It goes on meanwhile
// whatever the program does, so a peer is never kept from sending what it has room for.
//
// While the goroutines that it has woken run, it only polls, and sends in one WRITE what they have written.
func (s *session) pump(ctx context.Context) {
	var batch [sendDepth + receives]verbs.Completion
	for polling, wakes := false, maxWakes; ; {
		var n int
		var err error
		if polling {
			n, err = s.link.cq.Poll(batch[:])
		} else {
			n, err = s.link.cq.Wait(ctx, batch[:])
		}
		s.mu.Lock()
		s.turn(batch[:n], err)
		wakes -= s.wakeReaders(wakes)
		active, backlog, failed := s.idle.active, s.readable.len() > 0, s.failure != nil
		s.mu.Unlock()
		if failed {
			return
		}

		away, idle := giveWay()
		polling = backlog || !idle && time.Since(active) < pollTime
		if !polling {
			s.stopPolling()
		}
		wakes = min(wakes, maxWakes) + int(away/wakeInterval)
		if idle || !polling {
			wakes = max(wakes, maxWakes)
		}
	}
}

// giveWay lets other goroutines run until none is left, or for about a turnTime.
func giveWay() (away time.Duration, idle bool) {
	for start := time.Now(); !idle && away < turnTime; {
		runtime.Gosched()
		now := time.Since(start)
		away, idle = now, now-away < busyYield
	}
	return away, idle
}

// turn takes the result of a poll.
func (s *session) turn(batch []verbs.Completion, err error) {
	if len(batch) > 0 {
		s.idle.active = time.Now()
	}
	s.polling = true
	s.fail(err)
	s.complete(batch)
	if s.failure != nil {
		s.leaveLink()
	}
}

// wakeReaders wakes up to limit connections that have new bytes, and returns their number.
func (s *session) wakeReaders(limit int) int {
	n := min(limit, s.readable.len())
	for range n {
		c := s.readable.pop()
		c.listed = false
		c.changed.Broadcast()
	}
	return n
}

func (s *session) stopPolling() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.polling = false
	s.push()
}

// pushSoon is push, unless the peer has something to go on with and the pump will post more at once.
func (s *session) pushSoon() {
	if !s.polling || s.out.sends == 0 || s.out.written-s.out.posted >= fullWrite {
		s.push()
	}
}
