package transport

import (
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// handleUC takes a request on an unreliable connection. Whatever is wrong with a message costs
// only that message; only a bad receive fails the QP.
func (r *responder) handleUC(p *wire.Packet) {
	switch {
	case p.Opcode.Is(wire.First):
		if r.open != 0 {
			r.dropMessage()
		}
		r.expected = seq(p.PSN)
	case p.PSN != r.expected.psn():
		r.dropMessage()
		return
	}
	r.noteEstablished()
	switch f := r.execute(p); f {
	case fault{}:
		r.expected++
	case faultReceiveKey:
		r.fail(f)
	default:
		r.dropMessage()
	}
}

// dropMessage abandons the message in progress. Its receive is kept for the next one.
func (r *responder) dropMessage() {
	r.qp.count(droppedUnreliable)
	r.open = 0
}

// handleUD takes a datagram.
func (r *responder) handleUD(e *wire.Envelope, p *wire.Packet) {
	qp := r.qp
	switch {
	case !p.Opcode.Is(wire.Send):
		qp.count(wrongService)
		return
	case p.QKey != qp.attr.QKey:
		qp.count(wrongQKey)
		return
	case !r.takeReceive(ib.CompletedRecv),
		!r.receive.Malformed && totalLength(r.receive.SGEs) < uint64(ib.GRHSize+len(p.Payload)):
		r.dropMessage()
		return
	}
	qp.scratch, r.offset = e.HeaderArea(), 0
	f := r.deliver(qp.scratch[:], len(p.Payload) > 0)
	if !f.occurred() {
		f = r.deliver(p.Payload, false)
	}
	if f.occurred() {
		r.fail(f)
		return
	}
	r.endMessage()
	r.describeMessage(p)
	r.completion.SrcQP = p.SrcQP
	if r.completion.Flags |= ib.WithGRH; e.IsIPv6() {
		r.completion.Flags |= ib.WithIPv6
	}
	r.completeReceive()
}
