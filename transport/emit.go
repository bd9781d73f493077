package transport

import (
	"cmp"

	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// controlledQKey in a request's Q_Key stands for the QP's own.
const controlledQKey = 1 << 31

// emitData adds the packets [at, at+n) of a SEND or WRITE to a run, and returns them. None asks for an
// ACK yet. It returns nil if the data is out of reach.
func (r *requester) emitData(out *output, w *request, at seq, n int) []wire.Packet {
	qp := r.qp
	mtu, offset := int(cmp.Or(qp.attr.MTU, maxPayload)), uint32(at-w.first)<<qp.mtuShift // A UD QP has no path MTU.
	var data []byte
	if size := min(w.length-offset, uint32(n*mtu)); size > 0 {
		data = r.fetch(out, w, offset, size)
		if data == nil {
			return nil
		}
	}
	packets, middle := out.add(n), w.op.middle.On(qp.service)
	for i := range packets {
		p := &packets[i]
		p.Opcode, p.Solicited, p.AckReq, p.PKey = middle, false, false, wire.DefaultPKey
		p.DestQP, p.PSN, p.SRQ = qp.attr.DestQP, (at + seq(i)).psn(), w.SRQ&ib.Mask24
		p.Payload = data[i*mtu : min(len(data), i*mtu+mtu)]
	}
	if p := &packets[0]; at == w.first {
		p.Opcode, p.Addr, p.RKey, p.Length = w.op.first.On(qp.service), w.RemoteAddr, w.RKey, w.length
	}
	if p := &packets[n-1]; at+seq(n) == w.end {
		last := w.op.last
		if w.end-w.first == 1 {
			last = w.op.only
		}
		p.Opcode, p.RKey, p.Imm = last.On(qp.service), w.RKey, w.Imm
		p.Solicited = w.op.solicits && w.Flags&ib.SendSolicited != 0
		if qp.service == wire.UD {
			r.address(p, w)
		}
	}
	return packets
}

// emitAlike follows a message of one packet, the last that was taken. It takes up to n more requests, and
// sends them for as long as they have the same operation and one packet of data that is inline or has
// been lent already. It returns their number. A request that is not so waits to start like any other.
func (r *requester) emitAlike(out *output, n int) (sent int) {
	qp, model := r.qp, &out.run[out.n-1]
	op, mtu := r.ring.at(r.ring.tail-1).op, uint32(qp.attr.MTU)
	packets := out.run[out.n:][:n]
	for ; sent < len(packets); sent++ {
		if r.ring.len() == len(r.ring.slots) { // As fifo.spare does, which is too large to be inlined.
			r.ring.grow()
		}
		w := r.ring.at(r.ring.tail)
		if !qp.cfg.Send.Next(&w.SendRequest) {
			break
		}
		r.ring.tail++
		var data []byte
		switch {
		case &operations[w.Op] != op, w.Malformed, w.Flags&ib.SendFence != 0:
		case w.Flags&ib.SendInline == 0 && len(w.SGEs) == 1:
			data = out.loan.part(w.SGEs[0].Key, w.SGEs[0].Addr, w.SGEs[0].Length)
		case w.Flags&ib.SendInline != 0 && len(w.Inline) <= int(mtu):
			data = r.fetch(out, w, 0, uint32(len(w.Inline)))
		}
		if uint(len(data)-1) >= uint(mtu) {
			w.status, w.cause = w.vet(qp)
			break
		}
		at, p := r.next+seq(sent), &packets[sent]
		w.op, w.length, w.first, w.end, w.status, w.cause = op, uint32(len(data)), at, at+1, ib.StatusSuccess, ib.CauseNone
		p.Opcode, p.AckReq, p.PKey, p.DestQP = model.Opcode, model.AckReq, model.PKey, model.DestQP
		p.Solicited, p.PSN, p.SRQ = op.solicits && w.Flags&ib.SendSolicited != 0, at.psn(), w.SRQ&ib.Mask24
		p.Addr, p.RKey, p.Length, p.Imm, p.Payload = w.RemoteAddr, w.RKey, uint32(len(data)), w.Imm, data
	}
	out.n, r.next, r.assigned = out.n+sent, r.next+seq(sent), r.assigned+seq(sent)
	r.started, r.current = r.started+uint32(sent), r.current+uint32(sent)
	return sent
}

// fetch returns some bytes of a request's data, or nil. Inline data is copied, since the request may
// end, and its slot be used again, before the run does.
func (r *requester) fetch(out *output, w *request, offset, size uint32) []byte {
	if w.Flags&ib.SendInline == 0 {
		return gather(out, r.qp.cfg.Memory, w.SGEs, offset, size, 0)
	}
	data := out.stage(size)
	copy(data, w.Inline[offset:])
	return data
}

// address fills in where a datagram goes.
func (r *requester) address(p *wire.Packet, w *request) {
	p.DestQP, p.SrcQP, p.QKey = w.DestQP&ib.Mask24, r.qp.cfg.QPN, w.QKey
	if w.QKey&controlledQKey != 0 {
		p.QKey = r.qp.attr.QKey
	}
}

// emitAnswered adds the packet of a READ or atomic that asks for the PSNs [at, end). It reports whether
// any data that the packet carries was within reach.
func (r *requester) emitAnswered(out *output, w *request, at, end seq) bool {
	qp := r.qp
	var data []byte
	if !w.op.fetches {
		data = r.fetch(out, w, 0, w.length)
		if data == nil {
			return false
		}
	}
	offset := uint32(at-w.first) << qp.mtuShift
	length := w.length - offset
	if end < w.end {
		length = uint32(end-at) << qp.mtuShift
	}
	out.add(1)[0] = wire.Packet{
		Opcode: w.op.only.On(qp.service), AckReq: true, PKey: wire.DefaultPKey, DestQP: qp.attr.DestQP, PSN: at.psn(), SRQ: w.SRQ & ib.Mask24,
		Addr: w.RemoteAddr + uint64(offset), RKey: w.RKey, Length: length, Operand: w.Operand, Compare: w.Compare, Payload: data,
	}
	return true
}

// emitAgain adds one packet of any request, for a repair.
func (r *requester) emitAgain(out *output, w *request, at, end seq, ask bool) bool {
	if w.op.class == classAnswered {
		return r.emitAnswered(out, w, at, end)
	}
	packets := r.emitData(out, w, at, 1)
	if packets != nil {
		packets[0].AckReq = ask || end == w.end
	}
	return packets != nil
}
