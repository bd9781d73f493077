package memory

import (
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

// A Process is a client's address space. The way there that always works is the /proc/self/mem that the
// client opened, which needs no privilege here, and ends when the client exits or runs another program.
// Two ways are faster: by its pid (guard.go), and through its own library (delivery.go).
//
// A copy takes as long as the client's page fault would, so none is made under a lock that shards need
// for other clients.
type Process struct {
	fd         int
	guard      atomic.Pointer[guard]
	deliveries atomic.Pointer[deliveries]
}

// NewProcess takes over a descriptor, unless it returns an error. It keeps out every other file, whose
// writes might be judged by the daemon's privileges.
func NewProcess(fd int) (*Process, error) {
	var fs unix.Statfs_t
	name, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	if err != nil || !strings.HasSuffix(name, "/mem") || unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.PROC_SUPER_MAGIC {
		return nil, abi.Refuse(unix.EINVAL, "the descriptor is not a process's memory; pass /proc/self/mem")
	}
	return &Process{fd: fd}, nil
}

// Close releases the descriptor.
func (p *Process) Close() { abi.CloseAll(p.fd) }

// Way names how large copies are made. The process may be nil, and then has none.
func (p *Process) Way() string {
	switch {
	case p == nil:
		return ""
	case p.guard.Load() != nil:
		return "process_vm"
	}
	return "proc_mem"
}

// SealedSize returns the size of a memfd that cannot fault under the device: one that cannot shrink,
// and is not of huge pages, which can run out.
func SealedSize(fd int) (int, error) {
	var fs unix.Statfs_t
	var stat unix.Stat_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 || unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.TMPFS_MAGIC ||
		unix.Fstat(fd, &stat) != nil || stat.Size == 0 {
		return 0, abi.Refuse(unix.EINVAL, "an allocated region needs a memfd of ordinary pages that is not empty; seal it with F_SEAL_SHRINK")
	}
	return int(stat.Size), nil
}
