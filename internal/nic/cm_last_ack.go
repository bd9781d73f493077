package nic

import (
	"time"

	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/internal/nic/runner"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A program may end a connection as soon as it has the last message. If the DREQ overtook that
// message's ACK, the sender would see a flush for what has been delivered. The two travel by
// different shards, rings and flows, so both ends put them back in order.

const (
	// ackGrace is how long a DREQ that has arrived waits for ACKs that may be behind it.
	ackGrace = 5 * time.Millisecond
	// maxDREQDelay is the longest that a DREQ waits for a ring that is full, or a shard that is behind.
	maxDREQDelay = 250 * time.Millisecond
	// pollInterval is how often it looks meanwhile.
	pollInterval = 50 * time.Microsecond
)

// await returns when a shard is done with something or is stuck, and at the latest at the deadline.
func (s *shard) await(deadline transport.Time, done func(*engine.Shard) bool) {
	finished := false
	for s.Try(func(e *engine.Shard) { finished = done(e) }) && !finished && runner.Now() < deadline {
		runner.Pause(pollInterval)
	}
}

// sendLastACK returns when a QP has given its port any ACK that it owes, and at the latest at the deadline.
func (d *Device) sendLastACK(n ib.QPN, deadline transport.Time) {
	asked := false
	d.shardOf(n).await(deadline, func(e *engine.Shard) bool {
		if !asked {
			asked = true
			e.HurryACK(n)
		}
		return !e.OwesACK(n)
	})
}

// awaitACKs delays a DREQ while its QP has requests outstanding, until the QP's shard has taken all
// that came within ackGrace. Later MADs wait too: a REQ may be from the same QP, used anew.
func (m *manager) awaitACKs(a *arrival) {
	if !a.mad.IsDREQ() {
		return
	}
	m.mu.Lock()
	n := m.protocol.EndedByPeer(a.path, &a.mad)
	m.mu.Unlock()
	if q, _ := m.dev.findQP(n); q != nil {
		q.shard.await(a.at.Add(maxDREQDelay), func(e *engine.Shard) bool {
			return !q.queues.Outstanding() || e.DrainedAt() >= a.at.Add(ackGrace)
		})
	}
}
