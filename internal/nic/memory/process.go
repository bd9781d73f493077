package memory

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

// A Process is a client's address space, reached through the /proc/self/mem that the client opened.
// That needs no privilege here, and ends when the client exits or runs another program.
//
// A copy takes as long as the client's page fault would, so none is made under a lock that other
// shards need.
type Process struct{ fd int }

// NewProcess takes over a descriptor, unless it returns an error. It keeps out every other file, whose
// writes might be judged by the daemon's privileges.
func NewProcess(fd int) (*Process, error) {
	var fs unix.Statfs_t
	name, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	if err != nil || !strings.HasSuffix(name, "/mem") || unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.PROC_SUPER_MAGIC {
		return nil, abi.Refuse(unix.EINVAL, "the descriptor is not a process's memory; pass /proc/self/mem")
	}
	return &Process{fd}, nil
}

// Close releases the descriptor.
func (p *Process) Close() { abi.CloseAll(p.fd) }

func (p *Process) read(b []byte, addr uint64) bool {
	n, _ := unix.Pread(p.fd, b, int64(addr))
	return n == len(b)
}

func (p *Process) write(b []byte, addr uint64) bool {
	n, _ := unix.Pwrite(p.fd, b, int64(addr))
	return n == len(b)
}

// store is write for bytes that may end a message. The kernel promises no order within one copy, and
// the tail must not announce a message that has a hole.
func (p *Process) store(b []byte, addr uint64, last bool) bool {
	body := len(b) - tailSize
	if !last || body <= 0 {
		return p.write(b, addr)
	}
	return p.write(b[:body], addr) && p.write(b[body:], addr+uint64(body))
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
