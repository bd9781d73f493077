package transport

import (
	"math"

	"github.com/rxed/rxed/transport/wire"
)

// A run is consecutive packets of one QP, of one message or of many small ones. The QP pays for its
// checks of state, its keys and its timers once a run. One packet is a run of one.

// maxPayload is the largest path MTU.
const maxPayload = 4096

// HandleRun takes packets whose ICRC and addresses have been checked, and that have an envelope like e.
// It does what [QP.Handle] would do with each in turn.
func (qp *QP) HandleRun(now Time, e *wire.Envelope, run []wire.Packet) {
	for len(run) > 0 {
		n := qp.dispatch(now, e, run)
		if e.Congested() && run[0].Opcode != wire.CNP && qp.paced() {
			qp.cfg.Counters.n[markedPackets] += uint64(n)
			qp.pacer.marked(now)
		}
		run = run[n:]
	}
}

// Handle takes a packet whose ICRC and addresses have been checked. Replies wait for Transmit.
func (qp *QP) Handle(now Time, e *wire.Envelope, p *wire.Packet) {
	run := qp.ownRun()[:1]
	run[0] = *p
	qp.HandleRun(now, e, run)
}

// ownRun returns room for a short run that the QP makes up itself. On the stack it would be allocated
// for every call of Memory.
func (qp *QP) ownRun() *[2]wire.Packet {
	if qp.spareRun == nil {
		qp.spareRun = new([2]wire.Packet)
	}
	return qp.spareRun
}

// follows reports whether p is n PSNs after first, and passes the checks of dispatch as first did.
func follows(p, first *wire.Packet, n int) bool {
	return p.PSN == first.PSN.Add(n) && p.PKey == first.PKey && p.Opcode.Service() == first.Opcode.Service()
}

// TransmitRun fills run with the next packets, and returns their number. That is less than len(run)
// only if there is nothing more to send, except that a UD QP gives one datagram at most, which belongs
// to the request last taken.
//
// A payload is either lent by a [RunMemory] or put in staging, which has [MaxPacket] bytes for each
// packet of run. The caller encodes the packets before it next calls the QP or shows a completion.
func (qp *QP) TransmitRun(now Time, run []wire.Packet, staging []byte) int {
	if qp.service == wire.UD {
		run = run[:min(1, len(run))]
	}
	out := output{run: run, staging: staging}
	for more := true; more && out.n < len(run); {
		out.end = len(run)
		more = qp.transmitPaced(now, &out)
	}
	return out.n
}

// Transmit writes the next packet to b, which has room for at least MaxPacket bytes, and returns its
// size, or 0 if there is nothing to send. A datagram belongs to the request last taken.
func (qp *QP) Transmit(now Time, b []byte) int {
	run := qp.ownRun()[:1]
	if qp.TransmitRun(now, run, b[MaxPacket-maxPayload:]) == 0 {
		return 0
	}
	// The payload may be in b already, so it moves before Encode writes there. That clears the word
	// which has the pad.
	p := &run[0]
	start, n := p.Opcode.HeaderSize(), len(p.Payload)
	var odd [3]byte
	copy(odd[:], p.Payload[n&^3:])
	copy(b[start:], p.Payload)
	payload, size := p.Encode(b, n)
	copy(payload[n&^3:], odd[:])
	return size
}

// An output is the run that is being filled.
type output struct {
	run     []wire.Packet
	n       int // How many packets it has.
	end     int // How many it may have when the present step is done.
	staging []byte
	staged  int
	loan    loan // The latest that gather has had.
}

func (o *output) room() int { return o.end - o.n }

// limit leaves room for at most n more packets in this step.
func (o *output) limit(n int) { o.end = o.n + min(n, o.room()) }

// add returns the next n packets, whose fields hold anything.
func (o *output) add(n int) []wire.Packet {
	o.n += n
	return o.run[o.n-n : o.n]
}

func (o *output) stage(n uint32) []byte {
	o.staged += int(n)
	return o.staging[o.staged-int(n) : o.staged]
}

// transmitPaced is one step of TransmitRun, under DCQCN. It reports whether another may add packets.
func (qp *QP) transmitPaced(now Time, out *output) (more bool) {
	switch p, first := &qp.pacer, out.n; {
	case p.owesCNP:
		qp.transmitCNP(out)
		return true
	case !p.active || !p.mustWait(now) && !p.active:
		return qp.transmit(now, out)
	case !p.paused:
		out.limit(p.allows(now, int(qp.attr.MTU)+MaxPacket-maxPayload))
		qp.transmit(now, out)
		for i := first; i < out.n && p.active; i++ {
			p.sent(now, out.run[i].Opcode.HeaderSize()+(len(out.run[i].Payload)+3)&^3)
		}
		return out.n > first
	case qp.rsp.ack.ready && !qp.rsp.replies.pending():
		qp.rsp.transmitACK(out)
	}
	return false
}

// transmit lets requests and responses take turns. After a pause a request goes first, so that the reply
// to a message does not wait behind the message's ACK.
func (qp *QP) transmit(now Time, out *output) (more bool) {
	first := out.n
	if qp.rsp.hasOutput() {
		if qp.responderNext {
			qp.responderNext = false
			qp.rsp.transmit(now, out)
		}
		if out.n > first {
			return true
		}
		if !qp.rsp.replies.pending() {
			out.limit(1) // An ACK waits for one request packet, and not for a run.
		}
	}
	more = qp.req.transmit(now, out)
	qp.responderNext = out.n > first && (more || qp.rsp.hasOutput())
	if out.n == first && qp.rsp.hasOutput() {
		qp.rsp.transmit(now, out)
		return out.n > first
	}
	return more || qp.responderNext
}

// Limit has request packets wait while [QP.InFlight] is at least n. Responses, repairs and probes never do.
func (qp *QP) Limit(n int) { qp.req.limit, qp.req.heldBack = n, 0 }

// Throttle says whether request packets are to wait. It is [QP.Limit] with none, or with any number.
func (qp *QP) Throttle(on bool) {
	if on {
		qp.Limit(0)
	} else {
		qp.Limit(math.MaxInt)
	}
}
