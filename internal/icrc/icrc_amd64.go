//go:build !purego

package icrc

import (
	"hash/crc32"
	"math/bits"
	"slices"

	"golang.org/x/sys/cpu"
)

// A CRC is linear: it is the sum of a packet's blocks, each multiplied without carry by a weight that
// depends only on its distance from the end. No product waits for another, and a block may be read
// from wherever it is: the headers from the frame, and the payload from its source. A long payload
// is first folded into one stride, which saves loading most of its weights.
//
// Leading zeros do not change a CRC that starts from zero. So the first block starts early enough,
// in the Ethernet header, for the last to end with the packet, and has that lead cleared.

const (
	blockSize  = 16
	pairSize   = 2 * blockSize
	strideSize = 4 * pairSize

	// The variant fields end within the IP header and the next variantSpan bytes. After those, the
	// assembly takes up to maxHeaders more bytes of headers, and up to maxRest bytes in all.
	variantSpan = 16
	maxHeaders  = 64
	maxRest     = 4096 + maxHeaders

	// Room for the lead, the IP header and variantSpan, in whole blocks.
	frontSize   = 5 * blockSize
	weightsSize = frontSize + maxRest
)

// An instructionSet names one build of the assembly's loop.
type instructionSet uint8

const (
	noAssembly     instructionSet = iota
	withAVX                       // Multiplies one block at a time.
	withAVX512                    // The same, and adds three blocks in one instruction.
	withVPCLMULQDQ                // Multiplies two blocks at a time.
	withBoth                      // Multiplies four.
)

// available lists what this processor can run, the fastest last.
func available() []instructionSet {
	sets := []instructionSet{noAssembly}
	if !cpu.X86.HasAVX || !cpu.X86.HasPCLMULQDQ {
		return sets
	}
	sets = append(sets, withAVX)
	if cpu.X86.HasAVX512VL {
		sets = append(sets, withAVX512)
	}
	if cpu.X86.HasAVX2 && hasVPCLMULQDQ() {
		sets = append(sets, withVPCLMULQDQ)
	}
	if cpu.X86.HasAVX512VL && hasVPCLMULQDQ() {
		sets = append(sets, withBoth)
	}
	return sets
}

var instructions = slices.Max(available())

type foldConstants struct {
	weights [weightsSize / blockSize][2]uint64 // The last is for the last block.
	stride  [2][2]uint64                       // The same for both blocks of a pair.
	barrett [2]uint64                          // The polynomial's inverse, and itself.
}

var folding = func() (c foldConstants) {
	weight := one.timesX(32)
	for i := len(c.weights) - 1; i >= 0; i-- {
		c.weights[i] = [2]uint64{weight.timesX(64).operand(), weight.operand()}
		weight = weight.timesX(8 * blockSize)
	}
	stride := [2]uint64{one.timesX(8*strideSize + 32).operand(), one.timesX(8*strideSize - 32).operand()}
	c.stride = [2][2]uint64{stride, stride}
	c.barrett = [2]uint64{inversePolynomial(), crc32.IEEE<<1 | 1}
	return c
}()

// A foldMask prepares the blocks of the headers, for one IP version and one lead.
type foldMask struct {
	ones [frontSize + maxHeaders + blockSize]byte // Sets the lead and the variant fields.
	flip [pairSize]byte                           // Then clears the lead, and adds the CRC's starting state after it.
}

// foldMasks has those of IPv4, IPv6 and bare packets, each by the lead in words.
var foldMasks = func() (masks [3][blockSize / 4]foldMask) {
	for words := range masks[0] {
		masks[0][words], masks[1][words] = newFoldMask(ipv4Size, 4*words), newFoldMask(ipv6Size, 4*words)
		masks[2][words] = masks[0][words]
		copy(masks[2][words].ones[4*words:], blankHeaders)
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

var _, _, _ = &instructions, &folding, &foldMasks // Only the assembly reads them.

// operand returns the 33 bits to multiply a reflected block by.
func (r remainder) operand() uint64 { return uint64(r) << 1 }

// inversePolynomial returns x^95 divided by the polynomial, as 64 reflected bits.
func inversePolynomial() uint64 {
	var quotient uint64
	r := one
	for range 95 {
		quotient = quotient<<1 | uint64(r&1)
		r = r.timesX(1)
	}
	return bits.Reverse64(quotient)
}

// seal and check take packets and payloads that are whole words, within the limits above. On meeting any
// other, they jump to sealInTwoPasses and checkPortably, which start again with the same arguments.
// Choosing in Go would add a call, which costs as much as half of a small frame.
//
//go:noescape
func seal(frames, payloads [][]byte, ipStart, ipSize int) (inOnePass bool)

//go:noescape
func check(frames [][]byte, ipStart, ipSize int) int

func sealInTwoPasses(frames, payloads [][]byte, ipStart, ipSize int) (inOnePass bool) {
	for i, frame := range frames {
		if len(payloads[i]) == 0 {
			sealPortably(frame, ipStart, ipSize)
			continue
		}
		copyPayload(frame, payloads[i])
		seal(frames[i:i+1], [][]byte{nil}, ipStart, ipSize)
	}
	return false
}

var _, _ = sealInTwoPasses, checkPortably // Only the assembly calls them.

func hasVPCLMULQDQ() bool
