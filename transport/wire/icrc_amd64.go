//go:build !purego

package wire

import (
	"hash/crc32"
	"math/bits"

	"golang.org/x/sys/cpu"
)

// The CRC is folded 16 bytes at a time by carry-less multiplication, with the variant fields masked
// in registers. Leading zeros do not change a CRC that starts from zero. So the first block starts
// early enough, in the Ethernet header, for the last to end with the packet, and has those bytes
// cleared: there is no tail to handle.

const (
	blockSize = 16
	// narrowLimit is the size above which hash/crc32 is faster than folding one block at a time.
	narrowLimit = 256
)

var (
	canFold     = cpu.X86.HasAVX && cpu.X86.HasPCLMULQDQ
	canFoldWide = canFold && cpu.X86.HasAVX2 && hasVPCLMULQDQ()
)

// A foldTable holds what icrc_amd64.s needs for one IP version and one lead.
type foldTable struct {
	keep [blockSize]byte     // Clears the lead.
	seed [blockSize]byte     // The CRC's starting state, over the first bytes after it.
	ones [5 * blockSize]byte // The variant fields.

	by16, by32, by128 [2]uint64 // Multipliers that move a block on by so many bytes.
	reduce            [2]uint64 // From 96 bits to 64.
	barrett           [2]uint64 // From 64 bits to 32: the polynomial's inverse, and itself.
}

// foldTables is indexed by IP version and by the lead in words.
var foldTables = func() (tables [2][blockSize / 4]foldTable) {
	for version, ipSize := range []int{ipv4Size, ipv6Size} {
		for words := range tables[version] {
			tables[version][words] = newFoldTable(ipSize, 4*words)
		}
	}
	return tables
}()

func newFoldTable(ipSize, lead int) foldTable {
	by := func(bytes int) [2]uint64 { return [2]uint64{powerOfX(8*bytes + 32), powerOfX(8*bytes - 32)} }
	t := foldTable{
		by16: by(16), by32: by(32), by128: by(128),
		reduce: [2]uint64{powerOfX(64)}, barrett: [2]uint64{inversePolynomial(), crc32.IEEE<<1 | 1},
	}
	for i := lead; i < blockSize; i++ {
		t.keep[i] = 0xff
	}
	le.PutUint32(t.seed[lead:], ^uint32(icrcSeed))
	offsets, masks := variantFields(ipSize)
	for i, at := range offsets {
		be.PutUint64(t.ones[lead+at:], masks[i])
	}
	return t
}

// powerOfX returns x^n modulo the CRC's polynomial, as 33 reflected bits.
func powerOfX(n int) uint64 {
	r := uint32(1) << 31
	for range n {
		r = r>>1 ^ r&1*crc32.IEEE
	}
	return uint64(r) << 1
}

// inversePolynomial returns x^64 divided by the polynomial, as 33 reflected bits.
func inversePolynomial() uint64 {
	var quotient uint64
	r := uint32(1) << 31
	for range 64 {
		quotient = quotient<<1 | uint64(r&1)
		r = r>>1 ^ r&1*crc32.IEEE
	}
	return bits.Reverse64(quotient) >> 31
}

// icrc computes the invariant CRC of a frame that ends with its pad.
func icrc(frame []byte, ipStart, ipSize int) uint32 {
	n := len(frame) - ipStart
	if !canFold || n%4 != 0 || n > narrowLimit && !canFoldWide {
		return portableICRC(frame[ipStart:], ipSize)
	}
	lead := -n & (blockSize - 1)
	return fold(frame[ipStart-lead:], &foldTables[ipSize/ipv6Size][lead/4], canFoldWide)
}

// fold takes a whole number of blocks, at least one.
//
//go:noescape
func fold(b []byte, t *foldTable, wide bool) uint32

func hasVPCLMULQDQ() bool
