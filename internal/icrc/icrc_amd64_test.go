//go:build !purego

package icrc

import "testing"

// forEachImplementation runs a test with each instruction set that this processor has.
func forEachImplementation(t *testing.T, test func(*testing.T)) {
	defer func(was instructionSet) { instructions = was }(instructions)
	for _, instructions = range available() {
		t.Run([]string{"portable", "AVX", "AVX512", "VPCLMULQDQ", "both"}[instructions], test)
	}
}

// The portable code gives the same results, and so would hide assembly that refused good frames.
func TestAssemblyTakesEveryValidPacket(t *testing.T) {
	forEachImplementation(t, func(t *testing.T) {
		const maxExtensions, maxPayload = 32, 4096 // XRCETH and AtomicETH.
		want := instructions != noAssembly
		buffer, source := randomBytes(2*maxPayload), randomBytes(maxPayload)
		for _, l := range layouts {
			for extensions := 0; extensions <= maxExtensions; extensions += 4 {
				for n := 0; n <= maxPayload; n += 4 {
					frames := [][]byte{buffer[:l.headers()+extensions+n+Size]}
					withCopy := seal(frames, [][]byte{source[:n]}, l.ipStart, l.ipSize)
					inPlace := seal(frames, [][]byte{nil}, l.ipStart, l.ipSize)
					if withCopy != want || inPlace != want {
						t.Fatalf("%+v, %d bytes of extension headers and %d of payload: taken with a copy %t, in place %t",
							l, extensions, n, withCopy, inPlace)
					}
				}
			}
		}
	})
}
