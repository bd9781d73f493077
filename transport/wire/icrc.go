package wire

import (
	"encoding/binary"
	"hash/crc32"
)

// icrcSeed is the CRC-32 of the eight 0xff bytes that stand for InfiniBand's local route header.
const icrcSeed = 0x2144df1c

var le = binary.LittleEndian

// In each function here, b runs from an IP header of ipSize bytes to the end of the ICRC.

func putICRC(b []byte, ipSize int) {
	le.PutUint32(b[len(b)-icrcSize:], icrc(b, ipSize))
}

func checkICRC(b []byte, ipSize int) bool {
	return le.Uint32(b[len(b)-icrcSize:]) == icrc(b, ipSize)
}

// icrc computes the invariant CRC: that of the packet with all ones in the fields that routers
// may change. It masks them in place and restores them, as one long CRC beats several short ones.
func icrc(b []byte, ipSize int) uint32 {
	// Each of three words holds some of the fields. The third spans the UDP checksum and
	// the BTH's congestion bits.
	const udpMask = 0xffff_0000_0000_ff00
	first, second, third := b, b[8:], b[ipSize+6:]
	firstMask, secondMask := uint64(0x00ff_0000_0000_0000), uint64(0xff00_ffff_0000_0000) // TOS; TTL, checksum
	if ipSize == ipv6Size {
		firstMask, secondMask = 0x0fff_ffff_0000_00ff, 0 // Class, flow label, hop limit
	}
	x, y, z := be.Uint64(first), be.Uint64(second), be.Uint64(third)
	be.PutUint64(first, x|firstMask)
	be.PutUint64(second, y|secondMask)
	be.PutUint64(third, z|udpMask)
	sum := crc32.Update(icrcSeed, crc32.IEEETable, b[:len(b)-icrcSize])
	be.PutUint64(first, x)
	be.PutUint64(second, y)
	be.PutUint64(third, z)
	return sum
}
