package transport_test

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// This file is the vocabulary of the scripts: packets, work requests and completions.

// Both ends of every script have the same memory, QP number and MTU.
const (
	key     ib.Key  = 0x1234
	badKey  ib.Key  = 0x1235
	base            = 0x7f00_0001_0000
	memSize         = 1 << 16
	qpn     ib.QPN  = 0x51
	qkey    ib.QKey = 0x1111
	mtu             = 256
)

// Payloads that fill a packet.
var aaa, bbb, ccc = strings.Repeat("a", mtu), strings.Repeat("b", mtu), strings.Repeat("c", mtu)

// word returns how memory holds a 64-bit value.
func word(v uint64) string { return string(binary.NativeEndian.AppendUint64(nil, v)) }

// A packet is written with RC's opcodes. A script gives it those of its QP, unless it is raw.
type packet struct {
	wire.Packet
	raw bool
}

func pkt(o wire.Opcode, psn ib.PSN, payload string) packet {
	return packet{Packet: wire.Packet{
		Opcode: o, PSN: psn, Payload: []byte(payload), PKey: wire.DefaultPKey, DestQP: qpn, Syndrome: wire.ACK,
		AckReq: o.Is(wire.Last) && !o.Is(wire.Response), QKey: qkey, SrcQP: qpn,
	}}
}

func (p packet) at(offset, length int) packet {
	p.Addr, p.RKey, p.Length = base+uint64(offset), key, uint32(length)
	return p
}

func (p packet) key(k ib.Key) packet     { p.RKey = k; return p }
func (p packet) imm(v uint32) packet     { p.Imm = v; return p }
func (p packet) msn(n ib.MSN) packet     { p.MSN = n; return p }
func (p packet) srq(n ib.SRQN) packet    { p.SRQ = n; return p }
func (p packet) qkey(k ib.QKey) packet   { p.QKey = k; return p }
func (p packet) pkey(k wire.PKey) packet { p.PKey = k; return p }
func (p packet) ackReq(set bool) packet  { p.AckReq = set; return p }
func (p packet) solicited() packet       { p.Solicited = true; return p }
func (p packet) verbatim() packet        { p.raw = true; return p }

func sendOnly(psn ib.PSN, data string) packet   { return pkt(wire.SendOnly, psn, data) }
func sendFirst(psn ib.PSN, data string) packet  { return pkt(wire.SendFirst, psn, data) }
func sendMiddle(psn ib.PSN, data string) packet { return pkt(wire.SendMiddle, psn, data) }
func sendLast(psn ib.PSN, data string) packet   { return pkt(wire.SendLast, psn, data) }

func writeOnly(psn ib.PSN, offset int, data string) packet {
	return pkt(wire.WriteOnly, psn, data).at(offset, len(data))
}

func writeFirst(psn ib.PSN, offset, length int, data string) packet {
	return pkt(wire.WriteFirst, psn, data).at(offset, length)
}

func writeMiddle(psn ib.PSN, data string) packet { return pkt(wire.WriteMiddle, psn, data) }
func writeLast(psn ib.PSN, data string) packet   { return pkt(wire.WriteLast, psn, data) }

func readRequest(psn ib.PSN, offset, length int) packet {
	return pkt(wire.ReadRequest, psn, "").at(offset, length)
}

func readOnly(psn ib.PSN, data string) packet   { return pkt(wire.ReadResponseOnly, psn, data) }
func readFirst(psn ib.PSN, data string) packet  { return pkt(wire.ReadResponseFirst, psn, data) }
func readMiddle(psn ib.PSN, data string) packet { return pkt(wire.ReadResponseMiddle, psn, data) }
func readLast(psn ib.PSN, data string) packet   { return pkt(wire.ReadResponseLast, psn, data) }

func fetchAdd(psn ib.PSN, offset int, add uint64) packet {
	p := pkt(wire.FetchAdd, psn, "").at(offset, 0)
	p.Operand = add
	return p
}

func compareSwap(psn ib.PSN, offset int, compare, swap uint64) packet {
	p := fetchAdd(psn, offset, swap)
	p.Opcode, p.Compare = wire.CompareSwap, compare
	return p
}

func atomicWrite(psn ib.PSN, offset int, v uint64) packet {
	return pkt(wire.AtomicWrite, psn, word(v)).at(offset, 8)
}

func atomicAck(psn ib.PSN, original uint64) packet {
	p := pkt(wire.AtomicAcknowledge, psn, "")
	p.Original = original
	return p
}

func ack(psn ib.PSN) packet { return nak(psn, wire.ACK) }

func nak(psn ib.PSN, s wire.Syndrome) packet {
	p := pkt(wire.Acknowledge, psn, "")
	p.Syndrome = s
	return p
}

func encode(p *wire.Packet) []byte {
	b := make([]byte, p.Opcode.HeaderSize()+len(p.Payload)+3)
	payload, size := p.Encode(b, len(p.Payload))
	copy(payload, p.Payload)
	return b[:size]
}

// describe shows the headers in hex, so that it leaves nothing out.
func describe(b []byte) string {
	var p wire.Packet
	if !p.Decode(b) {
		return fmt.Sprintf("malformed %x", b)
	}
	return fmt.Sprintf("%v %d [% x] %d bytes %.12q", p.Opcode, p.PSN, b[:p.Opcode.HeaderSize()], len(p.Payload), p.Payload)
}

func span(offset, length int) ib.SGE {
	return ib.SGE{Addr: base + uint64(offset), Length: uint32(length), Key: key}
}

// work is a send request.
type work struct{ transport.SendRequest }

// wr returns a signaled request whose local and remote buffers are at the start of memory.
func wr(id uint64, op ib.Op, length int) work {
	return work{transport.SendRequest{
		ID: id, Op: op, Flags: ib.SendSignaled, SGEs: []ib.SGE{span(0, length)}, RemoteAddr: base, RKey: key, DestQP: qpn, QKey: qkey,
	}}
}

// send returns a signaled, inline SEND.
func send(id uint64, data string) work { return wr(id, ib.OpSend, 0).inline(data) }

// bind returns the binding of a window over the first length bytes of memory.
func bind(id uint64, window ib.Key, length uint64) work {
	w := wr(id, ib.OpBindWindow, 0).key(window)
	w.Window = transport.Window{Region: key, Addr: base, Length: length, Access: ib.AccessRemote}
	return w
}

func (w work) inline(data string) work   { w.Inline = []byte(data); return w.with(ib.SendInline) }
func (w work) with(f ib.SendFlags) work  { w.Flags |= f; return w }
func (w work) unsignaled() work          { w.Flags &^= ib.SendSignaled; return w }
func (w work) local(list ...ib.SGE) work { w.SGEs = list; return w }
func (w work) remote(offset int) work    { w.RemoteAddr = base + uint64(offset); return w }
func (w work) key(k ib.Key) work         { w.RKey = k; return w }
func (w work) imm(v uint32) work         { w.Imm = v; return w }
func (w work) srq(n ib.SRQN) work        { w.SRQ = n; return w }
func (w work) qkey(k ib.QKey) work       { w.QKey = k; return w }
func (w work) malformed() work           { w.Malformed = true; return w }

// Receive n is the nth KiB of memory.
func slot(n uint64) int { return int(n) * 1024 }

func receive(n uint64) transport.ReceiveRequest { return receiveInto(n, span(slot(n), 1024)) }

func receiveInto(id uint64, list ...ib.SGE) transport.ReceiveRequest {
	return transport.ReceiveRequest{ID: id, SGEs: list}
}

type completion transport.Completion

func done(id uint64, op ib.CompletionOp, length int) completion {
	return completion{ID: id, Op: op, QPN: qpn, Length: uint32(length)}
}

func sent(id uint64, length int) completion { return done(id, ib.CompletedSend, length) }

func received(id uint64, length int) completion { return done(id, ib.CompletedRecv, length).from(qpn) }

func failed(id uint64, op ib.CompletionOp, status ib.Status, cause ib.Cause) completion {
	return completion{ID: id, Op: op, QPN: qpn, Status: status, Cause: cause}
}

func flushed(id uint64, op ib.CompletionOp, cause ib.Cause) completion {
	return failed(id, op, ib.StatusFlushed, cause)
}

func (c completion) from(n ib.QPN) completion        { c.SrcQP = n; return c }
func (c completion) as(o ib.CompletionOp) completion { c.Op = o; return c }

func (c completion) with(f ib.CompletionFlags, imm uint32) completion {
	c.Flags, c.Imm = f, imm
	return c
}
