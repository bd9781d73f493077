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
	// pollTime is how long after its last completion the pump goes on taking turns with other goroutines.
	pollTime = time.Millisecond
)

// pump follows the completions until the session fails or is closed. It goes on meanwhile
// whatever the program does, so a peer is never kept from sending what it has room for.
//
// While the goroutines that it has woken run, it only polls, and sends in one WRITE what they have written.
func (s *session) pump(ctx context.Context) {
	var batch [sendDepth + receives]verbs.Completion
	for polling := false; ; {
		var n int
		var err error
		if polling {
			n, err = s.link.cq.Poll(batch[:])
		} else {
			n, err = s.link.cq.Wait(ctx, batch[:])
		}
		heard, running := s.turn(batch[:n], err)
		if !running {
			return
		}
		before := time.Now()
		runtime.Gosched()
		polling = time.Since(before) > busyYield && before.Sub(heard) < pollTime
		if !polling {
			s.stopPolling()
		}
	}
}

// turn takes the result of a poll. It returns when the last completion came.
func (s *session) turn(batch []verbs.Completion, err error) (heard time.Time, running bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(batch) > 0 {
		s.idle.heard = time.Now()
	}
	s.polling = true
	s.fail(err)
	s.complete(batch)
	if s.failure != nil {
		s.leaveLink()
	}
	return s.idle.heard, s.failure == nil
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
