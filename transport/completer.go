package transport

import (
	"encoding/binary"

	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

const unlimitedRNRRetries = 7

// handle takes a response on a reliable QP.
func (r *requester) handle(now Time, p *wire.Packet) {
	s := r.unacked.nearest(p.PSN)
	isAcknowledge := p.Opcode.On(wire.RC) == wire.Acknowledge
	if s < r.unacked || s >= r.sent || isAcknowledge && !understood(p.Syndrome) {
		r.qp.count(ignoredResponses)
		return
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
		return
	case !complete && r.selective():
		r.handleEarly(now, s, covered, p)
		return
	case !complete:
		r.responseLost()
	case !isAcknowledge:
		r.takeAnswer(now, p)
	case p.Syndrome.IsACK():
		r.reviewRepair()
	default:
		r.takeNAK(now, p.Syndrome)
	}
	if r.seen >= r.unacked {
		r.catchUp(now)
	}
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
	r.rewound, r.rnrWait, r.probes = false, false, 0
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

// takeAnswer takes the response that the oldest request waits for, or should not have got.
func (r *requester) takeAnswer(now Time, p *wire.Packet) {
	qp := r.qp
	w := r.ring.at(r.ring.head)
	offset := uint32(r.unacked-w.first) << qp.mtuShift
	last := r.unacked == w.end-1
	data, opcode := p.Payload, p.Opcode.On(wire.RC)
	var fits bool
	switch w.Op {
	case ib.OpRead:
		fits = r.parts.at(r.parts.head).admits(r.unacked, opcode) && len(data) == int(min(w.length-offset, uint32(qp.attr.MTU)))
	case ib.OpCompareSwap, ib.OpFetchAdd:
		fits = opcode == wire.AtomicAcknowledge && len(data) == 0
		data = binary.NativeEndian.AppendUint64(qp.scratch[:0], p.Original)
	case ib.OpAtomicWrite:
		fits = opcode == wire.ReadResponseOnly && len(data) == 0
	default:
	}
	m := qp.cfg.Memory
	switch {
	case !fits, opcode != wire.ReadResponseMiddle && !p.Syndrome.IsACK():
		r.failOldest(ib.StatusBadResponse, ib.CauseBadResponse)
	case offset == 0 && w.op.fetches && !allowsAll(m, w.SGEs, ib.AccessLocalWrite),
		!scatter(data, m, w.SGEs, offset, !last):
		r.failOldest(ib.StatusLocalProtection, ib.CauseLocalKey)
	default:
		if r.parts.at(r.parts.head).end == r.unacked+1 {
			r.parts.head++
		}
		r.progress(now, r.unacked+1)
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
		r.failOldest(ib.StatusRetryExceeded, ib.CauseNoAnswer)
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
