package transport

import (
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// handleUC takes a request on an unreliable connection, and perhaps some that follow it. It returns their
// number. Whatever is wrong with a message costs only that message; only a bad receive fails the QP.
func (r *responder) handleUC(run []wire.Packet) int {
	switch p := &run[0]; {
	case p.Opcode.Is(wire.First):
		if r.open != 0 {
			r.dropMessage()
		}
		r.expected = seq(p.PSN)
	case p.PSN != r.expected.psn():
		r.dropMessage()
		return 1
	}
	r.noteEstablished()
	n, f := r.execute(run)
	switch f {
	case fault{}:
		return n
	case faultReceiveKey:
		r.fail(f)
	default:
		r.dropMessage()
	}
	return n + 1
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
	// The header area and the payload are stored as the two packets of a message would be.
	datagram := *p
	p, qp.scratch, r.offset = &datagram, e.HeaderArea(), 0
	run := qp.ownRun()[:]
	run[0], run[1] = wire.Packet{Opcode: wire.SendFirst, Payload: qp.scratch[:]}, wire.Packet{Opcode: wire.SendLast, Payload: p.Payload}
	if len(p.Payload) == 0 {
		run, run[0].Opcode = run[:1], wire.SendOnly
	}
	if _, f := r.deliver(run); f.occurred() {
		r.fail(f)
		return
	}
	r.endMessages(1)
	r.describeMessage(p)
	r.completion.SrcQP = p.SrcQP
	r.completion.Flags |= ib.WithGRH
	if e.IsIPv6() {
		r.completion.Flags |= ib.WithIPv6
	}
	r.completeReceive()
}
