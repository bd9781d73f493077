package nic

import (
	"slices"
	"time"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A program may end a connection as soon as it has the last message. If the DREQ overtook that
// message's ACK, the sender would see a flush for what has been delivered. The two travel by
// different workers, rings and flows, so both ends put them back in order.

const (
	// ackGrace is how long a DREQ that has arrived waits for ACKs that may be behind it.
	ackGrace = 5 * time.Millisecond
	// maxDREQDelay is the longest that a DREQ waits for a ring that is full, or a worker that is behind.
	maxDREQDelay = 250 * time.Millisecond
	// maxPartingACKs is how many ACKs of QPs that are gone wait for room on one worker.
	maxPartingACKs = 1 << 15
)

// A partingACK is the last ACK of a QP that has been reset or destroyed.
type partingACK struct {
	route  *route
	packet []byte
}

// sendPartingACK sends what a quiesced QP owes as a datagram, which can wait for room without the QP.
func (w *worker) sendPartingACK(q *qp) {
	size := q.engine.Transmit(w.now, w.discard[:])
	switch {
	case size == 0:
	case len(w.parting) == maxPartingACKs:
		w.counters[dropPartingACK]++
	default:
		w.parting = append(w.parting, partingACK{q.route, slices.Clone(w.discard[:size])})
		w.sendDatagram()
		w.backlog = w.port.Flush()
	}
}

// sendDatagram sends the waiting datagram and then the parting ACKs, as far as there is room.
// While any of them is left, a datagram is waiting.
func (w *worker) sendDatagram() {
	d := &w.datagram
	for w.tryDatagram(); !d.waiting() && len(w.parting) > 0; w.tryDatagram() {
		next := w.parting[0]
		w.parting[0], w.parting = partingACK{}, w.parting[1:]
		d.route, d.size = next.route, copy(d.packet[:], next.packet)
	}
}

// flushACK sends the ACK that a QP owes or has left behind, and reports whether that is on its way.
func (w *worker) flushACK(n ib.QPN) (sent bool) {
	w.sendDatagram()
	sent = !w.datagram.waiting()
	if q := w.qps[n]; q != nil && q.route != nil {
		q.engine.ReleaseACK()
		frames, more := w.transmitFrom(q, turn)
		if more {
			w.enqueue(q)
		}
		w.timers.schedule(q)
		sent = sent && (!more || frames == turn)
	}
	w.backlog = w.port.Flush()
	return sent && !w.backlog
}

// mayDepart reports whether a MAD has no ACK left to wait for. No worker may be locked.
func (m *manager) mayDepart(d departure) (may bool) {
	if d.ends == 0 {
		return true
	}
	w := m.dev.workers[m.dev.workerOf(d.ends)]
	w.do(func() { may = w.flushACK(d.ends) })
	return may || now().Sub(d.since) > maxDREQDelay
}

// awaitACKs holds a DREQ back while its QP has requests outstanding, until the QP's worker has taken
// all that came within ackGrace. Later MADs wait too: a REQ may be from the same QP, used anew.
func (m *manager) awaitACKs(a *arrival) {
	if !a.mad.IsDREQ() {
		return
	}
	m.mu.Lock()
	n := m.protocol.EndedByPeer(a.path, &a.mad)
	m.mu.Unlock()
	w := m.dev.workers[m.dev.workerOf(n)]
	for n != 0 {
		var settled bool
		w.do(func() { settled = w.settle(n, a.at.Add(ackGrace)) })
		if settled || now().Sub(a.at) > maxDREQDelay {
			return
		}
		time.Sleep(sendRetry)
	}
}

// settle reports whether a QP waits for no ACK, or has been given all that had arrived by some time.
func (w *worker) settle(n ib.QPN, by transport.Time) bool {
	q := w.qps[n]
	settled := func() bool { return q == nil || q.send.taken == q.send.freed || w.drainedAt >= by }
	if !settled() {
		w.pass() // The worker may be asleep, or be waiting for a CPU.
	}
	return settled()
}
