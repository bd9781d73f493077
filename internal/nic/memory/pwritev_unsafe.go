package memory

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func iovec(b []byte) unix.Iovec { return unix.Iovec{Base: unsafe.SliceData(b), Len: uint64(len(b))} }

// pwritev returns how many bytes it has written. That of package unix would allocate for a long list.
func pwritev(fd int, segments []unix.Iovec, offset uint64) int {
	n, _, _ := unix.Syscall6(unix.SYS_PWRITEV, uintptr(fd), uintptr(unsafe.Pointer(&segments[0])), uintptr(len(segments)), uintptr(offset), 0, 0)
	return max(0, int(n))
}
