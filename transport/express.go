package transport

import (
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// This file has the short cuts for streams of one-packet messages on a healthy RC connection. Each
// tests up front that nothing special applies, and then does what the general code would have
// done. Nothing depends on them but speed, and a test compares the two ways.

// steady reports whether a new request could leave at once.
func (r *requester) steady() bool {
	return r.qp.express && r.current == r.ring.tail && r.qp.attr.State == ib.StateRTS &&
		r.next-r.unacked < r.congestion.window && !r.ringFull() &&
		!r.rnrWait && !r.throttled && r.episode == noEpisode
}

// transmitShort takes the next request, and sends it if it is a SEND or WRITE of one packet from
// one buffer. Otherwise it is not done, and the request waits to start like any other.
func (r *requester) transmitShort(now Time, b []byte) (size int, done bool) {
	qp, w := r.qp, r.ring.spare()
	r.blocked = false
	if !qp.cfg.Send.Next(&w.SendRequest) {
		return 0, true
	}
	r.ring.tail++
	size = r.encodeShort(w, b)
	if size == 0 {
		w.status, w.cause = w.vet(qp)
		return 0, false
	}
	at := r.next
	w.first, w.end, w.status, w.cause = at, at+1, ib.StatusSuccess, ib.CauseNone
	r.started, r.current = r.ring.tail, r.ring.tail
	r.next, r.sent, r.assigned = at+1, at+1, at+1
	r.unasked, r.heldBack = 0, false
	r.congestion.spacer.sent(now, 1)
	r.congestion.startSample(now, at, true)
	if r.deadline == Never {
		r.startTimer(now)
	}
	if r.probeAt == Never {
		r.armProbe(now)
	}
	return size, true
}

// encodeShort returns 0 if the request is not that simple, or its data is out of reach.
func (r *requester) encodeShort(w *request, b []byte) int {
	qp, op := r.qp, &operations[w.Op]
	switch {
	case op.class != classAcked, w.Malformed, w.Flags&ib.SendFence != 0:
		return 0
	case w.Flags&ib.SendInline != 0:
		w.length = uint32(min(len(w.Inline), ib.MaxMessage-1))
	case len(w.SGEs) == 1:
		w.length = w.SGEs[0].Length
	default:
		return 0
	}
	w.op = op
	if w.length-1 >= uint32(qp.attr.MTU) {
		return 0
	}
	var p wire.Packet
	p.Opcode, p.PKey, p.DestQP, p.PSN, p.AckReq = op.only, wire.DefaultPKey, qp.attr.DestQP, r.next.psn(), true
	p.Addr, p.RKey, p.Length, p.Imm = w.RemoteAddr, w.RKey, w.length, w.Imm
	p.Solicited = op.solicits && w.Flags&ib.SendSolicited != 0
	payload, size := p.Encode(b, int(w.length))
	if w.Flags&ib.SendInline != 0 {
		copy(payload, w.Inline)
	} else if e := &w.SGEs[0]; !qp.cfg.Memory.Load(payload, e.Key, e.Addr, 0, 0) {
		return 0
	}
	return size
}

// retireUnsignaled retires at one go the oldest SENDs and WRITEs that have succeeded and make no
// completion.
func (r *requester) retireUnsignaled() {
	cfg, head := &r.qp.cfg, r.ring.head
	if !r.qp.express || cfg.SignalAll {
		return
	}
	for ; head != r.current; head++ {
		if w := r.ring.at(head); w.end > r.unacked || w.Flags&ib.SendSignaled != 0 || w.failed() || w.op.class != classAcked {
			break
		}
	}
	if n := head - r.ring.head; n > 0 {
		r.ring.head = head
		cfg.Counters.n[sentMessages] += uint64(n)
		cfg.Send.Retire(int(n), nil)
	}
}

// predicted reports whether p is a whole WRITE, next in order, with nothing to check but its key.
func (r *responder) predicted(p *wire.Packet) bool {
	qp := r.qp
	return p.Opcode == wire.WriteOnly && p.PSN == r.expected.psn() && p.PKey == wire.DefaultPKey &&
		int(p.Length) == len(p.Payload) && p.Length-1 < uint32(qp.attr.MTU) &&
		qp.express && (qp.attr.State == ib.StateRTR || qp.attr.State == ib.StateRTS) && qp.attr.Access&ib.AccessRemoteWrite != 0 &&
		r.established && r.open == 0 && !r.nakSent && !r.pendingFault.occurred() && r.early.empty()
}

func (r *responder) takeShortWrite(now Time, p *wire.Packet) {
	if !r.memory.Store(p.Payload, p.RKey, p.Addr, ib.AccessRemoteWrite, false) {
		r.pendingFault = faultRemoteKey
		r.raisePendingFault()
		return
	}
	r.endMessage()
	r.ack.cover(now, r.expected, p)
	r.expected++
}
