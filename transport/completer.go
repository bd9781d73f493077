package transport

import (
	"encoding/binary"

	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

const unlimitedRNRRetries = 7

// handle takes a response on a reliable QP, and perhaps some that follow it. It returns their number.
func (r *requester) handle(now Time, run []wire.Packet) (n int) {
	p, n := &run[0], 1
	s := r.unacked.nearest(p.PSN)
	isAcknowledge := p.Opcode.On(wire.RC) == wire.Acknowledge
	if s < r.unacked || s >= r.sent || isAcknowledge && !understood(p.Syndrome) {
		r.hearEcho(s, p)
		r.qp.count(ignoredResponses)
		return n
	}
	r.timedOut = false
	// Every response acknowledges what came before its PSN, and an ACK that PSN too.
	covered := s
	if isAcknowledge && p.Syndrome.IsACK() {
		covered++
	}
	complete := r.acknowledge(now, covered)
	switch {
	case r.stopped():
		return n
	case !complete && r.selective():
		r.handleEarly(now, s, covered, p)
		return n
	case !complete:
		r.responseLost()
	case !isAcknowledge && r.seen >= r.unacked: // Responses that were kept may come between.
		r.takeAnswers(now, run[:1])
	case !isAcknowledge:
		n = r.takeAnswers(now, run)
	case p.Syndrome.IsACK():
		r.reviewRepair()
	default:
		r.takeNAK(now, p.Syndrome)
	}
	if r.seen >= r.unacked {
		r.catchUp(now)
	}
	return n
}

// understood reports whether a syndrome has a meaning. The others are reserved.
func understood(s wire.Syndrome) bool {
	_, rnr := s.RNRTimer()
	return s.IsACK() || rnr || s >= wire.NAKSequence && s <= wire.NAKInvalidRD
}

// acknowledge takes the PSNs before end as received, and completes the requests that they cover,
// oldest first. It stops, and returns false, at a READ or atomic whose response has not come.
func (r *requester) acknowledge(now Time, end seq) bool {
	reached := end
	if r.parts.len() > 0 {
		reached = min(end, max(r.parts.at(r.parts.head).first, r.unacked))
	}
	if reached > r.unacked {
		r.progress(now, reached)
	}
	return reached == end
}

// progress moves the oldest unacknowledged PSN forward.
func (r *requester) progress(now Time, to seq) {
	r.congestion.acknowledged(now, r.unacked, to)
	r.unacked, r.next = to, max(r.next, to)
	r.retries, r.rnrRetries = r.qp.attr.RetryCount, r.qp.attr.RNRRetry
	r.rewound, r.rnrWait, r.probes, r.echo = false, false, 0, noEcho
	r.startTimer(now)
	r.armProbe(now)
	r.retireFinished()
}

// responseLost handles an implied NAK: a response from beyond one that is still missing. The
// responses behind it are on their way and would imply the same, so it acts once.
func (r *requester) responseLost() {
	if r.rewound || r.rnrWait {
		r.qp.count(ignoredResponses)
		return
	}
	r.qp.count(impliedNAKs)
	r.rewound = true
	r.retry()
}

// takeAnswers takes the response that the oldest request waits for, or should not have got, and the
// responses to the same part that follow it. It returns their number.
func (r *requester) takeAnswers(now Time, run []wire.Packet) int {
	w, m := r.ring.at(r.ring.head), r.qp.cfg.Memory
	partEnd, n := r.unacked, 0
	if w.op.class == classAnswered {
		partEnd = r.parts.at(r.parts.head).end
	}
	for n < min(len(run), int(partEnd-r.unacked)) && follows(&run[n], &run[0], n) && r.answers(w, &run[n], r.unacked+seq(n)) {
		n++
	}
	if n == 0 {
		r.failOldest(ib.StatusBadResponse, ib.CauseBadResponse)
		return 1
	}
	offset, stored := uint32(r.unacked-w.first)<<r.qp.mtuShift, 0
	switch {
	case offset == 0 && w.op.fetches && !allowsAll(m, w.SGEs, ib.AccessLocalWrite):
	case !w.op.fetches || !w.op.atomic:
		stored = scatter(run[:n], m, w.SGEs, offset)
	case scatterBytes(binary.NativeEndian.AppendUint64(r.qp.scratch[:0], run[0].Original), m, w.SGEs, 0, false):
		stored = 1
	}
	if stored > 0 {
		to := r.unacked + seq(stored)
		if to == partEnd {
			r.parts.head++
		}
		for ; r.unacked+1 < to; r.unacked++ { // The window must not depend on how responses are bunched.
			r.congestion.acknowledged(now, r.unacked, r.unacked+1)
		}
		r.progress(now, to)
	}
	if stored < n {
		r.failOldest(ib.StatusLocalProtection, ib.CauseLocalKey)
	}
	return min(stored+1, n)
}

// answers reports whether p has the kind and size of w's response with the PSN s.
func (r *requester) answers(w *request, p *wire.Packet, s seq) bool {
	switch opcode := p.Opcode.On(wire.RC); {
	case !opcode.Is(wire.Response), opcode != wire.ReadResponseMiddle && !p.Syndrome.IsACK():
		return false
	case w.Op == ib.OpRead:
		left := w.length - uint32(s-w.first)<<r.qp.mtuShift
		return r.parts.at(r.parts.head).admits(s, opcode) && len(p.Payload) == int(min(left, uint32(r.qp.attr.MTU)))
	case w.op.fetches:
		return opcode == wire.AtomicAcknowledge && len(p.Payload) == 0
	default:
		return opcode == wire.ReadResponseOnly && len(p.Payload) == 0
	}
}

// takeNAK takes a NAK of the oldest unacknowledged PSN.
func (r *requester) takeNAK(now Time, s wire.Syndrome) {
	timer, rnr := s.RNRTimer()
	switch {
	case r.rnrWait && (rnr || s == wire.NAKSequence):
		// Soft-RoCE follows an RNR NAK with a sequence NAK, which must not cut the wait short.
		r.qp.count(ignoredResponses)
	case rnr:
		r.waitForReceiver(now, timer)
	case s == wire.NAKSequence:
		r.qp.count(receivedSequenceNAKs)
		if r.selective() {
			r.repairAfterNAK(now)
		} else {
			r.retry()
		}
	case s == wire.NAKRemoteAccess:
		r.failOldest(ib.StatusRemoteAccess, ib.CausePeerRefusedAccess)
	case s == wire.NAKRemoteOperation:
		r.failOldest(ib.StatusRemoteOperation, ib.CausePeerFailed)
	default:
		r.failOldest(ib.StatusRemoteInvalidRequest, ib.CausePeerRefusedRequest)
	}
}

func (r *requester) waitForReceiver(now Time, timer uint8) {
	r.qp.count(receivedRNRs)
	if r.rnrRetries == 0 {
		r.qp.count(rnrRetriesExceeded)
		r.failOldest(ib.StatusRNRRetryExceeded, ib.CausePeerNotReady)
		return
	}
	if r.qp.attr.RNRRetry != unlimitedRNRRetries {
		r.rnrRetries--
	}
	// The peer is alive. Without this, rare losses would add up during a long wait for a receive.
	r.retries = r.qp.attr.RetryCount
	r.congestion.measureRoughly(now, r.unacked)
	r.rewind()
	r.congestion.restart()
	r.rnrWait, r.deadline = true, now.Add(rnrDelay(timer))
}

func (r *requester) expire(now Time) {
	if r.congestion.spacer.expire(now) {
		r.blocked = true
	}
	switch {
	case now < r.deadline:
		if now >= r.probeAt {
			r.probe()
		}
	case r.rnrWait:
		r.rnrWait, r.deadline = false, Never
	case r.next == r.unacked:
		// Nothing has left since a probe went back N, so the peer owes no answer.
		r.deadline = Never
	default:
		r.qp.count(ackTimeouts)
		r.qp.cfg.Observer.Unanswered()
		if r.selective() {
			r.congestion.timedOut(r.unacked, r.next)
			r.suspectPathMTU()
		}
		r.rewound, r.timedOut = false, true
		r.retry()
	}
}

// retry spends one retry on going back to the oldest unacknowledged PSN.
func (r *requester) retry() {
	if r.spendRetry() {
		r.rewind()
	}
}

// spendRetry fails the QP, and returns false, if none is left.
func (r *requester) spendRetry() bool {
	if r.retries == 0 {
		r.qp.count(retriesExceeded)
		r.failOldest(ib.StatusRetryExceeded, r.whyUnanswered())
		return false
	}
	r.retries--
	return true
}

// rewind stops the timers too: they start again when the first packet really leaves.
func (r *requester) rewind() {
	r.next, r.current, r.unasked = r.unacked, r.ring.head, 0
	r.deadline, r.blocked = Never, true
	r.forgetEarly()
}
