package transport

import (
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// execute checks and carries out the request packet that is next in order, and perhaps some that follow
// it. It returns how many it has executed, and what is wrong with the one after those, if anything. The
// checks come in the order that IBA gives: opcode sequence, operation enabled, resources, length, key
// and range.
func (r *responder) execute(run []wire.Packet) (int, fault) {
	p := &run[0]
	if !inSequence(p.Opcode, r.open) {
		return 0, invalidRequest(ib.CauseOpcodeSequence)
	}
	if r.qp.service == wire.XRC {
		if cause := r.selectSRQ(p.SRQ); cause != ib.CauseNone {
			return 0, xrcViolation(cause)
		}
	}
	switch {
	case p.Opcode.Is(wire.Write):
		return r.executeWrites(run)
	case p.Opcode.Is(wire.Send):
		return r.executeSend(run)
	}
	if f := r.executeAnswered(p); f.occurred() {
		return 0, f
	}
	return 1, fault{}
}

// inSequence reports whether an opcode may come while a message of some kind, or of none, is open.
func inSequence(o wire.Opcode, open wire.Traits) bool {
	return o.Is(wire.First) == (open == 0) && (open == 0 || o.Is(open))
}

// continues reports whether run[n] may be executed together with run[0].
func (r *responder) continues(run []wire.Packet, n int, open wire.Traits) bool {
	p := &run[n]
	return follows(p, &run[0], n) && inSequence(p.Opcode, open) && (r.qp.service != wire.XRC || p.SRQ == r.srq)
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

// executeSend takes packets of one SEND.
func (r *responder) executeSend(run []wire.Packet) (int, fault) {
	if run[0].Opcode.Is(wire.First) {
		if !r.takeReceive(ib.CompletedRecv) {
			return 0, faultNotReady
		}
		r.offset = 0
	}
	if !r.sizeFits(&run[0]) {
		return 0, invalidRequest(ib.CausePacketLength)
	}
	n := 1
	for n < len(run) && !run[n-1].Opcode.Is(wire.Last) && r.continues(run, n, wire.Send) && r.sizeFits(&run[n]) {
		n++
	}
	n, f := r.deliver(run[:n])
	if n > 0 && run[n-1].Opcode.Is(wire.Invalidate) && !r.memory.Invalidate(run[n-1].RKey) {
		n, f = n-1, faultInvalidate
	}
	r.endPackets(run[:n], wire.Send)
	return n, f
}

// deliver adds payloads to the receive in use, and returns their number.
func (r *responder) deliver(run []wire.Packet) (int, fault) {
	list, m := r.receive.SGEs, r.qp.cfg.RecvMemory
	if m == nil {
		m = r.memory
	}
	if r.receive.Malformed {
		return 0, faultReceiveKey
	}
	fitting, end, room := 0, uint64(r.offset), min(totalLength(list), ib.MaxMessage)
	for ; fitting < len(run) && end+uint64(len(run[fitting].Payload)) <= room; fitting++ {
		end += uint64(len(run[fitting].Payload))
	}
	if r.offset == 0 && end > 0 && !allowsAll(m, list, ib.AccessLocalWrite) {
		return 0, faultReceiveKey
	}
	n := scatter(run[:fitting], m, list, r.offset)
	r.offset = uint32(end)
	switch {
	case n < fitting:
		return n, faultReceiveKey
	case n < len(run):
		return n, faultReceiveTooSmall
	}
	return n, fault{}
}

// executeWrites takes packets of any number of WRITEs. One that is empty or has immediate data is
// executed by itself.
func (r *responder) executeWrites(run []wire.Packet) (int, fault) {
	p := &run[0]
	if r.qp.attr.Access&ib.AccessRemoteWrite == 0 {
		return 0, invalidRequest(ib.CauseOperationDisabled)
	}
	if p.Opcode.Is(wire.Imm) && !r.takeReceive(ib.CompletedRecvWriteImm) {
		return 0, faultNotReady
	}
	key, addr := r.target.Key, r.target.Addr+uint64(r.offset)
	if f := r.admitWrite(p); f.occurred() {
		return 0, f
	}
	n := 1
	for len(p.Payload) > 0 && !p.Opcode.Is(wire.Imm) {
		n += r.admitAlike(p, run[n:])
		if n == len(run) {
			break
		}
		open := wire.Write
		if p.Opcode.Is(wire.Last) {
			open = 0
		}
		p = &run[n]
		if !p.Opcode.Is(wire.Write) || p.Opcode.Is(wire.Imm) || len(p.Payload) == 0 || !r.continues(run, n, open) || r.admitWrite(p).occurred() {
			break
		}
		n++
	}
	placed := n
	if len(run[0].Payload) > 0 { // IBA C9-88: an empty WRITE needs no key.
		placed = place(r.memory, run[:n], key, addr, ib.AccessRemoteWrite)
	}
	r.endPackets(run[:placed], wire.Write)
	if placed < n {
		return placed, faultRemoteKey
	}
	return n, fault{}
}

// admitWrite checks the length of a WRITE packet, and the whole range of a long message before any of it
// moves. It moves the place in the message on, unless there is a fault.
func (r *responder) admitWrite(p *wire.Packet) fault {
	first, last := p.Opcode.Is(wire.First), p.Opcode.Is(wire.Last)
	length, offset := r.target.Length, r.offset
	if first {
		length, offset = p.Length, 0
	}
	n, left := uint32(len(p.Payload)), length-offset
	if !r.sizeFits(p) || length > ib.MaxMessage || n > left || last != (n == left) {
		return invalidRequest(ib.CausePacketLength)
	}
	if first && !last {
		if !r.memory.Allows(p.RKey, p.Addr, length, ib.AccessRemoteWrite) {
			return faultRemoteKey
		}
		r.target = ib.SGE{Addr: p.Addr, Length: length, Key: p.RKey}
	}
	r.offset = offset + n
	return fault{}
}

// admitAlike admits the packets that come next after p and repeat it, as whole WRITEs or as the middle of
// one. It returns their number.
func (r *responder) admitAlike(p *wire.Packet, rest []wire.Packet) (n int) {
	size, whole, xrc := uint32(len(p.Payload)), p.Opcode.Is(wire.Last), r.qp.service == wire.XRC
	if whole != p.Opcode.Is(wire.First) {
		return 0
	}
	if !whole { // The last packet must have a byte left.
		rest = rest[:min(len(rest), int((r.target.Length-r.offset-1)/size))]
	}
	for ; n < len(rest); n++ {
		q := &rest[n]
		if q.Opcode != p.Opcode || q.PSN != p.PSN.Add(n+1) || q.PKey != p.PKey || len(q.Payload) != int(size) ||
			whole && q.Length != size || xrc && q.SRQ != p.SRQ {
			break
		}
	}
	if !whole {
		r.offset += uint32(n) * size
	}
	return n
}

// endPackets follows SEND or WRITE packets that were executed. Only the last can complete a receive.
func (r *responder) endPackets(run []wire.Packet, kind wire.Traits) {
	if len(run) == 0 {
		return
	}
	messages := 0
	for i := range run {
		if o := run[i].Opcode; o.Is(wire.Last) {
			messages++
			if !o.Is(wire.First) {
				r.longEnd = r.expected + seq(i+1)
			}
		}
	}
	r.expected += seq(len(run))
	r.endMessages(messages)
	switch last := &run[len(run)-1]; {
	case !last.Opcode.Is(wire.Last):
		r.open = kind
	case last.Opcode.Is(wire.Send | wire.Imm):
		r.describeMessage(last)
		r.completeReceive()
	}
}

// endMessages counts new, valid messages, whether or not they make completions (IBA C9-148).
func (r *responder) endMessages(n int) {
	r.open, r.msn = 0, (r.msn+ib.MSN(n))&ib.Mask24
	r.qp.cfg.Counters.n[receivedMessages] += uint64(n)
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
	r.endMessages(1)
	y.msn, r.expected = r.msn, y.end
	r.replies.add(&y)
	r.ack.clear() // The reply acknowledges all that came before it.
	return fault{}
}
