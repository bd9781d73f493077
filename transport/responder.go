package transport

import (
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A responder checks and executes the peer's requests. This file sorts packets by PSN and
// handles failure; execute.go does the work, and replies.go and ack.go answer.
type responder struct {
	qp       *QP
	expected seq
	msn      ib.MSN

	established  bool
	nakSent      bool  // A NAK has named the expected PSN. Another would only rewind the requester again.
	notReady     bool  // The NAK was an RNR NAK, after which everything comes again.
	pendingFault fault // A fatal error, waiting for earlier replies to leave.

	// The message that is partly received.
	open       wire.Traits // Send, Write or 0.
	offset     uint32
	target     ib.SGE // The range of a WRITE.
	srq        ib.SRQN
	queue      ReceiveQueue
	memory     Memory
	hasReceive bool // The receive has been taken from queue and not completed.
	receive    ReceiveRequest
	receiveOp  ib.CompletionOp

	early     stash // Requests that arrived after a gap.
	resending bool  // A NAK has left for a gap between kept requests, so the peer may be going back N.
	longEnd   seq   // The PSN after the last SEND or WRITE of several packets.

	replies    replyRing
	ack        acknowledger
	completion Completion // Here, so that passing it to the queue does not allocate.
}

// A fault is why a request is not executed. The zero value is none.
type fault struct {
	cause ib.Cause
	nak   wire.Syndrome
	// status goes to the receive that the request belongs to. If there is none, or
	// status is StatusFlushed, event is raised.
	status ib.Status
	event  ib.EventType
}

var (
	faultNotReady        = fault{cause: ib.CausePeerNotReady, nak: wire.RNR}
	faultRemoteKey       = fault{ib.CauseRemoteKey, wire.NAKRemoteAccess, ib.StatusLocalAccess, ib.EventQPAccessError}
	faultReceiveTooSmall = fault{ib.CauseReceiveTooSmall, wire.NAKInvalidRequest, ib.StatusLocalLength, ib.EventQPRequestError}
	faultReceiveKey      = fault{ib.CauseLocalKey, wire.NAKRemoteOperation, ib.StatusLocalProtection, ib.EventQPFatal}
	// A key is revoked while its READ is answered. Any receive in use belongs to a later message.
	faultRevoked = fault{ib.CauseRemoteKey, wire.NAKRemoteAccess, ib.StatusFlushed, ib.EventQPAccessError}
	// The message has arrived whole by then, so the requester is not told.
	faultInvalidate = fault{ib.CauseInvalidate, wire.ACK, ib.StatusRemoteInvalidRequest, ib.EventQPAccessError}
)

func invalidRequest(cause ib.Cause) fault {
	return fault{cause, wire.NAKInvalidRequest, ib.StatusRemoteInvalidRequest, ib.EventQPRequestError}
}

// xrcViolation is always an event, even when a receive is in use: that receive is not at fault.
func xrcViolation(cause ib.Cause) fault {
	return fault{cause, wire.NAKInvalidRequest, ib.StatusFlushed, ib.EventQPAccessError}
}

func (f fault) occurred() bool { return f.cause != ib.CauseNone }

// handle takes a request on a reliable QP, and perhaps some that follow it. It returns their number.
func (r *responder) handle(now Time, run []wire.Packet) int {
	p := &run[0]
	switch ahead := p.PSN.Sub(r.expected.psn()); {
	case r.pendingFault.occurred():
		r.qp.count(droppedAfterNAK)
	case ahead == 0:
		return r.accept(now, run)
	case ahead < 0:
		r.qp.count(duplicateRequests)
		r.answerDuplicate(now, r.expected+seq(ahead), p)
	default:
		r.keep(r.expected+seq(ahead), p)
	}
	return 1
}

// keep takes a packet from beyond a gap.
func (r *responder) keep(s seq, p *wire.Packet) {
	cfg := &r.qp.cfg
	kept := cfg.Recovery != nil && !r.notReady && r.early.reaches(r.expected, s) && r.early.add(cfg, s, p)
	switch {
	case !r.nakSent:
		r.qp.count(outOfSequenceRequests)
		r.sendNAK(wire.NAKSequence)
	case !kept:
		r.qp.count(droppedAfterNAK)
	}
}

// accept takes a run that starts at the expected PSN, and returns how many of its packets it has used.
func (r *responder) accept(now Time, run []wire.Packet) int {
	r.noteEstablished()
	if r.nakSent {
		r.resending = r.resending || r.ack.nak == 0
		r.nakSent, r.notReady = false, false
		r.ack.cancelNAK()
	}
	if r.early.empty() {
		n, _ := r.advance(now, run)
		return n
	}
	if _, ok := r.advance(now, run[:1]); ok && !r.early.empty() {
		r.closeGap(now, &run[0])
	}
	return 1
}

// closeGap follows the packet p that was missing, and takes those that were kept behind it.
func (r *responder) closeGap(now Time, p *wire.Packet) {
	filled, pool := r.expected, r.qp.cfg.Recovery
	for next := r.early.take(pool, r.expected); next != nil; next = r.early.take(pool, r.expected) {
		if _, ok := r.advance(now, next); !ok {
			return
		}
	}
	// A selective repair ends by asking for an answer, which names the next gap. A peer that goes
	// back N will reach that gap unasked, and a NAK would only make it start again.
	if p.AckReq && !r.early.empty() {
		r.sendNAK(wire.NAKSequence)
		return
	}
	r.acknowledgeFar(filled)
	r.resending = r.resending && !r.early.empty()
}

// acknowledgeFar acknowledges at once what was executed after a gap, whose last packet was the
// one before filled.
//
// Soft-RoCE hangs, or shifts its PSNs, on an ACK of the last packet of a message that it is still
// resending. So the ACK stops one short of that, and the rest is acknowledged when it comes again.
// An ACK of the gap alone is left out: it would say that nothing was kept.
func (r *responder) acknowledgeFar(filled seq) {
	a := &r.ack
	switch {
	case r.expected == filled || a.packets == 0:
		return
	case !r.resending || r.expected != r.longEnd:
	case r.expected-1 == filled:
		a.clear()
		return
	default:
		a.upTo--
	}
	a.owed = true
	a.release()
}

// advance executes packets from the expected PSN on. It returns how many it has used, and whether it
// could execute all of those.
func (r *responder) advance(now Time, run []wire.Packet) (n int, ok bool) {
	var f fault
	if !run[0].Opcode.Is(wire.Send | wire.Write) {
		_, f = r.execute(run[:1])
		return 1, r.settle(f)
	}
	for !f.occurred() && n < len(run) && follows(&run[n], &run[0], n) && run[n].Opcode.Is(wire.Send|wire.Write) {
		var executed int
		executed, f = r.execute(run[n:])
		n += executed
	}
	if n > 0 {
		r.ack.cover(now, r.expected-1, run[:n])
	}
	if f.occurred() {
		n++
	}
	return n, r.settle(f)
}

// settle acts on the outcome of executing a packet, and reports whether that was a success.
func (r *responder) settle(f fault) bool {
	switch {
	case !f.occurred():
		return true
	case f == faultNotReady:
		r.notReady = true
		r.sendNAK(wire.RNR | wire.Syndrome(r.qp.attr.MinRNRTimer))
	default:
		r.pendingFault = f
		r.raisePendingFault()
	}
	r.qp.cfg.Counters.n[droppedAfterNAK] += uint64(r.early.clear(r.qp.cfg.Recovery))
	return false
}

func (r *responder) noteEstablished() {
	if !r.established {
		r.established = true
		if r.qp.attr.State == ib.StateRTR {
			r.qp.cfg.Observer.Event(ib.EventEstablished, ib.CauseNone)
		}
	}
}

func (r *responder) sendNAK(s wire.Syndrome) {
	r.nakSent = true
	r.ack.refuse(r.expected, s)
}

// answerDuplicate answers a packet again without executing it, and touches nothing that belongs
// to new requests.
func (r *responder) answerDuplicate(now Time, s seq, p *wire.Packet) {
	switch {
	case p.Opcode.Is(wire.Read | wire.Atomic):
		if !r.replies.replay(r.qp, now, s, p) {
			r.qp.count(unanswerableDuplicates)
		}
	case !p.AckReq, r.qp.cfg.Recovery != nil && r.replies.withholdsACK(s):
	default:
		// An ACK that reached over a later READ or atomic would tell the requester that its
		// response is lost, or make Soft-RoCE complete it without data.
		end, afterLong := r.expected, r.expected == r.longEnd
		if y := r.replies.firstAfter(s); y != nil {
			end, afterLong = y.first, y.afterLong
		}
		if afterLong && s < end-1 && r.qp.cfg.Recovery != nil {
			end-- // See acknowledgeFar.
		}
		r.ack.repeat(end - 1)
	}
}

// raisePendingFault carries out a fatal error once the requests before it have all been answered.
func (r *responder) raisePendingFault() {
	if f := r.pendingFault; f.occurred() && !r.replies.pending() {
		r.fail(f)
		r.ack.refuse(r.expected, f.nak)
	}
}

// fail moves the QP to the error state and reports why, on the receive in use if there is one.
func (r *responder) fail(f fault) {
	qp := r.qp
	switch f.cause {
	case ib.CauseRemoteKey:
		qp.count(refusedAccesses)
	case ib.CauseXRCDomain:
		qp.count(xrcDomainViolations)
	case ib.CauseXRCNoSRQ, ib.CauseXRCSRQState, ib.CauseXRCSRQChanged:
		qp.count(xrcInvalidSRQs)
	default:
		qp.count(refusedRequests)
	}
	qp.enterError(f.cause)
	if r.hasReceive && f.status != ib.StatusFlushed {
		qp.count(failedReceives)
		r.failReceive(f.status)
	} else {
		qp.cfg.Observer.Event(f.event, f.cause)
	}
	qp.flushAll()
}

// stop ends all answering, except that what has been delivered is still acknowledged.
func (r *responder) stop() {
	r.ack.cancelNAK()
	r.ack.release()
	if r.replies.pending() {
		r.ack.clear()
	}
	r.replies.clear()
	r.early.clear(r.qp.cfg.Recovery)
	r.pendingFault, r.open = fault{}, 0
}

// flush ends the receive in use and those of the QP's own queue.
func (r *responder) flush() {
	own := r.qp.cfg.Recv != nil && !r.qp.cfg.Shared
	for i := 0; i <= MaxQueueDepth && (r.hasReceive || own && r.takeReceive(ib.CompletedRecv)); i++ {
		r.qp.count(flushedReceives)
		r.failReceive(ib.StatusFlushed)
	}
}

// takeReceive makes sure that the responder has a receive. One that UC left half filled is used again.
func (r *responder) takeReceive(op ib.CompletionOp) bool {
	r.hasReceive = r.hasReceive || r.queue.Next(&r.receive)
	r.receiveOp = op
	return r.hasReceive
}

func (r *responder) failReceive(status ib.Status) {
	r.completion = Completion{Status: status, Cause: r.qp.cause}
	r.completeReceive()
}

// completeReceive adds to r.completion what every receive reports, and delivers it.
func (r *responder) completeReceive() {
	c := &r.completion
	c.ID, c.Op, c.QPN = r.receive.ID, r.receiveOp, r.qp.cfg.QPN
	if r.qp.service == wire.XRC {
		c.SrcQP = ib.QPN(r.srq)
	}
	r.hasReceive = false
	r.queue.Complete(c)
}

func (r *responder) hasOutput() bool { return r.ack.ready || r.replies.pending() }

// transmit adds the next responses to a run. They leave in PSN order, so the ACK comes last.
func (r *responder) transmit(now Time, out *output) {
	if r.replies.pending() {
		if r.replies.pacer.mustWait(now) {
			return
		}
		sent := r.transmitReply(now, out)
		r.raisePendingFault()
		if sent || !r.ack.ready {
			return
		}
	}
	r.transmitACK(out)
}

// respond makes p a positive response without a payload.
func (r *responder) respond(p *wire.Packet, opcode wire.Opcode, s seq, msn ib.MSN) {
	p.Opcode, p.Solicited, p.AckReq, p.PKey = opcode.On(r.qp.service), false, false, wire.DefaultPKey
	p.DestQP, p.PSN, p.Syndrome, p.MSN, p.Payload = r.qp.attr.DestQP, s.psn(), wire.ACK, msn, nil
}
