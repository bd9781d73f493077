package transport

import (
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A path that drops large packets without a word looks like a peer that is gone. To tell the two apart
// before it gives up, a requester sends an echo: an empty WRITE with a PSN that has been acknowledged
// already, which a responder acknowledges again and does not execute.

const (
	// echoRetries is with how many retries left the echoes begin.
	echoRetries = 3
	// smallPayload fits any path that IPv4 and IPv6 hosts use.
	smallPayload = 512
)

// An echoState lasts until the requester next makes progress.
type echoState uint8

const (
	noEcho echoState = iota
	echoSent
	echoDue
	twoEchoesDue // The first duplicate before a READ gets no ACK: see withholdsACK.
	echoAnswered
)

// suspectPathMTU follows an ACK timeout.
func (r *requester) suspectPathMTU() {
	w := r.ring.at(r.ring.head)
	payload := min(w.length-uint32(r.unacked-w.first)<<r.qp.mtuShift, uint32(r.qp.attr.MTU))
	if r.retries <= echoRetries && payload > smallPayload && r.echo != echoAnswered {
		r.echo = twoEchoesDue
	}
}

func (r *requester) transmitEcho(out *output) {
	qp := r.qp
	r.echo--
	qp.count(sentProbes)
	out.add(1)[0] = wire.Packet{
		Opcode: wire.WriteOnly.On(qp.service), AckReq: true, PKey: wire.DefaultPKey, DestQP: qp.attr.DestQP,
		PSN: (r.unacked - 1).psn(), SRQ: r.ring.at(r.ring.head).SRQ & ib.Mask24,
	}
}

// hearEcho takes a response for the PSN s that is of no other use.
func (r *requester) hearEcho(s seq, p *wire.Packet) {
	if r.echo != noEcho && s == r.unacked-1 && p.Opcode.On(wire.RC) == wire.Acknowledge && p.Syndrome.IsACK() {
		r.echo = echoAnswered
	}
}

// whyUnanswered returns the cause of running out of retries.
func (r *requester) whyUnanswered() ib.Cause {
	if r.echo == echoAnswered {
		return ib.CausePathMTU
	}
	return ib.CauseNoAnswer
}
