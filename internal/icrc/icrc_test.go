package icrc

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
)

const ethernetSize, vlanSize, udpSize, bthSize = 14, 4, 8, 12

func TestFastICRCMatchesPortableAtEveryLength(t *testing.T) { checkICRCs(t) }

func checkICRCs(t *testing.T) {
	t.Helper()
	random := rand.NewChaCha8([32]byte{})
	for _, ipSize := range []int{ipv4Size, ipv6Size} {
		for _, ipStart := range []int{ethernetSize, ethernetSize + vlanSize} {
			for n := ipSize + udpSize + bthSize; n <= 4300; n++ {
				frame := make([]byte, ipStart+n)
				_, _ = random.Read(frame)
				if got, want := icrc(frame, ipStart, ipSize), portableICRC(frame[ipStart:], ipSize); got != want {
					t.Fatalf("%d bytes from an IP header of %d at %d: got %#x, want %#x", n, ipSize, ipStart, got, want)
				}
				// Headers of each length come before the tail, and some are longer than any real one.
				tailStart := min(ipStart+ipSize+udpSize+bthSize+n%150, len(frame))
				partial := append(bytes.Clone(frame[:tailStart]), make([]byte, len(frame)-tailStart)...)
				got := copyAndICRC(partial, bytes.Clone(frame[tailStart:]), ipStart, ipSize)
				if got != icrc(frame, ipStart, ipSize) || !bytes.Equal(partial, frame) {
					t.Fatalf("%d bytes from an IP header of %d at %d: copying from %d on changes frame or ICRC", n, ipSize, ipStart, tailStart)
				}
			}
		}
	}
}

func BenchmarkICRC(b *testing.B) {
	for _, n := range []int{44, 120, 1064, 4136} {
		frame := make([]byte, ethernetSize+n)
		b.Run(fmt.Sprint("fast/", n), func(b *testing.B) {
			for b.Loop() {
				icrc(frame, ethernetSize, ipv4Size)
			}
		})
		b.Run(fmt.Sprint("portable/", n), func(b *testing.B) {
			for b.Loop() {
				portableICRC(frame[ethernetSize:], ipv4Size)
			}
		})
	}
}
