package transport

import (
	"math/bits"
	"time"

	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// MaxPacket is the most that [QP.Transmit] writes.
const MaxPacket = maxPayload + 36

// MaxQueueDepth is the most work requests that a send or receive queue may hold.
const MaxQueueDepth = 1 << 15

// A seq is a PSN that does not wrap: the low 24 bits are the PSN. A message may have 2^23 packets,
// so PSNs alone cannot order all that a QP remembers.
type seq int64

func (s seq) psn() ib.PSN { return ib.PSN(s) & ib.Mask24 }

// nearest returns the seq of a PSN, given that it is within 2^23 of s.
func (s seq) nearest(p ib.PSN) seq { return s + seq(p.Sub(s.psn())) }

// A QP is the transport state of one queue pair.
type QP struct {
	cfg      Config
	attr     Attr
	service  wire.Service
	reliable bool
	mtuShift uint8

	responderNext bool     // Whose turn it is to transmit.
	cause         ib.Cause // Why the QP last failed.

	scratch  [ib.GRHSize]byte // For bytes that go to Memory and come from no packet.
	spareRun *[2]wire.Packet

	pacer pacer
	req   requester
	rsp   responder
}

// New returns a QP in the RESET state, or nil if the type is not known.
func New(cfg Config) *QP {
	qp := &QP{cfg: cfg}
	switch cfg.Type {
	case ib.RC:
		qp.service, qp.reliable = wire.RC, true
	case ib.XRCInitiator, ib.XRCTarget:
		qp.service, qp.reliable = wire.XRC, true
	case ib.UC:
		qp.service = wire.UC
	case ib.UD:
		qp.service = wire.UD
	default:
		return nil
	}
	qp.reset()
	return qp
}

func (qp *QP) reset() {
	qp.attr, qp.cause = Attr{}, ib.CauseNone
	qp.req.reset(qp)
	qp.rsp.early.clear(qp.cfg.Recovery)
	qp.pacer = pacer{}
	qp.rsp = responder{qp: qp, queue: qp.cfg.Recv, memory: qp.cfg.Memory, longEnd: -1, ack: acknowledger{due: Never}}
}

// dispatch takes the first packet of a run, and perhaps some that follow it. It returns their number.
func (qp *QP) dispatch(now Time, e *wire.Envelope, run []wire.Packet) int {
	p := &run[0]
	isResponse := p.Opcode.Is(wire.Response)
	state := qp.attr.State
	switch {
	case p.PKey&0x7fff != wire.DefaultPKey&0x7fff:
		qp.count(wrongPKey)
	case p.Opcode == wire.CNP && qp.paced():
		qp.count(receivedCNPs)
		qp.takeCNP(now)
	case p.Opcode.Service() != qp.service,
		isResponse && qp.cfg.Type == ib.XRCTarget,
		!isResponse && qp.cfg.Type == ib.XRCInitiator:
		qp.count(wrongService)
	case state < ib.StateRTR, state == ib.StateError, state == ib.StateRTR && isResponse:
		qp.count(wrongState)
	case isResponse:
		return qp.req.handle(now, run)
	case qp.reliable:
		return qp.rsp.handle(now, run)
	case qp.service == wire.UC:
		return qp.rsp.handleUC(run)
	default:
		qp.rsp.handleUD(e, p)
	}
	return 1
}

// paced reports whether the QP takes part in DCQCN now.
func (qp *QP) paced() bool {
	state := qp.attr.State
	return qp.cfg.Recovery != nil && qp.service != wire.UD && state >= ib.StateRTR && state != ib.StateError
}

// Busy reports whether a packet's arrival or a timer may have given Transmit something to do.
// It lets the owner pass over a QP that only listens.
func (qp *QP) Busy() bool { return qp.rsp.hasOutput() || qp.req.blocked || qp.pacer.owesCNP }

// InFlight returns how many PSNs may be queued in the network or at a receiver: the request packets
// that are outstanding, and the READ responses that have been asked for. It is 0 during an RNR wait
// and while the peer does not answer. An owner bounds the sum for one peer by calling Limit.
func (qp *QP) InFlight() int {
	r := &qp.req
	if r.unanswered() {
		return 0
	}
	return int(r.next - r.unacked)
}

// RoundTrip returns the least and the smoothed round-trip time to the peer, or zeros while none has
// been timed. The least is that of the path, and the smoothed one includes its queues.
func (qp *QP) RoundTrip() (least, smoothed time.Duration) {
	if c := &qp.req.congestion; c.least != 0 {
		return c.least, c.smoothed
	}
	return 0, 0
}

// HeldBack reports whether Transmit has left a packet unsent since the last call of Limit or Throttle.
func (qp *QP) HeldBack() bool { return qp.req.heldBack > 0 }

// HeldBackPSNs returns what that packet will add to InFlight, which for a READ is all its responses.
func (qp *QP) HeldBackPSNs() int { return int(qp.req.heldBack) }

// Posted tells the QP that work was added to its queues. A QP that has failed flushes it.
func (qp *QP) Posted() {
	if qp.attr.State >= ib.StateSQE {
		qp.req.flush()
	}
	if qp.attr.State == ib.StateError {
		qp.rsp.flush()
	}
}

// Deadline returns when Expire is due, or [Never].
func (qp *QP) Deadline() Time {
	return min(qp.req.deadline, qp.req.probeAt, qp.req.congestion.spacer.deadline(), qp.rsp.replies.pacer.deadline(), qp.pacer.deadline())
}

// Expire runs the timers that are due.
func (qp *QP) Expire(now Time) {
	if now >= qp.pacer.deadline() {
		qp.pacer.paused, qp.req.blocked = false, true
	}
	qp.rsp.replies.pacer.expire(now)
	qp.req.expire(now)
}

// ACKDeadline returns until when an ACK is delayed in the hope that it will cover more, or
// [Never] if none is. That is at most [MaxACKDelay] after the packet that asked for it.
func (qp *QP) ACKDeadline() Time { return qp.rsp.ack.due }

// ReleaseACK lets Transmit send the ACK that is being delayed. It may be called early.
func (qp *QP) ReleaseACK() { qp.rsp.ack.release() }

// Quiesce prepares for a reset: it stops the QP without a completion or an event. All that is left
// for Transmit is the ACK of what has been delivered, if one is owed.
func (qp *QP) Quiesce() {
	qp.attr.State = ib.StateError
	qp.req.reset(qp)
	qp.pacer = pacer{}
	qp.rsp.stop()
}

// Fail moves a QP that is not in RESET to the error state for a reason outside the transport,
// and raises QP_FATAL.
func (qp *QP) Fail(cause ib.Cause) {
	if qp.attr.State != ib.StateReset && qp.attr.State != ib.StateError {
		qp.cfg.Observer.Event(ib.EventQPFatal, cause)
		qp.enterError(cause)
		qp.flushAll()
	}
}

// enterError stops the QP. The caller completes the request at fault, if any, and then calls
// flushAll: whoever sees a failed completion must find the QP in the error state already.
func (qp *QP) enterError(cause ib.Cause) {
	qp.cause, qp.pacer = cause, pacer{}
	qp.setState(ib.StateError)
	qp.rsp.stop()
}

func (qp *QP) flushAll() {
	qp.Posted()
	if qp.cfg.Shared {
		qp.cfg.Observer.Event(ib.EventLastWQE, ib.CauseNone)
	}
}

func (qp *QP) setState(s ib.QPState) {
	qp.attr.State = s
	qp.cfg.Observer.StateChanged(s)
}

func (qp *QP) setMTU(m ib.MTU) {
	qp.attr.MTU, qp.mtuShift = m, uint8(bits.TrailingZeros32(uint32(m)))
	qp.req.congestion.packetsPerCut = bytesPerCut >> qp.mtuShift
}

// packets returns how many packets carry a message of the given length.
func (qp *QP) packets(length uint32) seq {
	return max(1, (seq(length)+seq(qp.attr.MTU)-1)>>qp.mtuShift)
}

// A Snapshot is a QP as seen from outside.
type Snapshot struct {
	// Attr has, as its PSNs, the next to be used for a new request and the next expected.
	Attr
	Draining bool     // In SQD, and not yet drained.
	MSN      ib.MSN   // Messages taken by the responder.
	Resent   uint64   // Request packets sent again.
	Cause    ib.Cause // Why the QP last failed.
}

// Snapshot returns the QP's attributes and progress.
func (qp *QP) Snapshot() Snapshot {
	s := Snapshot{Attr: qp.attr, Draining: qp.req.draining, MSN: qp.rsp.msn, Resent: qp.req.resent, Cause: qp.cause}
	s.SendPSN, s.RecvPSN = qp.req.assigned.psn(), qp.rsp.expected.psn()
	return s
}
