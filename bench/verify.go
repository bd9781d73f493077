package bench

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/rxed/rxed/verbs"
)

// A verifier holds the state of --verify.
type verifier struct {
	fill     func([]byte, label)
	laneOf   map[verbs.QPN]int
	verified uint64 // One-sided messages of each lane.
}

// personalize gives the request for message n of a lane its own slot and data.
func (s *stage) personalize(r *verbs.SendWR, lane int, n uint64) {
	slot := s.slot(lane, n)
	s.aim(r, slot)
	switch {
	case s.atomic():
		before, after := label{s.role.other(), lane, n}.atomicWords()
		r.Compare, r.Operand = before, after
		if r.Op == verbs.OpFetchAdd {
			r.Operand -= before
		}
	case r.Op == verbs.OpWrite && s.latency():
		s.fill(s.sourceAt(slot)[:s.size-1], label{s.role, lane, n}) // All but the stamp.
	case r.Op != verbs.OpRead:
		r.Imm = uint32(n)
		s.fill(s.sourceAt(slot), label{s.role, lane, n})
	}
}

// verifyReceive checks a SEND, before its receive is posted again.
func (s *stage) verifyReceive(c *verbs.Completion) error {
	lane := s.laneOf[c.QPN]
	l := &s.lanes[lane]
	name := label{s.role.other(), lane, l.expected}
	if !s.reliable() {
		name.n += uint64(int32(c.Imm - uint32(name.n))) // Skip those that were lost.
	}
	l.expected = name.n + 1
	if length := c.Length - s.header; length != s.size {
		return fmt.Errorf("verify: %v has %d bytes, not %d", name, length, s.size)
	}
	return checkPattern(s.sinkAt(int(c.ID&countMask)), name)
}

// verifyBatches runs WRITEs, READs or atomics in batches that use each slot once. Their target
// learns nothing from the device, so the ends meet on the stream before and after each batch.
func (s *stage) verifyBatches(count uint64) error {
	for last := false; !last; {
		n := min(count, uint64(s.slots))
		count -= n
		if s.fetches() && s.posts(s.role.other()) {
			_ = s.eachMessage(n, s.offerMessage) // It cannot fail.
		}
		if err := s.peer.barrier(s.ctx); err != nil {
			return err
		}
		s.busy()
		if err := s.oneSided(n, false); err != nil {
			return err
		}
		last = count == 0 || s.meter.expired()
		theirs, err := s.peer.exchange(s.ctx, message{Last: last})
		if err != nil {
			return err
		}
		if err := s.eachMessage(n, s.checkMessage); err != nil {
			return err
		}
		last = last || theirs.Last
		s.verified += n
	}
	return nil
}

// eachMessage calls f for the next count messages of every lane.
func (s *stage) eachMessage(count uint64, f func(lane int, n uint64) error) error {
	for lane := range s.QPs {
		for i := range count {
			if err := f(lane, s.verified+i); err != nil {
				return err
			}
		}
	}
	return nil
}

// offerMessage lays out what the other end is about to fetch.
func (s *stage) offerMessage(lane int, n uint64) error {
	s.fill(s.sourceAt(s.slot(lane, n)), label{s.role, lane, n})
	return nil
}

// checkMessage checks all that a one-sided message of either end has changed in this one's memory.
func (s *stage) checkMessage(lane int, n uint64) error {
	slot, name := s.slot(lane, n), label{s.role.other(), lane, n}
	requester, target := s.posts(s.role), s.posts(s.role.other())
	if target && s.atomic() {
		_, want := label{s.role, lane, n}.atomicWords()
		if got := binary.NativeEndian.Uint64(s.sourceAt(slot)); got != want {
			return fmt.Errorf("verify: %v left %#x in its target, not %#x", name, got, want)
		}
	}
	switch {
	case s.fetches() && !requester, !s.fetches() && !target:
		return nil
	case s.reliable():
		return checkPattern(s.sinkAt(slot), name)
	}
	// A WRITE on UC completes when it leaves, so it may still be on its way.
	if err := s.settle(s.sinkAt(slot), name); err != nil {
		return fmt.Errorf("%w; on UC it may have been lost", err)
	}
	return nil
}

// settle checks bytes that the device may still be writing.
func (s *stage) settle(b []byte, name label) error {
	for s.busy(); firstWrong(b, name) >= 0; {
		if err := s.poll(s.lossWait); errors.Is(err, errQuiet) {
			return checkPattern(b, name)
		} else if err != nil {
			return err
		}
	}
	return nil
}
