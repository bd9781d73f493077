package bench

import (
	"errors"
	"fmt"
	"math"

	"github.com/rxed/rxed/verbs"
)

// roundTrips times READs or atomics, one at a time, from post to completion.
func (s *stage) roundTrips(count uint64, timed bool) error {
	s.meter.resume()
	for ; count > 0 && (!timed || !s.meter.expired()); count-- {
		err := s.postOne()
		for err == nil && s.done < s.issued {
			err = s.poll(s.stallLimit)
		}
		if err != nil {
			return err
		}
		s.meter.lap()
		s.showProgress()
	}
	return nil
}

// ping times SENDs or WRITEs, each of which the server answers.
func (s *stage) ping(count uint64) error {
	l := &s.lanes[0]
	for ; count > 0 && !s.meter.expired(); count-- {
		n := l.posted
		err := s.postOne()
		for err == nil && !s.arrived(n) {
			err = s.poll(s.patience())
		}
		if errors.Is(err, errQuiet) && !s.reliable() {
			return fmt.Errorf("message %d or its answer was lost, and %s does not send again: %w", n, s.Connection, err)
		}
		if err == nil {
			err = s.accept(n)
		}
		if err != nil {
			return err
		}
		s.meter.lap()
		s.showProgress()
	}
	return nil
}

// pong answers messages until the client has its tally. It is for the client to notice a loss.
func (s *stage) pong() (err error) {
	for l := &s.lanes[0]; err == nil && !s.peer.spoke(); {
		if n := l.posted; !s.arrived(n) {
			err = s.poll(forever)
		} else if err = s.accept(n); err == nil {
			err = s.postOne()
		}
	}
	return err
}

// postOne posts the next message. It waits for completions only if the send queue is full.
func (s *stage) postOne() error {
	l := &s.lanes[0]
	for l.limit = math.MaxUint64; s.room(l) == 0; {
		if err := s.poll(s.stallLimit); err != nil {
			return err
		}
	}
	if s.requests[0].Op == verbs.OpWrite {
		s.bytes[s.size-1] = stamp(l.posted)
	}
	return s.post(0, 1)
}

// stamp returns the last byte of WRITE n in a latency test, by which its target sees it arrive.
// It differs from the one before, and from new memory.
func stamp(n uint64) byte { return byte(n%255) + 1 }

// arrived reports whether the other end's message n is here.
//
// A plain load will do for a WRITE. The poll between two calls takes a lock, so the compiler
// cannot keep the byte in a register, and the race detector does not see the device's stores.
func (s *stage) arrived(n uint64) bool {
	if s.requests[0].Op == verbs.OpWrite {
		return s.bytes[s.sink+s.size-1] == stamp(n)
	}
	return s.received > n
}

// accept finishes with a message that has arrived.
func (s *stage) accept(n uint64) error {
	s.busy()
	if !s.Verify || s.requests[0].Op != verbs.OpWrite {
		return nil
	}
	// The last byte need not be the last to become visible.
	return s.settle(s.sinkAt(0)[:s.size-1], label{s.role.other(), 0, n})
}
