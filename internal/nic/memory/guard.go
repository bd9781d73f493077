package memory

import (
	"encoding/binary"
	"errors"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

// A guard is a page that only the client's present program has. A pid outlives exec and is used again.
// But process_vm_readv and process_vm_writev take the address space once, and stop at the first piece
// that is not mapped, so a first piece in the guard keeps them out of every other program.
type guard struct {
	pid int
	abi.GuardRequest
}

// storesAreOrdered says that other cores see the kernel's copies of two local pieces in order. Elsewhere
// only remote pieces have a barrier between them.
const storesAreOrdered = runtime.GOARCH == "amd64"

// vectors are the arguments of one call.
type vectors struct {
	local  []unix.Iovec
	remote []unix.RemoteIovec
	word   [wordSize]byte // From or for the guard.
}

// start begins a call with a word of the guard.
func (v *vectors) start(addr uint64) {
	v.local, v.remote = v.local[:0], v.remote[:0]
	v.add(&piece{data: v.word[:], addr: addr})
}

// add extends the last remote piece where it can, since the kernel looks up the pages of each.
func (v *vectors) add(p *piece) {
	v.local = append(v.local, iovec(p.data))
	if last := len(v.remote) - 1; last > 0 && uint64(v.remote[last].Base)+uint64(v.remote[last].Len) == p.addr && (storesAreOrdered || !p.tail) {
		v.remote[last].Len += len(p.data)
		return
	}
	v.remote = append(v.remote, unix.RemoteIovec{Base: uintptr(p.addr), Len: len(p.data)})
}

// UseGuard has the process reached by its pid from now on, if the kernel allows that. The caller makes sure
// that the pid's user could do no less by itself than the daemon can.
func (p *Process) UseGuard(pid int, r abi.GuardRequest) error {
	var v vectors
	if n, _ := unix.Pread(p.fd, v.word[:], int64(r.Addr)); n != wordSize || binary.NativeEndian.Uint64(v.word[:]) != r.Value {
		return abi.Refuse(unix.EINVAL, "the guard is not in the attached memory; map it first")
	}
	clear(v.word[:])
	v.start(r.Addr)
	_, err := unix.ProcessVMReadv(pid, v.local, v.remote, 0)
	if err == nil && binary.NativeEndian.Uint64(v.word[:]) != r.Value {
		err = errors.New("the pid is that of another program")
	}
	if err != nil {
		return abi.Refuse(unix.EPERM, "large copies go the slower way, through /proc/self/mem, since process_vm_readv fails: %v; "+
			"keep the program dumpable and in rxed's PID namespace", err)
	}
	p.guard.Store(&guard{pid, r})
	return nil
}

// readByPID reports whether it has filled dst.
func (c *Copier) readByPID(p *Process, dst []byte, addr uint64) bool {
	g, v := p.guard.Load(), &c.vectors
	if g == nil {
		return false
	}
	v.start(g.Addr)
	v.add(&piece{data: dst, addr: addr})
	n, err := unix.ProcessVMReadv(g.pid, v.local, v.remote, 0)
	return c.pastGuard(p, n, err) == len(dst) && binary.NativeEndian.Uint64(v.word[:]) == g.Value
}

// writeByPID returns how many bytes it has written.
func (c *Copier) writeByPID(p *Process, pieces []piece) int {
	g, v := p.guard.Load(), &c.vectors
	if g == nil {
		return 0
	}
	clear(v.word[:])
	v.start(g.Addr + wordSize)
	for i := range pieces {
		v.add(&pieces[i])
	}
	n, err := unix.ProcessVMWritev(g.pid, v.local, v.remote, 0)
	return c.pastGuard(p, n, err)
}

// pastGuard returns how many bytes a call has copied after the guard's. If it did not get that far, the
// client has run another program, changed its user or ended its main thread, and its pid is of no more use.
func (c *Copier) pastGuard(p *Process, n int, err error) int {
	c.Counters.SystemCalls++
	if err != nil && !errors.Is(err, unix.ENOMEM) {
		p.guard.Store(nil)
	}
	return max(0, n-wordSize)
}
