package wire

import "github.com/rxed/rxed/transport/ib"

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
	if len(b) < bthSize || len(b)%4 != 0 {
		return false
	}
	bth := (*[bthSize]byte)(b)
	l := &opcodes[bth[0]]
	start, end := int(l.headerSize), len(b)-int(bth[1]>>padShift&3)
	if start > end || bth[1]&versionMask != 0 {
		return false
	}
	p.Opcode = Opcode(bth[0])
	p.Solicited = bth[1]&solicitedBit != 0
	p.PKey = PKey(be.Uint16(bth[2:]))
	p.DestQP = ib.QPN(be.Uint32(bth[4:]) & ib.Mask24)
	p.AckReq = bth[8]&ackReqBit != 0
	p.PSN = ib.PSN(be.Uint32(bth[8:]) & ib.Mask24)
	p.Payload = b[start:end]
	switch l.traits & extensions {
	case 0:
	case hasRETH:
		p.decodeRETH(sixteen(b, bthSize))
	default:
		p.decodeExtensions(l.traits, b[bthSize:start])
	}
	return true
}

func (p *Packet) decodeRETH(h *[16]byte) {
	p.Addr, p.RKey, p.Length = be.Uint64(h[:]), ib.Key(be.Uint32(h[8:])), be.Uint32(h[12:])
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
		p.decodeRETH(sixteen(b, 0))
		b = b[16:]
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
	l := &opcodes[p.Opcode]
	start, pad := int(l.headerSize), -n&3
	bth := (*[bthSize]byte)(b)
	bth[0], bth[1] = byte(p.Opcode), migReqBit // Hardware sets it on all but CNPs.
	be.PutUint16(bth[2:], uint16(p.PKey))
	be.PutUint32(bth[4:], uint32(p.DestQP))
	be.PutUint32(bth[8:], uint32(p.PSN))
	if p.Opcode == CNP {
		bth[1], bth[4] = 0, becnBit
	}
	if p.Solicited {
		bth[1] |= solicitedBit
	}
	if p.AckReq {
		bth[8] = ackReqBit
	}
	if pad != 0 {
		bth[1] |= byte(pad << padShift)
		*four(b, start+n+pad-4) = [4]byte{}
	}
	switch l.traits & extensions {
	case 0:
	case hasRETH:
		p.encodeRETH(sixteen(b, bthSize))
	default:
		p.encodeExtensions(l.traits, b[bthSize:start])
	}
	return b[start : start+n], start + n + pad
}

func (p *Packet) encodeRETH(h *[16]byte) {
	be.PutUint64(h[:], p.Addr)
	be.PutUint32(h[8:], uint32(p.RKey))
	be.PutUint32(h[12:], p.Length)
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
		p.encodeRETH(sixteen(b, 0))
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
