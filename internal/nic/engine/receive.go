package engine

import (
	"time"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// shortestFullBatch is the least that any port gives at once when it has more.
const shortestFullBatch = 32

// A receiver is the receiving half of a shard.
type receiver struct {
	deliver   func(*link.Train) // Made once, since making a closure allocates.
	last      *QP               // The last that a train was for.
	drainedAt transport.Time
	backlog   bool // The last batch was full.
	heldBytes int  // For paused clients.
}

// DrainedAt returns a time by which all that had arrived has been given to its QPs.
func (s *Shard) DrainedAt() transport.Time { return s.rx.drainedAt }

// receive takes a batch from the port, and returns the number of frames.
func (s *Shard) receive() int {
	if !s.rx.backlog { // The time since the last pass, perhaps a sleep, is no wait in the ring.
		s.budget.Drained(time.Duration(s.now))
	}
	n := s.config.Port.Receive(s.now, s.rx.deliver)
	s.rx.backlog = n >= shortestFullBatch
	if !s.rx.backlog {
		s.rx.drainedAt = s.now
	}
	return n
}

// deliver hands a train to the QPs that it is for.
func (s *Shard) deliver(t *link.Train) {
	countReceived(&s.counters.traffic, len(t.Packets), t.Bytes)
	to, q := t.Packets[0].DestQP, s.rx.last
	if q == nil || q.number != to {
		q = s.qps[to]
		s.rx.last = q
	}
	switch {
	case to == ib.MulticastQPN:
		s.deliverToGroup(t)
	case q == nil && (to != link.ManagementQPN || s.config.Management == nil):
		s.counters.noQP += uint64(len(t.Packets))
	case !s.admits(q, t):
		s.counters.wrongAddress += uint64(len(t.Packets))
	case q == nil:
		s.config.Management(s.now, t)
	default:
		s.handle(q, t)
	}
}

// admits checks the addresses of a train for a QP, or for QP 1 if that is nil.
func (s *Shard) admits(q *QP, t *link.Train) bool {
	if q != nil && !q.datagrams {
		return q.path == nil || q.path.Route.IsReply(&t.Envelope)
	}
	src, dst := t.Envelope.Addresses()
	return s.config.State().IsLocal(dst) && (q != nil || !src.IsMulticast() && !src.IsUnspecified() && !src.Is4In6())
}

func (s *Shard) deliverToGroup(t *link.Train) {
	_, group := t.Envelope.Addresses()
	members := s.groups[group]
	if len(members) == 0 {
		s.counters.noQP += uint64(len(t.Packets))
	}
	for _, q := range members {
		s.handle(q, t)
	}
}

func (s *Shard) handle(q *QP, t *link.Train) {
	if q.client.pause.on && s.hold(q, t) {
		return
	}
	countReceived(&q.traffic, len(t.Packets), t.Bytes)
	q.transport.HandleRun(s.now, &t.Envelope, t.Packets)
	s.watchACK(q)
	q.flow.Received(time.Duration(s.now))
	s.follow(q)
}

// follow schedules what a packet or a timer has left a QP to do.
func (s *Shard) follow(q *QP) {
	if !q.ready && q.transport.Busy() {
		s.tx.ready.pushWoken(q)
	}
	s.timers.schedule(q)
}
