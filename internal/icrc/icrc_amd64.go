//go:build !purego

package icrc

import (
	"hash/crc32"
	"math/bits"

	"golang.org/x/sys/cpu"
)

// A CRC is linear: it is the sum of a packet's blocks, each multiplied without carry by a weight that
// depends only on its distance from the end. No product waits for another, which is what makes short
// packets fast. A long packet is first folded into a short one, a stride at a time.
//
// Leading zeros do not change a CRC that starts from zero. So the first block starts early enough,
// in the Ethernet header, for the last to end with the packet, and has that lead cleared.

const (
	blockSize  = 16
	strideSize = 128
	shortLimit = 2 * strideSize
)

var (
	canFold     = cpu.X86.HasAVX && cpu.X86.HasPCLMULQDQ
	canFoldWide = canFold && cpu.X86.HasAVX2 && hasVPCLMULQDQ() // Two blocks at once.
)

type foldConstants struct {
	weights [shortLimit / blockSize][2]uint64 // The last is for the last block.
	stride  [2]uint64
	barrett [2]uint64 // The polynomial's inverse, and itself.
}

var folding = func() (c foldConstants) {
	for i := range c.weights {
		after := 8 * (shortLimit - (i+1)*blockSize) // In bits.
		c.weights[i] = [2]uint64{powerOfX(after + 96), powerOfX(after + 32)}
	}
	c.stride = [2]uint64{powerOfX(8*strideSize + 32), powerOfX(8*strideSize - 32)}
	c.barrett = [2]uint64{inversePolynomial(), crc32.IEEE<<1 | 1}
	return c
}()

var _ = &folding // Only the assembly reads it.

// A foldMask prepares the first blocks, for one IP version and one lead.
type foldMask struct {
	ones [shortLimit]byte // Sets the lead and the variant fields.
	flip [blockSize]byte  // Then clears the lead, and adds the CRC's starting state after it.
}

// foldMasks is indexed by IP version and by the lead in words.
var foldMasks = func() (masks [2][blockSize / 4]foldMask) {
	for version, ipSize := range []int{ipv4Size, ipv6Size} {
		for words := range masks[version] {
			masks[version][words] = newFoldMask(ipSize, 4*words)
		}
	}
	return masks
}()

func newFoldMask(ipSize, lead int) (m foldMask) {
	for i := range lead {
		m.ones[i], m.flip[i] = 0xff, 0xff
	}
	le.PutUint32(m.flip[lead:], ^uint32(icrcSeed))
	offsets, masks := variantFields(ipSize)
	for i, at := range offsets {
		be.PutUint64(m.ones[lead+at:], masks[i])
	}
	return m
}

// powerOfX returns x^n modulo the CRC's polynomial, as 33 reflected bits.
func powerOfX(n int) uint64 {
	r := uint32(1) << 31
	for range n {
		r = r>>1 ^ r&1*crc32.IEEE
	}
	return uint64(r) << 1
}

// inversePolynomial returns x^95 divided by the polynomial, as 64 reflected bits.
func inversePolynomial() uint64 {
	var quotient uint64
	r := uint32(1) << 31
	for range 95 {
		quotient = quotient<<1 | uint64(r&1)
		r = r>>1 ^ r&1*crc32.IEEE
	}
	return bits.Reverse64(quotient)
}

// icrc computes the invariant CRC of a frame that ends with its pad.
func icrc(frame []byte, ipStart, ipSize int) uint32 {
	n := len(frame) - ipStart
	if n%4 != 0 || !canFoldWide && (!canFold || n > shortLimit) {
		return portableICRC(frame[ipStart:], ipSize)
	}
	return fold(&frame[ipStart], n, masksFor(ipSize), nil)
}

// copyAndICRC is icrc for a frame whose last bytes are still in tail. Multiplying leaves the
// processor time to bring them along.
func copyAndICRC(frame, tail []byte, ipStart, ipSize int) uint32 {
	n, tailStart := len(frame)-ipStart, len(frame)-len(tail)
	lead := -n & (blockSize - 1)
	first, left := ipStart-lead+strideSize-tailStart, (n+lead)%strideSize // In tail, around what fold fetches.
	if n%4 != 0 || !canFoldWide || n <= shortLimit || first < 0 || len(tail) == 0 {
		copy(frame[tailStart:], tail)
		return icrc(frame, ipStart, ipSize)
	}
	copy(frame[tailStart:], tail[:first])
	copy(frame[len(frame)-left:], tail[len(tail)-left:])
	return fold(&frame[ipStart], n, masksFor(ipSize), &tail[first])
}

func masksFor(ipSize int) *[blockSize / 4]foldMask {
	if ipSize == ipv6Size {
		return &foldMasks[1]
	}
	return &foldMasks[0]
}

// fold takes a packet of n bytes, which are whole words, and few unless canFoldWide. It reads the
// lead before them too. If from is not nil, the whole strides after the first are copied from there.
//
//go:noescape
func fold(ip *byte, n int, masks *[blockSize / 4]foldMask, from *byte) uint32

func hasVPCLMULQDQ() bool
