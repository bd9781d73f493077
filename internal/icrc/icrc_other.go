//go:build !amd64 || purego

package icrc

func icrc(frame []byte, ipStart, ipSize int) uint32 { return portableICRC(frame[ipStart:], ipSize) }

func copyAndICRC(frame, tail []byte, ipStart, ipSize int) uint32 {
	copy(frame[len(frame)-len(tail):], tail)
	return icrc(frame, ipStart, ipSize)
}
