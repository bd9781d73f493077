package transport

import (
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

const (
	// ackInterval is how often a long message asks for an ACK, in packets.
	ackInterval = 32
	// controlledQKey in a request's Q_Key stands for the QP's own.
	controlledQKey = 1 << 31
)

// A requester turns send requests into packets. What comes back is in completer.go.
//
// Of its requests, those in [ring.head, started) have their PSNs. At most one more has been
// taken from the queue and waits to start.
type requester struct {
	qp      *QP
	ring    fifo[request]
	started uint32
	current uint32 // The request that next belongs to.

	unacked  seq // The oldest PSN not acknowledged.
	next     seq // The PSN to send next. It falls back for a resend.
	sent     seq // The first PSN never sent.
	assigned seq // The first PSN not given to a request.

	parts fifo[part] // The READ and atomic requests that have been sent and not fully answered.

	retries    uint8
	rnrRetries uint8
	blocked    bool // There may be work that a response or the timer lets proceed.
	draining   bool
	rnrWait    bool // The deadline ends the wait after an RNR NAK, not that for an ACK.
	rewound    bool // A lost response has been asked for again, and has not come yet.
	timedOut   bool // The ACK timer has expired, and the peer has not answered since.
	deadline   Time

	unasked   seq  // Packets sent since the last that asked for an ACK.
	throttled bool // The owner wants no new packets.
	heldBack  bool // The throttle has stopped a packet.
	recovery
	congestion congestion

	resent     uint64
	completion Completion // Here, so that passing it to the queue does not allocate.
}

// reset forgets all requests.
func (r *requester) reset(qp *QP) {
	r.early.clear(qp.cfg.Recovery)
	*r = requester{qp: qp, deadline: Never, congestion: newCongestion(qp.reliable && qp.cfg.Recovery != nil)}
	r.forgetEarly()
}

func (r *requester) stopped() bool { return r.qp.attr.State == ib.StateError }

func (r *requester) startAt(s seq) { r.unacked, r.next, r.sent, r.assigned = s, s, s, s }

func (r *requester) transmit(now Time, b []byte) int {
	if r.congestion.spacer.mustWait(now) {
		r.noteSpaced()
		return 0
	}
	if r.repairLeft > 0 {
		if n := r.transmitRepair(now, b); n > 0 {
			return n
		}
	}
	if r.steady() {
		if n, done := r.transmitShort(now, b); done {
			return n
		}
	}
	// Requests that send nothing could keep coming for ever. The bound lets a full queue of them
	// through, for returning 0 tells the owner that nothing is left until more is posted.
	for range MaxQueueDepth {
		w := r.due()
		if w == nil {
			return 0
		}
		if w.op.class == classLocal {
			r.current++
			r.retireFinished()
			continue
		}
		end := r.next + 1
		if w.op.class == classAnswered {
			end = r.nextPartEnd(w)
		}
		if end == r.next {
			r.blocked = true
			return 0
		}
		// The owner pauses a QP only where an ACK is sure to come for all that it has sent.
		r.heldBack = r.throttled && r.unasked == 0
		if r.heldBack {
			return 0
		}
		ask := end == w.end || w.op.class == classAnswered || r.congestion.wantsFirstSample() || r.unasked+1 >= r.congestion.askEvery()
		n := r.encode(w, r.next, end, ask, b)
		if n == 0 {
			r.abandonUnreadable(w)
			return 0
		}
		r.advance(now, w, end, ask)
		return n
	}
	return 0
}

// noteSpaced follows a pause for the spacer, whose pace comes from the window. So the window counts
// as the limit, provided that a good part of it is in use.
func (r *requester) noteSpaced() {
	if c := &r.congestion; r.next-r.unacked > c.window-c.window/4 {
		c.limitedUntil = r.next
	}
}

// ringFull bounds the requests in progress, some of which may take no PSN.
func (r *requester) ringFull() bool {
	return seq(r.current-r.ring.head) >= max(r.congestion.window, baseWindow)
}

// due returns the request to send a packet of, starting a new one if need be, or nil.
func (r *requester) due() *request {
	outstanding := r.next - r.unacked
	windowFull := outstanding >= r.congestion.window && r.unasked < outstanding
	if windowFull {
		r.congestion.limitedUntil = r.next
	}
	r.blocked = windowFull || r.rnrWait || r.ringFull() || r.discards && r.episode == repairing && r.unacked < r.repairedTo
	if r.blocked {
		return nil
	}
	if r.current == r.started && !r.start() {
		return nil
	}
	if w := r.ring.at(r.current); !w.failed() {
		return w
	}
	r.retireFinished()
	return nil
}

// take moves a request from the send queue to the ring.
func (r *requester) take() bool {
	if r.qp.cfg.Send == nil {
		return false
	}
	w := r.ring.spare()
	if !r.qp.cfg.Send.Next(&w.SendRequest) {
		return false
	}
	w.status, w.cause = w.vet(r.qp)
	r.ring.tail++
	return true
}

// start gives the next request its PSNs, if there is one and it need not wait.
func (r *requester) start() bool {
	qp := r.qp
	if qp.attr.State != ib.StateRTS || r.started == r.ring.tail && !r.take() {
		return false
	}
	w := r.ring.at(r.started)
	r.blocked = !w.failed() && r.mustWait(w)
	if r.blocked {
		return false
	}
	w.first = r.assigned
	switch {
	case w.failed():
	case w.op.class == classLocal:
		w.status, w.cause = r.runLocal(w)
	case w.op.class == classAnswered && qp.attr.MaxReads == 0: // Not in vet, as SQD may change it.
		w.status, w.cause = ib.StatusLocalQPOperation, ib.CauseNoReadDepth
	case w.Flags&ib.SendInline == 0 && !w.op.fetches && !allowsAll(qp.cfg.Memory, w.SGEs, 0):
		w.status, w.cause = ib.StatusLocalProtection, ib.CauseLocalKey
	case qp.service == wire.UD:
		r.assigned++
	default:
		r.assigned += qp.packets(w.length)
	}
	w.end = r.assigned
	r.started++
	return true
}

func (r *requester) mustWait(w *request) bool {
	if w.Flags&ib.SendFence != 0 {
		if r.parts.len() > 0 || w.Op == ib.OpLocalInvalidate && r.ring.head != r.started {
			return true
		}
	}
	if w.op.class != classAnswered || r.qp.attr.MaxReads == 0 {
		return false
	}
	// A responder can tell a duplicate from a new request only within half of all PSNs.
	ambiguous := !r.selective() && r.assigned+r.qp.packets(w.length)-r.unacked > 1<<23
	return r.parts.len() >= int(r.qp.attr.MaxReads) || ambiguous
}

func (r *requester) runLocal(w *request) (ib.Status, ib.Cause) {
	m := r.qp.cfg.Memory
	switch {
	case w.Op == ib.OpBindWindow && !m.Bind(&w.SendRequest):
		return ib.StatusWindowBind, ib.CauseBind
	case w.Op == ib.OpLocalInvalidate && !m.Invalidate(w.RKey):
		return ib.StatusWindowBind, ib.CauseInvalidate
	}
	return ib.StatusSuccess, ib.CauseNone
}

// encode writes the packet of w that has the PSNs [at, end), which is more than one only for a
// READ. It returns 0 if the data is out of reach.
func (r *requester) encode(w *request, at, end seq, ask bool, b []byte) int {
	qp := r.qp
	offset := uint32(at-w.first) << qp.mtuShift
	var p wire.Packet // A literal would be built aside and then copied.
	p.Opcode, p.PKey, p.DestQP, p.PSN, p.SRQ = w.op.only, wire.DefaultPKey, qp.attr.DestQP, at.psn(), w.SRQ&ib.Mask24
	p.Addr, p.RKey, p.Length = w.RemoteAddr+uint64(offset), w.RKey, w.length-offset
	p.Operand, p.Compare, p.Imm = w.Operand, w.Compare, w.Imm
	n, last := w.length-offset, true
	switch {
	case w.op.fetches:
		n = 0
		if end < w.end {
			p.Length = uint32(end-at) << qp.mtuShift
		}
	case w.end-w.first == 1:
	case end == w.end:
		p.Opcode = w.op.last
	case at == w.first:
		p.Opcode, n, last = w.op.first, uint32(qp.attr.MTU), false
	default:
		p.Opcode, n, last = w.op.middle, uint32(qp.attr.MTU), false
	}
	p.Opcode = p.Opcode.On(qp.service)
	p.Solicited = last && w.op.solicits && w.Flags&ib.SendSolicited != 0
	p.AckReq = qp.reliable && (last || ask)
	if qp.service == wire.UD {
		p.DestQP, p.SrcQP, p.QKey = w.DestQP&ib.Mask24, qp.cfg.QPN, w.QKey
		if w.QKey&controlledQKey != 0 {
			p.QKey = qp.attr.QKey
		}
	}
	payload, size := p.Encode(b, int(n))
	if w.Flags&ib.SendInline != 0 {
		copy(payload, w.Inline[offset:])
	} else if !gather(payload, qp.cfg.Memory, w.SGEs, offset) {
		return 0
	}
	return size
}

// advance accounts for the packet of w that has just been written.
func (r *requester) advance(now Time, w *request, end seq, asked bool) {
	at := r.next
	r.next = end
	if end == w.end {
		r.current++
	}
	if !r.qp.reliable {
		r.unacked, r.sent = end, end
		r.retireFinished()
		return
	}
	if w.op.class == classAnswered {
		r.notePart(at, end)
	}
	r.congestion.spacer.sent(now, end-at)
	r.unasked++
	if asked {
		r.unasked = 0
	}
	if at < r.sent {
		r.countResent()
	} else if asked {
		r.congestion.startSample(now, at, true)
	}
	r.sent = max(r.sent, end)
	if r.deadline == Never {
		r.startTimer(now)
	}
	if r.probeAt == Never && asked {
		r.armProbe(now)
	}
}

func (r *requester) countResent() {
	r.resent++
	r.qp.count(resentPackets)
}

// expectsAnswer reports whether a packet that asks for one is outstanding. A long message that is
// being paced, or waits for its turn, may have none.
func (r *requester) expectsAnswer() bool {
	return r.next-r.unacked > r.unasked || r.unacked < r.repairedTo
}

func (r *requester) startTimer(now Time) {
	r.deadline = Never
	if r.qp.attr.Timeout != 0 && r.expectsAnswer() {
		r.deadline = now.Add(r.congestion.stretch(ackTimeout(r.qp.attr.Timeout)))
	}
}

// abandonUnreadable gives up on a request whose memory has gone. Those before it may still succeed.
func (r *requester) abandonUnreadable(w *request) {
	w.status, w.cause = ib.StatusLocalProtection, ib.CauseLocalKey
	r.retireFinished()
}

// retireFinished retires the oldest requests for as long as they have succeeded, and fails the
// QP if the next one cannot.
func (r *requester) retireFinished() {
	for r.retireUnsignaled(); r.ring.head != r.started; r.retireUnsignaled() {
		w := r.ring.at(r.ring.head)
		if w.failed() {
			r.failOldest(w.status, w.cause)
			return
		}
		if w.end > r.unacked {
			return
		}
		if r.current == r.ring.head {
			r.current++
		}
		if w.op.class != classLocal {
			r.qp.count(sentMessages)
		}
		r.retire(ib.StatusSuccess, ib.CauseNone)
	}
	r.noteDrained()
}

// retire ends the oldest request. The completion's opcode comes from the table of operations.
func (r *requester) retire(status ib.Status, cause ib.Cause) {
	cfg := &r.qp.cfg
	w := r.ring.at(r.ring.head)
	r.ring.head++
	if status == ib.StatusSuccess && w.Flags&ib.SendSignaled == 0 && !cfg.SignalAll {
		cfg.Send.Retire(1, nil)
		return
	}
	r.completion = Completion{ID: w.ID, Status: status, Cause: cause, Op: w.op.completion, QPN: cfg.QPN}
	if status == ib.StatusSuccess {
		r.completion.Length = w.length
	}
	cfg.Send.Retire(1, &r.completion)
}

func (r *requester) noteDrained() {
	if r.draining && r.ring.head == r.started {
		r.draining = false
		if r.qp.attr.NotifyDrained {
			r.qp.cfg.Observer.Event(ib.EventSQDrained, ib.CauseNone)
		}
	}
}

// failOldest ends the oldest request with an error, and flushes those behind it. On an
// unreliable QP only the send queue stops.
func (r *requester) failOldest(status ib.Status, cause ib.Cause) {
	qp := r.qp
	qp.count(failedSends)
	if qp.reliable {
		qp.enterError(cause)
		r.retire(status, cause)
		qp.flushAll()
		return
	}
	qp.cause = cause
	qp.setState(ib.StateSQE)
	r.retire(status, cause)
	r.flush()
}

// flush ends every request, taken or still queued. The bound is for a queue that is being refilled.
func (r *requester) flush() {
	for i := 0; i < MaxQueueDepth && (r.ring.head != r.ring.tail || r.take()); i++ {
		r.qp.count(flushedSends)
		r.retire(ib.StatusFlushed, r.qp.cause)
	}
	r.started, r.current = r.ring.tail, r.ring.tail
	r.startAt(r.sent)
	r.parts.head, r.deadline = r.parts.tail, Never
	r.congestion.spacer = spacer{}
	r.forgetEarly()
	r.blocked, r.draining, r.rnrWait = false, false, false
}
