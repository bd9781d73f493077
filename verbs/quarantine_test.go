package verbs

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

func TestTheQuarantineIsBounded(t *testing.T) {
	page := os.Getpagesize()
	for name, c := range map[string]struct {
		size, added, maxPages, kept int
	}{
		"in count":        {size: 1, added: quarantineRanges + 10, maxPages: 2 * quarantineRanges, kept: quarantineRanges},
		"in whole pages":  {size: page + 1, added: 10, maxPages: 9, kept: 4},
		"for a huge size": {size: 10 * page, added: 1, maxPages: 9, kept: 0},
	} {
		t.Run(name, func(t *testing.T) {
			var q quarantine
			mappings := make([][]byte, c.added)
			for i := range mappings {
				var err error
				if mappings[i], err = unix.Mmap(-1, 0, c.size, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
					t.Fatal(err)
				}
			}
			for _, m := range mappings {
				q.add(m, uint64(c.maxPages*page))
			}
			if len(q.ranges) != c.kept {
				t.Errorf("it holds %d ranges, want %d", len(q.ranges), c.kept)
			}
			for i, m := range mappings {
				// Munmap refuses a slice that it has been given before.
				if kept, want := unix.Munmap(m) == nil, i >= c.added-c.kept; kept != want {
					t.Fatalf("range %d at %#x is reserved: %v, want %v", i, abi.AddressOf(m), kept, want)
				}
			}
		})
	}
}
