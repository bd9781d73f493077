package transport

import (
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// execute checks and carries out the request packet that is next in order. The checks come in the
// order that IBA gives: opcode sequence, operation enabled, resources, length, key and range.
func (r *responder) execute(p *wire.Packet) fault {
	o := p.Opcode
	if o.Is(wire.First) != (r.open == 0) || r.open != 0 && !o.Is(r.open) {
		return invalidRequest(ib.CauseOpcodeSequence)
	}
	if r.qp.service == wire.XRC {
		if cause := r.selectSRQ(p.SRQ); cause != ib.CauseNone {
			return xrcViolation(cause)
		}
	}
	switch {
	case o.Is(wire.Write):
		return r.executeWrite(p)
	case o.Is(wire.Send):
		return r.executeSend(p)
	default:
		return r.executeAnswered(p)
	}
}

func (r *responder) selectSRQ(n ib.SRQN) ib.Cause {
	if r.open != 0 && n != r.srq {
		return ib.CauseXRCSRQChanged
	}
	queue, memory, cause := r.qp.cfg.FindSRQ(n)
	if cause == ib.CauseNone && r.open != 0 && queue != r.queue {
		cause = ib.CauseXRCNoSRQ // The number now belongs to another SRQ.
	}
	if cause == ib.CauseNone {
		r.srq, r.queue, r.memory = n, queue, memory
	}
	return cause
}

// sizeFits checks a payload against the packet's place in its message.
func (r *responder) sizeFits(p *wire.Packet) bool {
	n, mtu := len(p.Payload), int(r.qp.attr.MTU)
	if !p.Opcode.Is(wire.Last) {
		return n == mtu
	}
	return n <= mtu && (n > 0 || p.Opcode.Is(wire.First))
}

func (r *responder) executeSend(p *wire.Packet) fault {
	if p.Opcode.Is(wire.First) {
		if !r.takeReceive(ib.CompletedRecv) {
			return faultNotReady
		}
		r.offset = 0
	}
	if !r.sizeFits(p) {
		return invalidRequest(ib.CausePacketLength)
	}
	if f := r.deliver(p.Payload, !p.Opcode.Is(wire.Last)); f.occurred() {
		return f
	}
	if p.Opcode.Is(wire.Invalidate) && !r.memory.Invalidate(p.RKey) {
		return faultInvalidate
	}
	r.endPacket(p, wire.Send)
	return fault{}
}

// deliver adds data to the receive in use.
func (r *responder) deliver(data []byte, more bool) fault {
	list, m := r.receive.SGEs, r.qp.cfg.RecvMemory
	if m == nil {
		m = r.memory
	}
	switch end := uint64(r.offset) + uint64(len(data)); {
	case r.receive.Malformed:
		return faultReceiveKey
	case end > min(totalLength(list), ib.MaxMessage):
		return faultReceiveTooSmall
	case r.offset == 0 && end > 0 && !allowsAll(m, list, ib.AccessLocalWrite),
		!scatter(data, m, list, r.offset, more):
		return faultReceiveKey
	}
	r.offset += uint32(len(data))
	return fault{}
}

func (r *responder) executeWrite(p *wire.Packet) fault {
	first, last := p.Opcode.Is(wire.First), p.Opcode.Is(wire.Last)
	if r.qp.attr.Access&ib.AccessRemoteWrite == 0 {
		return invalidRequest(ib.CauseOperationDisabled)
	}
	if p.Opcode.Is(wire.Imm) && !r.takeReceive(ib.CompletedRecvWriteImm) {
		return faultNotReady
	}
	t := &r.target
	if first {
		*t, r.offset = ib.SGE{Addr: p.Addr, Length: p.Length, Key: p.RKey}, 0
	}
	n, left := uint32(len(p.Payload)), t.Length-r.offset
	switch {
	case !r.sizeFits(p), t.Length > ib.MaxMessage, n > left, last != (n == left):
		return invalidRequest(ib.CausePacketLength)
	case n == 0: // IBA C9-88: an empty WRITE needs no key.
	case first && !last && !r.memory.Allows(t.Key, t.Addr, t.Length, ib.AccessRemoteWrite),
		!r.memory.Store(p.Payload, t.Key, t.Addr+uint64(r.offset), ib.AccessRemoteWrite, !last):
		return faultRemoteKey
	}
	r.offset += n
	r.endPacket(p, wire.Write)
	return fault{}
}

// endPacket follows each SEND or WRITE packet that was executed.
func (r *responder) endPacket(p *wire.Packet, kind wire.Traits) {
	if !p.Opcode.Is(wire.Last) {
		r.open = kind
		return
	}
	r.endMessage()
	if p.Opcode.Is(wire.Send | wire.Imm) {
		r.describeMessage(p)
		r.completeReceive()
	}
}

// endMessage counts a new, valid message, whether or not it makes a completion (IBA C9-148).
func (r *responder) endMessage() {
	r.open, r.msn = 0, (r.msn+1)&ib.Mask24
	r.qp.count(receivedMessages)
}

// describeMessage starts the completion of a receive from the message's last packet.
func (r *responder) describeMessage(p *wire.Packet) {
	c := &r.completion
	*c = Completion{Length: r.offset, SrcQP: r.qp.attr.DestQP}
	switch {
	case p.Opcode.Is(wire.Imm):
		c.Flags, c.Imm = ib.WithImm, p.Imm
	case p.Opcode.Is(wire.Invalidate):
		c.Flags, c.Imm = ib.WithInvalidate, uint32(p.RKey)
	}
	if p.Solicited {
		c.Flags |= ib.WithSolicited
	}
}

// executeAnswered takes a READ or an atomic, and queues its reply.
func (r *responder) executeAnswered(p *wire.Packet) fault {
	opcode := p.Opcode.On(wire.RC)
	need, size := ib.AccessRemoteAtomic, 0
	switch opcode {
	case wire.ReadRequest:
		need = ib.AccessRemoteRead
	case wire.AtomicWrite:
		need, size = ib.AccessRemoteWrite, 8
	default:
	}
	switch {
	case r.qp.attr.Access&need == 0:
		return invalidRequest(ib.CauseOperationDisabled)
	case r.replies.full():
		return invalidRequest(ib.CauseTooManyReads)
	case len(p.Payload) != size, opcode == wire.ReadRequest && p.Length > ib.MaxMessage, opcode == wire.AtomicWrite && p.Length != 8:
		return invalidRequest(ib.CausePacketLength)
	case opcode != wire.ReadRequest && p.Addr%8 != 0:
		return invalidRequest(ib.CauseMisalignedAtomic)
	}
	y := reply{opcode: opcode, first: r.expected, end: r.expected + 1, memory: r.memory, afterLong: r.expected == r.longEnd}
	var ok bool
	switch opcode {
	case wire.ReadRequest:
		y.source, y.end = ib.SGE{Addr: p.Addr, Length: p.Length, Key: p.RKey}, y.first+r.qp.packets(p.Length)
		ok = p.Length == 0 || r.memory.Allows(p.RKey, p.Addr, p.Length, need)
	case wire.CompareSwap:
		y.original, ok = r.memory.CompareSwap(p.RKey, p.Addr, p.Compare, p.Operand)
	case wire.FetchAdd:
		y.original, ok = r.memory.FetchAdd(p.RKey, p.Addr, p.Operand)
	default:
		ok = r.memory.Store(p.Payload, p.RKey, p.Addr, need, false)
	}
	if !ok {
		return faultRemoteKey
	}
	r.endMessage()
	y.msn, r.expected = r.msn, y.end
	r.replies.add(&y)
	r.ack.clear() // The reply acknowledges all that came before it.
	return fault{}
}
