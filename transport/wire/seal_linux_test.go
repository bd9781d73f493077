package wire

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// fenced returns memory between two pages that fault.
func fenced(t *testing.T) []byte {
	t.Helper()
	page := os.Getpagesize()
	all, err := unix.Mmap(-1, 0, 4*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(all) })
	inner := all[page : 3*page : 3*page]
	if err := unix.Mprotect(inner, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	return inner
}

func TestSealWithStaysInsideFrameAndTail(t *testing.T) {
	frames, tails := fenced(t), fenced(t)
	_, _ = rand.NewChaCha8([32]byte{}).Read(tails)
	v4, v6 := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")
	for _, path := range []Path{{Src: v4, Dst: v4}, {Src: v6, Dst: v6}, {Src: v4, Dst: v4, VLAN: 5}, {Src: v6, Dst: v6, VLAN: 5}} {
		r := NewRoute(path)
		for n := 36; n <= 4132; n += 4 {
			for _, headers := range []int{12, 16, 28, 36} {
				size, length := r.Size()+n+icrcSize, n-headers
				for _, pair := range [][2][]byte{{frames[:size], tails[:length]}, {frames[len(frames)-size:], tails[len(tails)-length:]}} {
					frame, tail := pair[0], pair[1]
					clear(frame)
					var e Envelope
					if r.SealWith(frame, n, tail) != size || e.Open(frame) != nil || !bytes.Equal(e.Packet[headers:], tail) {
						t.Fatalf("%+v: a packet of %d bytes with %d of headers is sealed wrongly", path, n, headers)
					}
				}
			}
		}
	}
}
