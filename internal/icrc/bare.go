package icrc

import (
	"bytes"
	"hash/crc32"
	"math/bits"
	"sync"
)

// A bare packet runs from its BTH to its ICRC, as a UDP socket takes and gives it. Its ICRC still covers
// the IP and UDP headers that the kernel deals with. A CRC is linear, so it is the sum of three terms:
// that of the packet behind blank headers, that of the true headers, and that of the IPv4 ID.

const (
	// Headroom is how many bytes must be readable before a bare packet. Their values do not matter.
	Headroom = 64
	// MinBare is the size of a BTH and an ICRC. Every bare packet is whole words.
	MinBare = 12 + Size
	// MaxBare is room for the largest payload under any headers.
	MaxBare = 4096 + 64

	// bareStart is the ipStart that stands for blank headers.
	bareStart = -(ipv4Size + udpSize)
	// identOffset is where an IPv4 header has its ID and flags.
	identOffset = 4
)

var (
	blankHeaders = bytes.Repeat([]byte{0xff}, -bareStart)
	blankSum     = crc32.Update(icrcSeed, crc32.IEEETable, blankHeaders)
)

// A Term is a part of an ICRC. Terms add by exclusive or.
type Term uint32

// SealBare is [Seal] for bare packets with blank headers. [Add] completes each ICRC.
func SealBare(packets, payloads [][]byte) { Seal(packets, payloads, bareStart, ipv4Size) }

// Add adds a term to the ICRC of a packet.
func Add(packet []byte, t Term) {
	last := packet[len(packet)-Size:]
	le.PutUint32(last, le.Uint32(last)^uint32(t))
}

var noPayloads [64][]byte

// Residues finds, for up to 64 bare packets, the term that their headers must have if their ICRC is right.
func Residues(packets [][]byte, residues []Term) {
	for i, p := range packets {
		residues[i] = Term(le.Uint32(p[len(p)-Size:]))
	}
	SealBare(packets, noPayloads[:])
	for i, p := range packets {
		last := p[len(p)-Size:]
		stored, computed := residues[i], Term(le.Uint32(last))
		residues[i] = stored ^ computed
		le.PutUint32(last, uint32(stored))
	}
}

// Weights give the terms of the headers before bare packets of one size.
type Weights struct {
	packet  remainder // What the end of the headers is multiplied by.
	inverse remainder // Undoes what the ID and flags are multiplied by.
	flips   [17]Term  // Element k is the term of an ID that has its k+1 lowest bits set.
}

var weights = sync.OnceValue(func() *[MaxBare/4 + 1]Weights {
	all := new([MaxBare/4 + 1]Weights)
	const afterIdent = 8 * (-bareStart - identOffset)
	packet, ident, inverse := one, one.timesX(afterIdent), one.overX(afterIdent)
	for words := Size / 4; words < len(all); words++ {
		w := &all[words]
		w.packet, w.inverse = packet, inverse
		for k := range w.flips {
			w.flips[k] = Term(remainder(bits.ReverseBytes16(uint16(uint32(2)<<k - 1))).times(ident))
		}
		packet, ident, inverse = packet.timesX(32), ident.timesX(32), inverse.overX(32)
	}
	return all
})

// For returns the weights of a size.
func For(size int) *Weights { return &weights()[size/4] }

// Headers returns the term of an IP and a UDP header. It sets their variant fields to ones.
func (w *Weights) Headers(b []byte) Term {
	offsets, masks := variantFields(len(b) - udpSize)
	for i, at := range offsets[:2] {
		be.PutUint64(b[at:], be.Uint64(b[at:])|masks[i])
	}
	be.PutUint16(b[len(b)-2:], 0xffff)
	return Term(remainder(crc32.Update(icrcSeed, crc32.IEEETable, b) ^ blankSum).times(w.packet))
}

// ID returns what an IPv4 ID adds to the term of headers whose ID is 0.
func (w *Weights) ID(id uint16) (t Term) {
	for edges := id ^ id>>1; edges != 0; edges &= edges - 1 {
		t ^= w.flips[bits.TrailingZeros16(edges)]
	}
	return t
}

// Step returns the sum of the terms of an ID and the one before it.
func (w *Weights) Step(id uint16) Term { return w.flips[bits.TrailingZeros16(id)] }

// Solve returns the bits of an IPv4 header's ID and flags that have a term. Every term has a solution,
// so it checks a packet only as far as the caller knows which solutions are possible.
func (w *Weights) Solve(t Term) (id, flags uint16) {
	word := bits.ReverseBytes32(uint32(remainder(t).times(w.inverse)))
	return uint16(word >> 16), uint16(word)
}
