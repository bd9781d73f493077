//go:build !amd64 || purego

package icrc

func seal(frames, payloads [][]byte, ipStart, ipSize int) {
	for i, frame := range frames {
		copyPayload(frame, payloads[i])
		sealPortably(frame, ipStart, ipSize)
	}
}

func check(frames [][]byte, ipStart, ipSize int) int { return checkPortably(frames, ipStart, ipSize) }
