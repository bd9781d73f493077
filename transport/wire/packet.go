package wire

import (
	"encoding/binary"

	"github.com/rxed/rxed/transport/ib"
)

var be = binary.BigEndian

// A PKey is a partition key.
type PKey uint16

// DefaultPKey is the one partition that a RoCE device belongs to.
const DefaultPKey PKey = 0xffff

// A Packet is the transport's part of a frame. Of the extension headers, only those that the
// opcode calls for are read or written; the other fields keep whatever they held.
type Packet struct {
	Opcode    Opcode
	Solicited bool
	AckReq    bool
	PKey      PKey
	DestQP    ib.QPN
	PSN       ib.PSN

	SRQ ib.SRQN // XRCETH

	QKey  ib.QKey // DETH
	SrcQP ib.QPN

	Addr    uint64 // RETH and AtomicETH
	RKey    ib.Key // The same, and the IETH
	Length  uint32 // RETH
	Operand uint64 // AtomicETH: what to swap in or add
	Compare uint64

	Syndrome Syndrome // AETH
	MSN      ib.MSN
	Original uint64 // AtomicAckETH

	Imm uint32

	// Payload is a view of the decoded bytes, without the pad. Encode does not read it.
	Payload []byte
}

// Bits of the BTH.
const (
	solicitedBit = 0x80 // Byte 1.
	migReqBit    = 0x40
	padShift     = 4
	versionMask  = 0x0f
	becnBit      = 0x40 // Byte 4.
	ackReqBit    = 0x80 // Byte 8.
)

// Decode reads the packet in b, which ends before the ICRC. It reports whether b is long enough
// for its headers and pad, is a whole number of words, and has transport version 0.
// An undefined opcode is not an error here, since a reliable responder must answer it.
func (p *Packet) Decode(b []byte) bool {
	if len(b) < bthSize || len(b)%4 != 0 || b[1]&versionMask != 0 {
		return false
	}
	l := opcodes[b[0]]
	start, end := int(l.headerSize), len(b)-int(b[1]>>padShift&3)
	if start > end {
		return false
	}
	p.Opcode = Opcode(b[0])
	p.Solicited = b[1]&solicitedBit != 0
	p.PKey = PKey(be.Uint16(b[2:]))
	p.DestQP = ib.QPN(be.Uint32(b[4:]) & ib.Mask24)
	p.AckReq = b[8]&ackReqBit != 0
	p.PSN = ib.PSN(be.Uint32(b[8:]) & ib.Mask24)
	p.Payload = b[start:end]
	if start > bthSize {
		p.decodeExtensions(l.traits, b[bthSize:start])
	}
	return true
}

func (p *Packet) decodeExtensions(t Traits, b []byte) {
	switch {
	case t&hasXRCETH != 0:
		p.SRQ, b = ib.SRQN(be.Uint32(b)&ib.Mask24), b[4:]
	case t&hasDETH != 0:
		p.QKey, p.SrcQP, b = ib.QKey(be.Uint32(b)), ib.QPN(be.Uint32(b[4:])&ib.Mask24), b[8:]
	}
	switch {
	case t&hasRETH != 0:
		p.Addr, p.RKey, p.Length, b = be.Uint64(b), ib.Key(be.Uint32(b[8:])), be.Uint32(b[12:]), b[16:]
	case t&hasAETH != 0:
		p.Syndrome, p.MSN, b = Syndrome(b[0]), ib.MSN(be.Uint32(b)&ib.Mask24), b[4:]
	case t&hasAtomicETH != 0:
		p.Addr, p.RKey = be.Uint64(b), ib.Key(be.Uint32(b[8:]))
		p.Operand, p.Compare = be.Uint64(b[12:]), be.Uint64(b[20:])
	}
	switch {
	case t&Imm != 0:
		p.Imm = be.Uint32(b)
	case t&Invalidate != 0:
		p.RKey = ib.Key(be.Uint32(b))
	case t&hasAtomicAckETH != 0:
		p.Original = be.Uint64(b)
	}
}

// Encode lays out in b a packet with n bytes of payload. It writes headers and pad, and returns
// the room for the payload, which the caller fills, and the size of the whole. b must be large
// enough.
func (p *Packet) Encode(b []byte, n int) (payload []byte, size int) {
	l := opcodes[p.Opcode]
	start, pad := int(l.headerSize), -n&3
	size = start + n + pad
	if pad != 0 {
		be.PutUint32(b[size-4:], 0)
	}
	// Hardware sets MigReq on all but CNPs.
	flags, dest, psn := uint32(migReqBit|pad<<padShift), uint32(p.DestQP), uint32(p.PSN)
	if p.Opcode == CNP {
		flags, dest = flags&^migReqBit, dest|becnBit<<24
	}
	if p.Solicited {
		flags |= solicitedBit
	}
	if p.AckReq {
		psn |= ackReqBit << 24
	}
	be.PutUint32(b[8:], psn)
	be.PutUint64(b, uint64(p.Opcode)<<56|uint64(flags)<<48|uint64(p.PKey)<<32|uint64(dest))
	if start > bthSize {
		p.encodeExtensions(l.traits, b[bthSize:start])
	}
	return b[start : start+n], size
}

func (p *Packet) encodeExtensions(t Traits, b []byte) {
	switch {
	case t&hasXRCETH != 0:
		be.PutUint32(b, uint32(p.SRQ))
		b = b[4:]
	case t&hasDETH != 0:
		be.PutUint64(b, uint64(p.QKey)<<32|uint64(p.SrcQP))
		b = b[8:]
	}
	switch {
	case t&hasRETH != 0:
		be.PutUint64(b, p.Addr)
		be.PutUint64(b[8:], uint64(p.RKey)<<32|uint64(p.Length))
		b = b[16:]
	case t&hasAETH != 0:
		be.PutUint32(b, uint32(p.Syndrome)<<24|uint32(p.MSN))
		b = b[4:]
	case t&hasAtomicETH != 0:
		be.PutUint64(b, p.Addr)
		be.PutUint32(b[8:], uint32(p.RKey))
		be.PutUint64(b[12:], p.Operand)
		be.PutUint64(b[20:], p.Compare)
	}
	switch {
	case t&Imm != 0:
		be.PutUint32(b, p.Imm)
	case t&Invalidate != 0:
		be.PutUint32(b, uint32(p.RKey))
	case t&hasAtomicAckETH != 0:
		be.PutUint64(b, p.Original)
	}
}
