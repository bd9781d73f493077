package icrc

import "hash/crc32"

// A remainder is a polynomial modulo the CRC's, with its bits reflected.
type remainder uint32

const one remainder = 1 << 31

// timesX multiplies by x to the power of n.
func (r remainder) timesX(n int) remainder {
	for range n {
		r = r>>1 ^ r&1*crc32.IEEE
	}
	return r
}

// overX divides by x to the power of n.
func (r remainder) overX(n int) remainder {
	for range n {
		r = r<<1 ^ r>>31*(crc32.IEEE<<1&0xffff_ffff|1)
	}
	return r
}

// times multiplies two remainders: without carry, and then by reducing the upper half.
func (r remainder) times(s remainder) remainder {
	// Integer products of every fourth bit have room for their carries, which the masks then drop.
	const m0, m1, m2, m3 = 0x1111_1111_1111_1111, 0x2222_2222_2222_2222, 0x4444_4444_4444_4444, 0x8888_8888_8888_8888
	a0, a1, a2, a3 := uint64(r)&m0, uint64(r)&m1, uint64(r)&m2, uint64(r)&m3
	b0, b1, b2, b3 := uint64(s)&m0, uint64(s)&m1, uint64(s)&m2, uint64(s)&m3
	product := ((a0*b0^a1*b3^a2*b2^a3*b1)&m0 | (a0*b1^a1*b0^a2*b3^a3*b2)&m1 |
		(a0*b2^a1*b1^a2*b0^a3*b3)&m2 | (a0*b3^a1*b2^a2*b1^a3*b0)&m3) << 1
	upper := uint32(product)
	for range 4 {
		upper = upper>>8 ^ crc32.IEEETable[byte(upper)]
	}
	return remainder(upper) ^ remainder(product>>32)
}
