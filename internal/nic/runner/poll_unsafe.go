package runner

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The runtime keeps these two for use by other packages: see go.dev/issue/67401.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// ppollWithoutP hands the caller's P back to the scheduler before it sleeps. Between the runtime's
// two calls, nothing may grow the stack or enter the race detector.
//
//go:nosplit
//go:norace
//go:nocheckptr
func ppollWithoutP(fds []unix.PollFd, timeout *unix.Timespec) {
	entersyscallblock()
	_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(unsafe.SliceData(fds))), uintptr(len(fds)), uintptr(unsafe.Pointer(timeout)), 0, 0, 0)
	exitsyscall()
}
