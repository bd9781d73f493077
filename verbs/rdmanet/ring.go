package rdmanet

import (
	"os"

	"golang.org/x/sys/unix"
)

// A ring holds the latest bytes of an endless sequence. Its size is a power of two.
type ring []byte

func (r ring) offset(position int64) int { return int(position) & (len(r) - 1) }

// span returns up to n bytes at a position, without wrapping.
func (r ring) span(position int64, n int) []byte {
	rest := r[r.offset(position):]
	return rest[:min(n, len(rest))]
}

// discard gives the kernel back the pages that lie wholly between two positions.
func (r ring) discard(from, to int64) {
	page := int64(os.Getpagesize())
	for from, to = (from+page-1)&-page, to&-page; from < to; {
		pages := r.span(from, int(to-from))
		_ = unix.Madvise(pages, unix.MADV_REMOVE) // Pages that are locked just stay.
		from += int64(len(pages))
	}
}
