package icrc

import (
	"bytes"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

// guarded returns memory between two pages that fault. The race detector does not watch it.
func guarded(t *testing.T) []byte {
	t.Helper()
	page := os.Getpagesize()
	all, err := unix.Mmap(-1, 0, 4*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		t.Cleanup(func() { _ = unix.Munmap(all) })
		err = unix.Mprotect(all[page:3*page], unix.PROT_READ|unix.PROT_WRITE)
	}
	if err != nil {
		t.Fatal(err)
	}
	return all[page : 3*page]
}

func TestEveryLengthMatchesPortableBetweenGuardPages(t *testing.T) {
	forEachImplementation(t, func(t *testing.T) {
		umem, source, contents := guarded(t), guarded(t), randomBytes(2*longest)
		for _, l := range layouts {
			for n := range longest {
				want := l.sealed(contents[n%64:][:l.headers()+n])
				// The payload is in place, or follows the BTH, or other headers, or has the BTH in it.
				for _, size := range []int{0, n, max(0, n-n/16%24*4), max(0, n-n%7), n + bthSize} {
					for _, at := range [][2][]byte{{umem[:len(want)], source[:size]}, {umem[len(umem)-len(want):], source[len(source)-size:]}} {
						frames, payloads := at[:1], at[1:]
						copy(payloads[0], unseal(frames[0], want, size))
						Seal(frames, payloads, l.ipStart, l.ipSize)
						if Check(frames, l.ipStart, l.ipSize) != 1 || !bytes.Equal(frames[0], want) {
							t.Fatalf("%+v, %d bytes after the BTH, %d to copy: the frame is refused, or differs from the portable code's", l, n, size)
						}
					}
				}
			}
		}
	})
}

func TestICRCIsRightForTheCopyOfAChangingPayload(t *testing.T) {
	forEachImplementation(t, func(t *testing.T) {
		l, source := layouts[0], guarded(t)[:512]
		var stop atomic.Bool
		var writer sync.WaitGroup
		defer writer.Wait()
		defer stop.Store(true)
		writer.Go(func() {
			for i := 0; !stop.Load(); i++ {
				source[i*61%len(source)]++
			}
		})
		buffer := make([]byte, l.headers()+len(source)+Size)
		for i := range 50_000 {
			n := i % len(source) &^ 3
			frames := [][]byte{buffer[:l.headers()+n+Size]}
			Seal(frames, [][]byte{source[:n]}, l.ipStart, l.ipSize)
			if Check(frames, l.ipStart, l.ipSize) != 1 {
				t.Fatalf("the ICRC does not fit the copy of %d bytes", n)
			}
		}
	})
}
