package transport

import "time"

// maxTimeouts is how many silences in a row may be put down to the peer's timer.
const maxTimeouts = 3

// A silence is the time since a peer last repeated a READ request. It has two meanings. Either all
// responses arrive, or the repeat or its first response was lost, and the peer discards the rest
// until its timer expires. What came of earlier silences tells which is more likely.
type silence struct {
	sent seq // Responses in this silence.

	// The means over earlier silences: how many responses arrived, and how many more had left.
	arrived, vain seq
	known         bool
	timer         time.Duration // How long the peer was last seen to wait, or 0.
	timeouts      int           // Silences in a row that were put down to the timer.
}

// usual returns how many responses may leave before a silence is too long to be chance.
func (q *silence) usual() seq { return max(16*q.arrived+4*q.vain, baseWindow) }

// doubtful reports whether the peer is probably waiting for its timer.
func (q *silence) doubtful() bool { return q.timer != 0 && q.sent > q.usual() }

// ended takes a request for all of a span from the PSN s on. It reports whether the peer has
// waited for its timer.
func (q *silence) ended(now Time, in *span, s seq) (timedOut bool) {
	arrived, vain := s-in.from, in.next-s
	switch {
	case arrived < 0, vain <= 0: // The request is a duplicate.
		return false
	case !q.known:
		q.arrived, q.vain, q.known = arrived, vain, true
		return false
	}
	// A queue that overflows also takes many responses in vain. But all that it holds arrive, and
	// it does the same each time.
	timedOut = vain > q.usual() && arrived <= 8*q.arrived && q.timeouts < maxTimeouts
	if timedOut {
		q.timer, q.timeouts = now.Sub(in.startedAt), q.timeouts+1
		vain = q.usual()
	} else {
		q.timeouts = 0
	}
	q.vain = (3*q.vain + vain) / 4
	q.arrived = (3*q.arrived + arrived + 3) / 4
	return timedOut
}
