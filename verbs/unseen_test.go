package verbs

import (
	"sync"
	"testing"
)

// A program's goroutines are ordered by the device, which the race detector cannot see.
func TestTheLibrarysCopiesAreNoRace(t *testing.T) {
	buffer := make([]byte, 4)
	var copies sync.WaitGroup
	for range 2 {
		copies.Go(func() { tryCopy(buffer, []byte("same")) })
	}
	copies.Wait()
	if string(buffer) != "same" {
		t.Errorf("the buffer holds %q", buffer)
	}
}
