package rdmanet

import "time"

// This file is what a session does when little happens: it checks that the peer lives, gives its
// memory back, and ends if it has no connections.

const (
	tidyInterval = 500 * time.Millisecond
	// idleBytes is how much of each ring may stay in memory, and how much a session may write in a
	// tidyInterval and still be idle.
	idleBytes = 16 << 10
	// sessionLinger is how long a dialer keeps a session for its next connection.
	sessionLinger = 2 * time.Second
	// stallTime is after how long without an answer those who have a choice stop waiting for a session.
	stallTime = time.Second
)

type idleState struct {
	keepAlive time.Duration // Negative for none.
	prober    *time.Timer
	active    time.Time // When a request last completed, or was posted with none outstanding.

	tidier          *time.Timer
	tidying         bool  // The tidier runs.
	seen, discarded int64 // What had been written when it last ran, and when it last freed the ring.
	emptied         time.Time
}

func (s *session) startTimers() {
	i := &s.idle
	i.active, i.emptied = time.Now(), time.Now()
	i.tidier, i.tidying = s.after(tidyInterval, s.tidy), true
	if i.keepAlive > 0 {
		i.prober = s.after(i.keepAlive, s.probe)
	}
}

func (s *session) stopTimers() {
	s.idle.tidier.Stop()
	if s.idle.prober != nil {
		s.idle.prober.Stop()
	}
}

// after returns a timer that calls f with the session locked, unless that has failed.
func (s *session) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.failure == nil {
			f()
		}
	})
}

// probe gives the QP of a silent session something to send, so that it fails if the peer has gone.
func (s *session) probe() {
	wait := s.idle.keepAlive - time.Since(s.idle.active)
	if wait <= 0 {
		wait = s.idle.keepAlive
		if s.out.sends == 0 {
			s.countSend()
			s.fail(s.link.probe())
		}
	}
	s.idle.prober.Reset(wait)
}

// stallsAt returns when the session will have been silent for a stallTime, unless an answer comes.
func (s *session) stallsAt() time.Time { return s.idle.active.Add(stallTime) }

func (s *session) tidySoon() {
	if !s.idle.tidying && s.failure == nil {
		s.idle.tidying = true
		s.idle.tidier.Reset(tidyInterval)
	}
}

func (s *session) tidy() {
	i, out := &s.idle, &s.out
	quiet := out.sends == 0 && out.written-i.seen <= idleBytes && s.room() > 0
	if quiet && out.written-i.discarded > idleBytes {
		s.discardRings()
	}
	i.tidying, i.seen = false, out.written
	switch unused := s.listener == nil && len(s.conns) == 0; {
	case unused && quiet && time.Since(i.emptied) >= sessionLinger:
		s.retire()
	case unused || !quiet:
		s.tidySoon()
	}
}

// discardRings frees the ring that this end writes to, all of which has been delivered. The peer cannot
// free its copy while a WRITE may land there, so this end hands it all the room that it has.
func (s *session) discardRings() {
	out := &s.out
	s.link.out.discard(0, int64(len(s.link.out)))
	out.pieces.shrink()
	s.owed.shrink()
	if s.shared() {
		n := s.room()
		out.written += int64(n)
		out.posted = out.written
		s.add(signalSkip|signal(n), 0, 0)
		s.fail(s.link.post())
	}
	s.idle.discarded = out.written
}

// passOver is the peer's half of discardRings. The next push gives the room back.
func (s *session) passOver(n int64) {
	s.evict(0)
	s.holders.shrink()
	s.in.arrived += n
	s.in.parsed = s.in.arrived
	s.link.in.discard(s.in.freed, s.in.arrived)
}
