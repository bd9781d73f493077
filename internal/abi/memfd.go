package abi

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// NewMemory makes shared memory that nobody can resize, and maps it. The caller closes the
// descriptor and unmaps the bytes.
func NewMemory(name string, size int) (fd int, mapping []byte, err error) {
	return newMemory(name, size, 0)
}

// NewReadOnlyMemory is NewMemory, but only the returned mapping can ever be written.
func NewReadOnlyMemory(name string, size int) (fd int, mapping []byte, err error) {
	return newMemory(name, size, unix.F_SEAL_FUTURE_WRITE)
}

func newMemory(name string, size, seals int) (int, []byte, error) {
	fd, err := unix.MemfdCreate("rxed-"+name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, nil, fmt.Errorf("make shared memory: %w; raise the limit on open files", err)
	}
	var mapping []byte
	if err = unix.Ftruncate(fd, int64(size)); err == nil {
		mapping, err = Map(fd, size)
	}
	if err == nil {
		if _, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL); err != nil {
			Unmap(mapping)
		}
	}
	if err != nil {
		CloseAll(fd)
		return -1, nil, fmt.Errorf("make %d bytes of shared memory: %w", size, err)
	}
	return fd, mapping, nil
}

// Map maps the start of shared memory for reading and writing.
func Map(fd, size int) ([]byte, error) {
	b, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes: %w; ask for less, or raise vm.max_map_count", size, err)
	}
	return b, nil
}

// Unmap releases a mapping, which may be nil.
func Unmap(mapping []byte) {
	if mapping != nil {
		_ = unix.Munmap(mapping) // It fails only for what is no mapping.
	}
}

// CloseAll closes descriptors that nothing was written to.
func CloseAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
