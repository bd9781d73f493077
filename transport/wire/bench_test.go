package wire

import (
	"net/netip"
	"strconv"
	"testing"
)

// BenchmarkFrame takes one frame at a time, as a device does when latency matters.
func BenchmarkFrame(b *testing.B) {
	const headers = 16
	addr := netip.MustParseAddr("192.0.2.1")
	for _, size := range []int{0, 8, 76, 1024} {
		r, frame, payload := NewRoute(Path{Src: addr, Dst: addr}), make([]byte, 2048), make([]byte, size)
		frame = frame[:r.Seal(frame, headers+size)]
		b.Run("Seal/"+strconv.Itoa(size), func(b *testing.B) {
			for b.Loop() {
				r.Seal(frame, headers+size)
			}
		})
		b.Run("SealWith/"+strconv.Itoa(size), func(b *testing.B) {
			for b.Loop() {
				r.SealWith(frame, headers+size, payload)
			}
		})
		b.Run("Open/"+strconv.Itoa(size), func(b *testing.B) {
			var e Envelope
			for b.Loop() {
				if err := e.Open(frame); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
