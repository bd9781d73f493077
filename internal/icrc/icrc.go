// Package icrc makes and checks the invariant CRC of RoCEv2 frames (IBA annex A17.3.3).
//
// A frame has its IP header at ipStart, which is at least 14. That header has ipSize bytes, 20 or 40,
// and is followed by at least a UDP header, a BTH and the ICRC, with which the frame ends.
package icrc

import "encoding/binary"

// Size is the size of an ICRC.
const Size = 4

const (
	ipv4Size = 20
	ipv6Size = 40
	udpSize  = 8
)

var (
	be = binary.BigEndian
	le = binary.LittleEndian
)

// Seal writes the ICRC into the last four bytes of each frame. payloads[i] is nil, or holds the bytes
// that belong just before the ICRC of frames[i] and are not there yet: Seal copies them in, and the
// ICRC is right for the copy even if the source changes meanwhile.
func Seal(frames, payloads [][]byte, ipStart, ipSize int) {
	seal(frames, payloads[:len(frames)], ipStart, ipSize)
}

// Check returns how many frames, from the first, have the right ICRC. It may write to the frames
// while it does, and leaves them as they were.
func Check(frames [][]byte, ipStart, ipSize int) int { return check(frames, ipStart, ipSize) }
