package cm

import (
	"net/netip"

	"github.com/rxed/rxed/internal/abi"
)

// A codec moves fields between a structure and its bytes, in either direction, so that each layout
// is written down once. It writes only to bytes that are zero.
type codec struct {
	bytes []byte
	write bool
}

func (c codec) from(offset int) codec { return codec{c.bytes[offset:], c.write} }

type unsigned interface {
	~uint8 | ~uint16 | ~uint32 | ~uint64
}

// field moves a big-endian number of width bits. It starts in the byte at offset, after skip of
// that byte's highest bits.
func field[T unsigned](c codec, v *T, offset, skip, width int) {
	span := c.bytes[offset : offset+(skip+width+7)/8]
	shift, mask := 8*len(span)-skip-width, uint64(1)<<width-1
	if c.write {
		word := uint64(*v) & mask << shift
		for i := range span {
			span[len(span)-1-i] |= byte(word >> (8 * i))
		}
		return
	}
	var word uint64
	for _, b := range span {
		word = word<<8 | uint64(b)
	}
	*v = T(word >> shift & mask)
}

func (c codec) flag(v *bool, offset, skip int) {
	var bit uint8
	if *v {
		bit = 1
	}
	field(c, &bit, offset, skip, 1)
	*v = bit != 0
}

func (c codec) raw(v []byte, offset int) {
	if c.write {
		copy(c.bytes[offset:], v)
	} else {
		copy(v, c.bytes[offset:])
	}
}

func (c codec) gid(v *netip.Addr, offset int) {
	gid := abi.GIDOf(*v)
	c.raw(gid[:], offset)
	*v = gid.Addr()
}
