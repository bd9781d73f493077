//go:build race

package verbs

// copyUnseen copies as the device would, out of the race detector's sight: one goroutine may deliver
// another's message. The built-in copy is watched even in a function that is not.
//
//go:norace
func copyUnseen(dst, src []byte) {
	for i := range min(len(dst), len(src)) {
		dst[i] = src[i]
	}
}
