package bench

import "errors"

// postBurst is about how many requests are posted between two polls, if many lanes are ready.
const postBurst = 256

// stream posts count messages on each lane and waits for them to complete. If timed, it posts
// fewer when the round's time is up.
func (s *stage) stream(count uint64, timed bool) error {
	for i := range s.QPs {
		s.lanes[i].limit += count
		s.offer(i)
	}
	for s.ready.count > 0 || s.done < s.issued {
		if err := s.postReady(); err != nil {
			return err
		}
		before := s.done
		if err := s.poll(s.stallLimit); err != nil {
			return err
		}
		if s.done == before {
			continue
		}
		s.meter.count(s.done - before)
		s.showProgress()
		if timed && s.meter.expired() {
			s.windDown()
			timed = false
		}
	}
	return nil
}

// postReady lets the lanes that have room post, in turn.
func (s *stage) postReady() error {
	for burst := 0; s.ready.count > 0 && burst < postBurst; {
		index := s.ready.pop()
		l := &s.lanes[index]
		l.queued = false
		if n := min(s.room(l), len(s.requests)); n > 0 {
			if err := s.post(index, n); err != nil {
				return err
			}
			burst += n
			s.offer(index)
		}
	}
	return nil
}

// windDown ends each lane with one more request, which is signaled as the last always is.
func (s *stage) windDown() {
	for i := range s.lanes[:s.QPs] {
		l := &s.lanes[i]
		l.limit = min(l.limit, l.posted+1)
	}
}

// streamSends sends, receives or does both, until each end has all that it will get.
func (s *stage) streamSends(count uint64) error {
	before := s.received
	if s.posts(s.role) {
		if err := s.stream(count, true); err != nil {
			return err
		}
		s.peer.send(message{Sent: s.meter.messages})
	}
	if !s.receives() {
		return nil
	}
	for !s.peer.spoke() {
		// The sender is the one to notice a stall, or to lose all its messages.
		if err := s.poll(forever); err != nil {
			return err
		}
	}
	last, err := s.peer.receive(s.ctx)
	for s.busy(); err == nil && s.received-before < last.Sent; {
		err = s.poll(s.patience())
	}
	if errors.Is(err, errQuiet) && !s.reliable() {
		return nil // The tallies show how many are lost.
	}
	return err
}
