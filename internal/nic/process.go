package nic

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// processMemory is a client's address space, reached through the /proc/self/mem that the client
// opened. That needs no privilege here, and ends when the client exits or runs another program.
type processMemory struct{ fd int }

func (s *session) attachMemory(abi.Empty) (abi.Empty, error) {
	var genuine bool
	s.unlocked(func() { genuine = len(s.received) > 0 && isProcessMemory(s.received[0]) }) // Its file system may hang.
	switch {
	case s.memory != nil:
		return abi.Empty{}, abi.Refuse(unix.EEXIST, "this connection has its memory attached; after a fork, make a new connection")
	case !genuine:
		return abi.Empty{}, abi.Refuse(unix.EINVAL, "the descriptor is not a process's memory; pass /proc/self/mem")
	}
	s.memory = &processMemory{s.keep()}
	return abi.Empty{}, nil
}

// isProcessMemory keeps out every other file, whose reads might block, and whose writes might be
// judged by the daemon's privileges.
func isProcessMemory(fd int) bool {
	var fs unix.Statfs_t
	name, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	return err == nil && strings.HasSuffix(name, "/mem") && unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.PROC_SUPER_MAGIC
}

// read returns how many bytes it got before the first that is not mapped.
func (p *processMemory) read(b []byte, addr uint64) int {
	n, _ := unix.Pread(p.fd, b, int64(addr))
	return max(n, 0)
}

func (p *processMemory) write(b []byte, addr uint64) bool {
	n, _ := unix.Pwrite(p.fd, b, int64(addr))
	return n == len(b)
}

// runSize is the most that one system call copies for a run of packets.
const runSize = 64 << 10

// A run is a copy of consecutive bytes of a process.
type run struct {
	process *processMemory
	addr    uint64
	data    []byte
	buffer  []byte
}

// reserve starts a run with room for n bytes.
func (r *run) reserve(p *processMemory, addr uint64, n int) {
	if r.buffer == nil {
		r.buffer = make([]byte, runSize)
	}
	r.process, r.addr, r.data = p, addr, r.buffer[:n]
}

// A runReader reads the rest of a message along with its next packet. What it holds is dropped
// whenever the worker turns to another QP.
type runReader struct{ run }

func (r *runReader) load(dst []byte, p *processMemory, addr uint64, ahead int) bool {
	if r.process != p || r.addr != addr || len(r.data) < len(dst) {
		if ahead == 0 {
			return p.read(dst, addr) == len(dst)
		}
		r.reserve(p, addr, min(len(dst)+ahead, runSize))
		if r.data = r.data[:p.read(r.data, addr)]; len(r.data) < len(dst) {
			return false
		}
	}
	n := copy(dst, r.data)
	r.addr, r.data = addr+uint64(n), r.data[n:]
	return true
}

// A runWriter gathers the packets of a message that arrive in one batch, and writes them at once.
// A failure is held against the QP, and reported by its next store.
type runWriter struct {
	run
	owner *qp // Nil if it holds nothing.
}

func (w *runWriter) store(q *qp, src []byte, p *processMemory, addr uint64, more bool) bool {
	if w.owner != q || w.process != p || w.addr+uint64(len(w.data)) != addr || len(w.data)+len(src) > runSize {
		w.flush()
		w.reserve(p, addr, 0)
	}
	w.owner, w.data = q, append(w.data, src...)
	if more {
		// UC may never see the rest, and would blame a failure on its next message.
		return q.typ != ib.UC || w.settle(q)
	}
	// The kernel promises no order within one copy.
	if body := len(w.data) - tailSize; body > 0 {
		q.storeFailed = q.storeFailed || !p.write(w.data[:body], w.addr)
		w.addr, w.data = w.addr+uint64(body), w.data[body:]
	}
	if q.storeFailed {
		w.owner = nil // The tail must not announce a message that has a hole.
	}
	return w.settle(q)
}

// settle writes what is gathered, and reports whether all of q's stores have succeeded.
func (w *runWriter) settle(q *qp) bool {
	if w.owner != nil {
		w.flush()
	}
	failed := q.storeFailed
	q.storeFailed = false
	return !failed
}

func (w *runWriter) flush() {
	if w.owner != nil && !w.process.write(w.data, w.addr) {
		w.owner.storeFailed = true
	}
	w.owner = nil
}
