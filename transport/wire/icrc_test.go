package wire

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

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
