package transport

import (
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A class is how a kind of request ends.
type class uint8

const (
	classUnknown  class = iota
	classAcked          // A SEND or WRITE: any later response acknowledges it.
	classAnswered       // A READ or atomic: only its own response completes it.
	classLocal          // It sends no packet.
)

// An operation describes one ib.Op.
type operation struct {
	class      class
	completion ib.CompletionOp
	atomic     bool // Its local buffer is one 64-bit word.
	fetches    bool // Its local buffer is written, not read.
	solicits   bool // Its last packet may ask for a solicited event.

	first, middle, last, only wire.Opcode
}

func send(last, only wire.Opcode) operation {
	return operation{
		class: classAcked, completion: ib.CompletedSend, solicits: true,
		first: wire.SendFirst, middle: wire.SendMiddle, last: last, only: only,
	}
}

func write(last, only wire.Opcode) operation {
	return operation{
		class: classAcked, completion: ib.CompletedWrite, solicits: only.Is(wire.Imm),
		first: wire.WriteFirst, middle: wire.WriteMiddle, last: last, only: only,
	}
}

var operations = [256]operation{
	ib.OpSend:            send(wire.SendLast, wire.SendOnly),
	ib.OpSendImm:         send(wire.SendLastImm, wire.SendOnlyImm),
	ib.OpSendInvalidate:  send(wire.SendLastInvalidate, wire.SendOnlyInvalidate),
	ib.OpWrite:           write(wire.WriteLast, wire.WriteOnly),
	ib.OpWriteImm:        write(wire.WriteLastImm, wire.WriteOnlyImm),
	ib.OpRead:            {class: classAnswered, completion: ib.CompletedRead, fetches: true, only: wire.ReadRequest},
	ib.OpCompareSwap:     {class: classAnswered, completion: ib.CompletedCompareSwap, atomic: true, fetches: true, only: wire.CompareSwap},
	ib.OpFetchAdd:        {class: classAnswered, completion: ib.CompletedFetchAdd, atomic: true, fetches: true, only: wire.FetchAdd},
	ib.OpAtomicWrite:     {class: classAnswered, completion: ib.CompletedAtomicWrite, atomic: true, only: wire.AtomicWrite},
	ib.OpBindWindow:      {class: classLocal, completion: ib.CompletedBindWindow},
	ib.OpLocalInvalidate: {class: classLocal, completion: ib.CompletedLocalInvalidate},
}

// existsOn reports whether a service has the operation.
func (o *operation) existsOn(s wire.Service) bool {
	switch o.class {
	case classUnknown:
		return false
	case classLocal:
		return s != wire.UD
	default:
		return o.only.On(s).Is(wire.First)
	}
}

// A request is a send request that the requester has taken and not yet retired.
type request struct {
	SendRequest
	op         *operation
	length     uint32
	first, end seq // Its PSNs, once it has started.

	// A request that cannot be carried out blocks those behind it, and fails once it is the oldest.
	status ib.Status
	cause  ib.Cause
}

func (w *request) failed() bool { return w.status != ib.StatusSuccess }

// fetchedAtOnce reports whether the first packet takes all of the data, and so checks all of it.
func (w *request) fetchedAtOnce(qp *QP) bool {
	return len(w.SGEs) == 1 && w.length <= uint32(qp.attr.MTU)
}

// vet makes the checks that need no answer from the peer.
func (w *request) vet(qp *QP) (ib.Status, ib.Cause) {
	inline := w.Flags&ib.SendInline != 0
	length := uint64(len(w.Inline))
	if !inline {
		length = totalLength(w.SGEs)
	}
	w.op, w.length = &operations[w.Op], uint32(length)
	switch {
	case w.Malformed, inline && w.op.fetches:
		return ib.StatusLocalQPOperation, ib.CauseMalformedRequest
	case !w.op.existsOn(qp.service):
		return ib.StatusLocalQPOperation, ib.CauseUnsupportedOp
	case w.op.class == classLocal:
		w.length = 0
	case length > ib.MaxMessage, qp.service == wire.UD && length > uint64(qp.cfg.PortMTU()):
		return ib.StatusLocalLength, ib.CauseMessageTooLong
	case w.op.atomic && length != 8:
		return ib.StatusLocalLength, ib.CauseAtomicSize
	}
	return ib.StatusSuccess, ib.CauseNone
}
