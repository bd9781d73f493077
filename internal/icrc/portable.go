package icrc

import "hash/crc32"

// icrcSeed is the CRC-32 of the eight 0xff bytes that stand for InfiniBand's local route header.
const icrcSeed = 0x2144df1c

// variantFields returns, for the three words that hold them, the offsets from the IP header and
// the bits of the fields that routers may change. The ICRC takes those bits as ones.
func variantFields(ipSize int) (offsets [3]int, masks [3]uint64) {
	const udpMask = 0xffff_0000_0000_ff00 // The UDP checksum, and the BTH's congestion bits.
	offsets = [3]int{0, 8, ipSize + 6}
	if ipSize == ipv6Size {
		return offsets, [3]uint64{0x0fff_ffff_0000_00ff, 0, udpMask} // Class, flow label, hop limit.
	}
	return offsets, [3]uint64{0x00ff_0000_0000_0000, 0xff00_ffff_0000_0000, udpMask} // TOS; TTL, checksum.
}

// portableICRC computes the invariant CRC of b, which runs from the IP header to the pad. It masks
// in place and restores, as one long CRC beats several short ones.
func portableICRC(b []byte, ipSize int) uint32 {
	offsets, masks := variantFields(ipSize)
	if short := offsets[2] + 8 - len(b); short > 0 { // A forged packet may end inside its BTH.
		offsets[2], masks[2] = offsets[2]-short, masks[2]>>(8*short)
	}
	var saved [3]uint64
	for i, at := range offsets {
		saved[i] = be.Uint64(b[at:])
		be.PutUint64(b[at:], saved[i]|masks[i])
	}
	sum := crc32.Update(icrcSeed, crc32.IEEETable, b)
	for i, at := range offsets {
		be.PutUint64(b[at:], saved[i])
	}
	return sum
}

func copyPayload(frame, payload []byte) { copy(frame[len(frame)-Size-len(payload):], payload) }

func sealPortably(frame []byte, ipStart, ipSize int) {
	end := len(frame) - Size
	if ipStart != bareStart {
		le.PutUint32(frame[end:], portableICRC(frame[ipStart:end], ipSize))
		return
	}
	const congestionBits = 4 // The offset of the BTH's one variant byte.
	saved := frame[congestionBits]
	frame[congestionBits] = 0xff
	le.PutUint32(frame[end:], crc32.Update(blankSum, crc32.IEEETable, frame[:end]))
	frame[congestionBits] = saved
}

func checkPortably(frames [][]byte, ipStart, ipSize int) int {
	for i, frame := range frames {
		end := len(frame) - Size
		if portableICRC(frame[ipStart:end], ipSize) != le.Uint32(frame[end:]) {
			return i
		}
	}
	return len(frames)
}
