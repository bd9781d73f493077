package transport

import (
	"math"

	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// ackInterval is how often a long message asks for an ACK, in packets.
const ackInterval = 32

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
	echo       echoState
	deadline   Time

	unasked  seq // Packets sent since the last that asked for an ACK.
	limit    int // The packets in flight at which the owner wants no new ones.
	heldBack seq // The PSNs of the request packet that the limit has stopped, or 0.
	recovery
	congestion congestion

	resent     uint64
	completion Completion // Here, so that passing it to the queue does not allocate.
}

// reset forgets all requests.
func (r *requester) reset(qp *QP) {
	r.early.clear(qp.cfg.Recovery)
	*r = requester{qp: qp, deadline: Never, limit: math.MaxInt, congestion: newCongestion(qp.reliable && qp.cfg.Recovery != nil)}
	r.forgetEarly()
}

func (r *requester) stopped() bool { return r.qp.attr.State == ib.StateError }

func (r *requester) startAt(s seq) { r.unacked, r.next, r.sent, r.assigned = s, s, s, s }

// transmit adds request packets to a run, and reports whether another call may add more.
func (r *requester) transmit(now Time, out *output) (more bool) {
	if r.congestion.spacer.mustWait(now) {
		r.noteSpaced()
		return false
	}
	if r.echo == echoDue || r.echo == twoEchoesDue {
		r.transmitEcho(out)
		return true
	}
	if r.repairLeft > 0 && r.transmitRepair(now, out) {
		return true
	}
	// Requests that send nothing could keep coming for ever. The bound lets a full queue of them
	// through, for sending nothing tells the owner that nothing is left until more is posted.
	for range MaxQueueDepth {
		switch w := r.due(); {
		case w == nil:
			return false
		case w.op.class == classAcked:
			return !r.throttled(1) && r.transmitData(now, out, w)
		case w.op.class == classAnswered:
			return r.transmitPart(now, out, w)
		}
		r.current++
		r.retireFinished()
	}
	return false
}

// throttled reports whether the owner's limit stops the next packet, which takes so many PSNs. The owner
// pauses a QP only where an ACK is sure to come for all that it has sent.
func (r *requester) throttled(psns seq) bool {
	r.heldBack = 0
	if r.unasked == 0 && r.qp.InFlight() >= r.limit {
		r.heldBack = psns
	}
	return r.heldBack > 0
}

// transmitPart asks for the next part of a READ, or sends an atomic. It reports whether it did.
func (r *requester) transmitPart(now Time, out *output, w *request) bool {
	at, end := r.next, r.nextPartEnd(w)
	switch {
	case end == at:
		r.blocked = true
		return false
	case r.throttled(end - at):
		return false
	case !r.emitAnswered(out, w, at, end):
		r.abandonUnreadable(w)
		return false
	}
	r.next, r.unasked = end, 0
	if end == w.end {
		r.current++
	}
	r.notePart(at, end)
	r.congestion.spacer.sent(now, end-at)
	if at < r.sent {
		r.countResent(1)
	} else {
		r.congestion.startSample(now, at, true)
	}
	r.noteSent(now, true)
	return true
}

// allowance returns how many packets of SENDs and WRITEs may leave at once, given that one may.
func (r *requester) allowance(now Time, room int) int {
	c := &r.congestion
	slots := max(c.window, baseWindow) - seq(r.current-r.ring.head)
	return max(1, min(room, int(min(c.window-r.inNetwork(), slots)), r.limit-r.qp.InFlight(), c.spacer.allows(now)))
}

// transmitData sends a run of packets of w and of the SENDs and WRITEs behind it. It reports whether
// there may be more to send.
func (r *requester) transmitData(now Time, out *output, w *request) (more bool) {
	from, asked := r.next, false
	var unreadable *request
	more, out.loan = true, loan{}
	for left := r.allowance(now, out.room()); ; {
		packets := r.emitData(out, w, r.next, min(left, int(w.end-r.next)))
		if packets == nil {
			unreadable, more = w, false
			break
		}
		asked = r.qp.reliable && r.askForACKs(now, packets, w) || asked
		left, r.next = left-len(packets), r.next+seq(len(packets))
		if r.next != w.end {
			break
		}
		r.current++
		if left > 0 && w.end-w.first == 1 && r.current == r.ring.tail && r.qp.attr.State == ib.StateRTS {
			n := r.emitAlike(out, left)
			if n > 0 && r.qp.reliable { // The packet before them may have been a resend, which is not timed.
				r.congestion.startSample(now, r.next-seq(n), true)
			}
			left, more = left-n, n == left || r.current != r.ring.tail
		}
		if left == 0 || !more {
			break
		}
		if r.current == r.started && !r.start() {
			more = r.blocked // What it waits for may be the retiring of this run.
			break
		}
		w = r.ring.at(r.current)
		if w.op.class != classAcked || w.failed() {
			break
		}
	}
	switch {
	case r.next == from:
	case r.qp.reliable:
		r.congestion.spacer.sent(now, r.next-from)
		r.countResent(max(0, min(r.next, r.sent)-from))
		r.noteSent(now, asked)
	default:
		r.unacked, r.sent = r.next, r.next
	}
	if unreadable != nil {
		r.abandonUnreadable(unreadable)
	} else if !r.qp.reliable {
		r.retireFinished()
	}
	return more
}

// askForACKs sets the AckReq bits in the next packets of w, and reports whether it has set any.
func (r *requester) askForACKs(now Time, packets []wire.Packet, w *request) (asked bool) {
	c := &r.congestion
	for i := range packets {
		at := r.next + seq(i)
		r.unasked++
		if at+1 == w.end || r.unasked >= c.askEvery() || c.wantsFirstSample() {
			packets[i].AckReq, r.unasked, asked = true, 0, true
			if at >= r.sent {
				c.startSample(now, at, true)
			}
		}
	}
	return asked
}

// noteSent starts the timers after packets have left, of which some may have asked for an answer.
func (r *requester) noteSent(now Time, asked bool) {
	r.sent = max(r.sent, r.next)
	if r.deadline == Never {
		r.startTimer(now)
	}
	if r.probeAt == Never && asked {
		r.armProbe(now)
	}
}

// noteSpaced follows a pause for the spacer, whose pace comes from the window. So the window counts
// as the limit, provided that a good part of it is in use.
func (r *requester) noteSpaced() {
	if c := &r.congestion; r.next-r.unacked > c.window-c.window/4 {
		c.limitedUntil = r.next
	}
}

// inNetwork returns how many PSNs count against the window. Those before a response that has come
// early have arrived or are lost, so they count only while a queue on the path looks full.
func (r *requester) inNetwork() seq {
	if r.seen <= r.unacked || r.congestion.fullRounds > 0 {
		return r.next - r.unacked
	}
	return r.next - min(r.seen, r.next)
}

// ringFull bounds the requests in progress, some of which may take no PSN.
func (r *requester) ringFull() bool {
	return seq(r.current-r.ring.head) >= max(r.congestion.window, baseWindow)
}

// due returns the request to send a packet of, starting a new one if need be, or nil.
func (r *requester) due() *request {
	outstanding := r.inNetwork()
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
	case w.Flags&ib.SendInline == 0 && !w.op.fetches && !w.fetchedAtOnce(qp) && !allowsAll(qp.cfg.Memory, w.SGEs, 0):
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

func (r *requester) countResent(packets seq) {
	r.resent += uint64(packets)
	r.qp.cfg.Counters.n[resentPackets] += uint64(packets)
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
	cfg, head := &r.qp.cfg, r.ring.head
	for ; head != r.started; head++ {
		w := r.ring.at(head)
		if w.failed() || w.end > r.unacked {
			break
		}
		if r.current == head {
			r.current++
		}
		if w.op.class != classLocal {
			cfg.Counters.n[sentMessages]++
		}
		if w.Flags&ib.SendSignaled != 0 || cfg.SignalAll {
			r.retireThrough(head, ib.StatusSuccess, ib.CauseNone)
		}
	}
	if n := head - r.ring.head; n > 0 {
		r.ring.head = head
		cfg.Send.Retire(int(n), nil)
	}
	if head == r.started {
		r.noteDrained()
	} else if w := r.ring.at(head); w.failed() {
		r.failOldest(w.status, w.cause)
	}
}

// retireThrough ends the oldest requests, up to one that makes a completion. The completion's opcode
// comes from the table of operations.
func (r *requester) retireThrough(last uint32, status ib.Status, cause ib.Cause) {
	cfg, w, n := &r.qp.cfg, r.ring.at(last), last+1-r.ring.head
	r.ring.head = last + 1
	r.completion = Completion{ID: w.ID, Status: status, Cause: cause, Op: w.op.completion, QPN: cfg.QPN}
	if status == ib.StatusSuccess {
		r.completion.Length = w.length
	}
	cfg.Send.Retire(int(n), &r.completion)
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
		r.retireThrough(r.ring.head, status, cause)
		qp.flushAll()
		return
	}
	qp.cause = cause
	qp.setState(ib.StateSQE)
	r.retireThrough(r.ring.head, status, cause)
	r.flush()
}

// flush ends every request, taken or still queued. The bound is for a queue that is being refilled.
func (r *requester) flush() {
	for i := 0; i < MaxQueueDepth && (r.ring.head != r.ring.tail || r.take()); i++ {
		r.qp.count(flushedSends)
		r.retireThrough(r.ring.head, ib.StatusFlushed, r.qp.cause)
	}
	r.started, r.current = r.ring.tail, r.ring.tail
	r.startAt(r.sent)
	r.parts.head, r.deadline = r.parts.tail, Never
	r.congestion.spacer = spacer{}
	r.forgetEarly()
	r.blocked, r.draining, r.rnrWait, r.echo = false, false, false, noEcho
}
