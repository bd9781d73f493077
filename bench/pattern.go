package bench

import (
	"encoding/binary"
	"fmt"
)

// A label names a message, and decides its bytes. Those of another message, or of another place in
// the same one, are unrelated.
type label struct {
	from role // Whose memory the bytes come from.
	lane int
	n    uint64
}

func (l label) String() string { return fmt.Sprintf("message %d on QP %d of the test", l.n, l.lane) }

// scramble maps numbers one to one to numbers that look random.
func scramble(x uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15 // 2^64 over the golden ratio.
	x = (x + 1) * odd
	x = (x ^ x>>32) * odd
	return x ^ x>>32
}

// seed returns the number that, scrambled, is the message's first word. The rest count up from it.
func (l label) seed() uint64 { return scramble(uint64(l.from)<<63 | uint64(l.lane)<<laneShift | l.n) }

// atomicWords returns what the target of an atomic holds before and after it.
func (l label) atomicWords() (before, after uint64) {
	var b [2 * atomicSize]byte
	fillPattern(b[:], l)
	return binary.NativeEndian.Uint64(b[:]), binary.NativeEndian.Uint64(b[atomicSize:])
}

func fillPattern(b []byte, l label) {
	x := l.seed()
	for ; len(b) >= 8; b, x = b[8:], x+1 {
		binary.LittleEndian.PutUint64(b, scramble(x))
	}
	for i := range b {
		b[i] = byte(scramble(x) >> (8 * i))
	}
}

// patternByte returns byte i of a message.
func patternByte(l label, i int) byte { return byte(scramble(l.seed()+uint64(i/8)) >> (i % 8 * 8)) }

// firstWrong returns the index of the first byte that is not the message's, or -1.
func firstWrong(b []byte, l label) int {
	i := 0
	for x := l.seed(); i+8 <= len(b) && binary.LittleEndian.Uint64(b[i:]) == scramble(x); x++ {
		i += 8
	}
	for ; i < len(b); i++ {
		if b[i] != patternByte(l, i) {
			return i
		}
	}
	return -1
}

func checkPattern(b []byte, l label) error {
	if i := firstWrong(b, l); i >= 0 {
		return fmt.Errorf("verify: byte %d of %v is %#02x, not %#02x", i, l, b[i], patternByte(l, i))
	}
	return nil
}
