package rdmanet

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A mapping is a second view of a region's memory. Closing the device unmaps the first, and must
// not pull the memory from under a Read or Write in progress.
type mapping []byte

func mapAgain(shared []byte) (mapping, error) {
	// An old size of 0 makes mremap duplicate a shared mapping.
	p, err := unix.MremapPtr(unsafe.Pointer(unsafe.SliceData(shared)), 0, nil, uintptr(len(shared)), unix.MREMAP_MAYMOVE)
	if err != nil {
		return nil, fmt.Errorf("map a ring: %w; raise vm.max_map_count, or close some connections", err)
	}
	return unsafe.Slice((*byte)(p), len(shared)), nil
}

func (m mapping) Close() error {
	return unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(m)), uintptr(len(m)))
}
