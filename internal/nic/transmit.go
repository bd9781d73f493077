package nic

import (
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/budget"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// turn is how many packets a QP sends before the next one's turn.
const turn = budget.Turn

func (w *worker) enqueue(q *qp) { w.ready.pushWoken(q) }

// posted gives a turn to a QP whose queues have new entries.
func (w *worker) posted(q *qp) {
	q.posted = true
	w.enqueue(q)
}

func (w *worker) hasOutput() bool { return !w.ready.empty() || w.backlog || w.datagram.waiting() }

// transmit fills one batch and kicks the port once. It returns the number of frames.
func (w *worker) transmit() (sent int) {
	if !w.hasOutput() {
		return 0
	}
	w.controlled = false // Turns are rationed even when the control plane runs them.
	w.sendDatagram()
	if len(w.held) > 0 {
		if sent = w.takeTurns(shortBatch); !w.ready.empty() {
			w.releaseACKs(transport.Never)
		}
	}
	sent += w.takeTurns(batch - sent)
	w.backlog = w.port.Flush()
	return sent
}

// takeTurns goes round the ready QPs until limit frames are queued. The visits are bounded too,
// for a QP that finds no room stays ready.
func (w *worker) takeTurns(limit int) (sent int) {
	for visits := 0; sent < limit && visits < 2*batch && !w.ready.empty(); visits++ {
		q := w.ready.pop()
		if q.posted {
			q.posted = false
			q.engine.Posted()
		}
		n, more := w.transmitFrom(q, min(turn, limit-sent))
		if sent += n; more {
			w.ready.pushBack(q)
		}
		w.timers.schedule(q)
	}
	return sent
}

// transmitFrom queues up to limit frames of one QP, and reports whether it may have more.
func (w *worker) transmitFrom(q *qp, limit int) (sent int, more bool) {
	w.reader.process = nil
	if q.typ == ib.UD {
		return w.transmitDatagrams(q, limit)
	}
	r := q.route
	if r == nil {
		return 0, false
	}
	out, bytes := w.senderFor(r, q.peer), 0
	r.SetMACs(w.state.MAC, r.hop.MAC())
	plain := !r.local && w.capture == nil
	w.late.allowed = plain
	ceiling := q.flow.BeginTurn()
	for more = true; sent < limit; sent++ {
		q.engine.Throttle(q.engine.InFlight() >= ceiling)
		frame := out.Frame()
		if frame == nil {
			break
		}
		n := q.engine.Transmit(w.now, frame[r.Size():])
		if n == 0 {
			more = false
			break
		}
		switch {
		case w.late.pending():
			n = w.late.seal(r, frame, n)
		case plain:
			n = r.Seal(frame, n)
		default:
			n = w.seal(r, frame, n)
		}
		bytes += n
		out.Send(n)
	}
	w.late.allowed = false
	if r.local {
		out.Flush()
	}
	w.countSent(q, sent, bytes)
	q.flow.EndTurn(more && sent < turn)
	return sent, more
}

// seal wraps a packet in a frame. Within the device it needs no ICRC, unless someone is looking.
func (w *worker) seal(r *route, frame []byte, n int) int {
	if r.local && w.capture == nil {
		return r.Wrap(frame, n)
	}
	size := r.Seal(frame, n)
	if w.capture != nil {
		w.record(frame[:size])
	}
	return size
}

// countSent counts the frames of a QP, or of the device itself if that is nil.
func (w *worker) countSent(q *qp, frames, bytes int) {
	w.traffic.SentPackets += uint64(frames)
	w.traffic.SentBytes += uint64(bytes)
	if q != nil {
		q.traffic.SentPackets += uint64(frames)
		q.traffic.SentBytes += uint64(bytes)
	}
}

// senderFor returns where frames for a QP at the end of a route go. A local sender is flushed by
// the caller before it turns to another, so that no worker holds two inboxes.
func (w *worker) senderFor(r *route, dest ib.QPN) link.Sender {
	switch {
	case r.local:
		return w.local[w.dev.workerOf(dest)]
	case !w.state.Up:
		return (*deadLink)(w)
	default:
		return w.port
	}
}

// A deadLink stands in for the port while the link is down. Frames must be lost then, not
// queued, so that timers run and QPs fail or recover as they would with a cable pulled.
type deadLink worker

func (d *deadLink) Frame() []byte { return d.discard[:] }
func (d *deadLink) Send(int)      { d.counters[dropLinkDown]++ }
func (d *deadLink) Flush() bool   { return false }
