package wire

import "github.com/rxed/rxed/transport/ib"

// Most packets of a stream are like the one before: they differ only in PSN, AckReq, RETH and payload.
// These functions pay for the rest of the headers once. In both, each frame ends with its ICRC, and has
// its packet at the offset start. For DecodeAlike it is a whole Ethernet frame.

// fixedSize is how much of the BTH packets that are alike have in common.
const fixedSize = 8

// plainSize is where that part ends in a frame of IPv4 with no VLAN tag.
const plainSize = ethernetSize + ipv4Size + udpSize + fixedSize

// repeats reports whether packets with this opcode can be alike, and whether they have a RETH.
func (o Opcode) repeats() (ok, reth bool) {
	ext := opcodes[o].traits & extensions
	return ext&^hasRETH == 0, ext == hasRETH
}

// EncodeAlike writes the headers of run[1:] to frames[1:], for as long as those packets are
// like run[0], whose frame has all its headers. It returns how many frames then have theirs.
func EncodeAlike(frames [][]byte, run []Packet, start int) (n int) {
	first, template := &run[0], frames[0][:start+fixedSize]
	ok, reth := first.Opcode.repeats()
	if !ok || len(first.Payload)%4 != 0 {
		return 1
	}
	run = run[:len(frames)]
	var plain [plainSize]byte
	copy(plain[:], template)
	bth := *eight(template, start)
	for n = 1; n < len(frames); n++ {
		p, frame := &run[n], frames[n]
		if p.Opcode != first.Opcode || len(p.Payload) != len(first.Payload) || p.Solicited != first.Solicited ||
			p.PKey != first.PKey || p.DestQP != first.DestQP {
			break
		}
		rest, word := frame[len(template):], uint32(p.PSN)
		if p.AckReq {
			word |= ackReqBit << 24
		}
		be.PutUint32(rest, word)
		if reth {
			p.encodeRETH(sixteen(rest, 4))
		}
		switch len(template) { // The usual sizes are not worth a call of memmove.
		case fixedSize:
			*eight(frame, 0) = bth
		case plainSize:
			*(*[plainSize]byte)(frame) = plain
		default:
			copy(frame, template)
		}
	}
	return n
}

// A headerPart is enough of a frame to reach from its EtherType to the fixed part of its BTH, if it is
// IPv4 and has no VLAN tag. Other frames take two.
type headerPart [40]byte

// firstPart is where the part starts that has the EtherType or VLAN tag.
const firstPart = plainSize - len(headerPart{})

// equal is faster than the call that == would be.
func (a *headerPart) equal(b *headerPart) bool {
	return (le.Uint64(a[:])^le.Uint64(b[:]))|(le.Uint64(a[8:])^le.Uint64(b[8:]))|(le.Uint64(a[16:])^le.Uint64(b[16:]))|
		(le.Uint64(a[24:])^le.Uint64(b[24:]))|(le.Uint64(a[32:])^le.Uint64(b[32:])) == 0
}

// DecodeAlike decodes frames[1:] into run[1:], for as long as they are like frames[0], from which run[0]
// has been decoded. It returns how many packets run then has.
func DecodeAlike(run []Packet, frames [][]byte, start int) (n int) {
	first, size := &run[0], len(frames[0])
	ok, reth := first.Opcode.repeats()
	if !ok {
		return 1
	}
	lastPart := start + fixedSize - len(headerPart{})
	head, tail := (*headerPart)(frames[0][firstPart:]), (*headerPart)(frames[0][lastPart:])
	from := first.Opcode.HeaderSize() - fixedSize
	to := from + len(first.Payload)
	run = run[:len(frames)]
	for n = 1; n < len(frames); n++ {
		frame := frames[n]
		if len(frame) != size || !head.equal((*headerPart)(frame[firstPart:])) ||
			lastPart != firstPart && !tail.equal((*headerPart)(frame[lastPart:])) {
			break
		}
		p, rest := &run[n], frame[start+fixedSize:]
		word := be.Uint32(rest)
		p.Opcode, p.Solicited, p.PKey, p.DestQP = first.Opcode, first.Solicited, first.PKey, first.DestQP
		p.AckReq, p.PSN, p.Payload = word&(ackReqBit<<24) != 0, ib.PSN(word&ib.Mask24), rest[from:to]
		if reth {
			p.decodeRETH(sixteen(rest, 4))
		}
	}
	return n
}
