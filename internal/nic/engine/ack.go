package engine

import (
	"time"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A delayed ACK must not come due while the shard is in the kernel, sending. So one that is nearly
// due leaves with a short batch, and all leave with a long one.
const (
	shortBatch     = 2
	shortBatchTime = 8 * time.Microsecond
)

// watchACK lists a QP that has begun to delay an ACK.
func (s *Shard) watchACK(q *QP) {
	if !q.delaysACK && q.transport.ACKDeadline() != transport.Never {
		q.delaysACK = true
		s.tx.delayedACKs = append(s.tx.delayedACKs, q)
	}
}

// nextACK returns when the first delayed ACK is due.
func (s *Shard) nextACK() transport.Time {
	due := transport.Never
	for _, q := range s.tx.delayedACKs {
		due = min(due, q.transport.ACKDeadline())
	}
	return due
}

func (s *Shard) releaseDueACKs() {
	switch {
	case len(s.tx.delayedACKs) == 0:
	case s.tx.ready.empty():
		s.releaseACKs(s.now)
	default:
		s.releaseACKs(s.now.Add(shortBatchTime))
	}
}

// ReleaseACKs lets every delayed ACK go with the next pass, and reports whether there were any. An
// owner that cannot sleep for as little as [transport.MaxACKDelay] calls it before it sleeps.
func (s *Shard) ReleaseACKs() bool {
	delayed := len(s.tx.delayedACKs) > 0
	s.releaseACKs(transport.Never)
	return delayed
}

// releaseACKs lets the ACKs go that are due by the given time, ahead of other traffic.
func (s *Shard) releaseACKs(by transport.Time) {
	kept := s.tx.delayedACKs[:0]
	for _, q := range s.tx.delayedACKs {
		switch due := q.transport.ACKDeadline(); {
		case due == transport.Never:
			q.delaysACK = false
		case due <= by:
			q.delaysACK = false
			q.transport.ReleaseACK()
			s.tx.ready.pushFront(q)
		default:
			kept = append(kept, q)
		}
	}
	s.tx.delayedACKs = kept
}

// HurryACK asks for any ACK that a QP owes to be sent at once. [Shard.OwesACK] tells when it has been.
func (s *Shard) HurryACK(n ib.QPN) {
	q := s.qps[n]
	if q == nil || q.path == nil {
		return
	}
	q.transport.ReleaseACK()
	if q.transport.Busy() {
		q.owesACK = true
		s.tx.ready.pushFront(q)
	}
}

// OwesACK reports whether a QP has yet to have the turn that HurryACK asked for.
func (s *Shard) OwesACK(n ib.QPN) bool { return s.qps[n] != nil && s.qps[n].owesACK }
