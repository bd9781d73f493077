package transport

import (
	"math"
	"time"
)

const (
	// After a pause, a spacer lets burstPackets go at once, or spacerSlack's worth if that is more.
	// The owner works in batches and may be late.
	burstPackets = 32
	spacerSlack  = 200 * time.Microsecond
	// spacerTick is added to each wait, so that one timer releases several packets.
	spacerTick = 10 * time.Microsecond
)

// A spacer spreads packets out in time. The zero value lets all go at once.
type spacer struct {
	interval float64 // Nanoseconds for each PSN, or 0.
	sendAt   Time    // The earliest for the next packet.
	waiting  bool    // A packet may be waiting for sendAt.
}

// mustWait reports whether the next packet is not yet due. If so, deadline says when it is.
func (s *spacer) mustWait(now Time) bool {
	s.waiting = s.interval != 0 && now < s.sendAt
	return s.waiting
}

// allows returns how many packets may leave now, given that one may.
func (s *spacer) allows(now Time) int {
	if s.interval == 0 {
		return math.MaxInt
	}
	return 1 + int(float64(min(now.Sub(s.sendAt), s.credit()))/s.interval)
}

// credit returns how much of a pause may be made up for.
func (s *spacer) credit() time.Duration {
	return max(spacerSlack, time.Duration(burstPackets*s.interval))
}

// sent accounts for n PSNs.
func (s *spacer) sent(now Time, n seq) {
	if s.interval != 0 {
		s.charge(now, n)
	}
}

func (s *spacer) charge(now Time, n seq) {
	s.sendAt = max(s.sendAt, now.Add(-s.credit())).Add(time.Duration(float64(n) * s.interval))
}

func (s *spacer) deadline() Time {
	if s.waiting {
		return s.sendAt.Add(spacerTick)
	}
	return Never
}

// expire reports whether a wait has ended.
func (s *spacer) expire(now Time) bool {
	if now < s.deadline() {
		return false
	}
	s.waiting = false
	return true
}
