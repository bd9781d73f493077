package verbs

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

// A quarantine keeps the addresses of closed regions out of use, so that a slice that the program
// still has faults. The kernel would give them to the very next mapping.
type quarantine struct {
	mu     sync.Mutex
	ranges [][]byte // The oldest is first.
	bytes  uint64
}

var closedRegions quarantine

// quarantineRanges is a quarter of the mappings that a process may have by default.
const quarantineRanges = 1 << 14

// quarantineBytes returns how much address space the quarantine may take.
func quarantineBytes() uint64 {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_AS, &limit) // It fails only for a bad argument.
	return min(64<<30, limit.Cur/16)
}

// add takes over a mapping and frees its memory. The oldest ranges leave to make room.
func (q *quarantine) add(mapping []byte, maxBytes uint64) {
	if addressSpace(mapping) > maxBytes || reserve(mapping) != nil {
		abi.Unmap(mapping)
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ranges, q.bytes = append(q.ranges, mapping), q.bytes+addressSpace(mapping)
	for len(q.ranges) > quarantineRanges || q.bytes > maxBytes {
		oldest := q.ranges[0]
		q.ranges, q.bytes = q.ranges[1:], q.bytes-addressSpace(oldest)
		abi.Unmap(oldest)
	}
}

// addressSpace returns the size of a mapping, which consists of whole pages.
func addressSpace(mapping []byte) uint64 {
	page := unix.Getpagesize()
	return uint64((len(mapping) + page - 1) / page * page)
}

// reserve replaces a mapping, in one step, by one that has no memory and allows no access.
func reserve(mapping []byte) error {
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(unsafe.SliceData(mapping)), uintptr(len(mapping)),
		unix.PROT_NONE, unix.MAP_FIXED|unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	return err
}
