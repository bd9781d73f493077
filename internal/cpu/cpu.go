// Package cpu tells a polling thread where it runs, and lets it give way.
package cpu

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// An ID is the number of a CPU plus one, so that zeroed shared memory names none.
type ID uint32

// Yield lets another thread that is ready run on this CPU. It does not tell the Go scheduler,
// which would cost as much again.
func Yield() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

func askKernel() ID {
	var n uint32
	unix.RawSyscallNoError(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&n)), 0, 0)
	return ID(n + 1)
}
