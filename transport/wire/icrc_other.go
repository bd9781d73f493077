//go:build !amd64 || purego

package wire

func icrc(frame []byte, ipStart, ipSize int) uint32 { return portableICRC(frame[ipStart:], ipSize) }
