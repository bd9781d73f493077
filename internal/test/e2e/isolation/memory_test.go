package isolation

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/transport/ib"
)

func punch(fd, size int) error {
	return unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, int64(size))
}

func open(t *testing.T, path string, flags int) int {
	t.Helper()
	fd := rig.Must(unix.Open(path, flags|unix.O_CLOEXEC, 0o600))(t)
	t.Cleanup(func() { abi.CloseAll(fd) })
	return fd
}

func memfd(t *testing.T, size int64, seals int) int {
	t.Helper()
	fd := rig.Must(unix.MemfdCreate("mem", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING))(t)
	t.Cleanup(func() { abi.CloseAll(fd) })
	rig.Check(t, unix.Ftruncate(fd, size))
	rig.Must(unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals))(t)
	return fd
}

func TestDescriptorsOfTheWrongKindAreRefusedAndClosed(t *testing.T) {
	d := loopback(t)
	c, dir := d.raw(t, alice), t.TempDir()
	call(c, abi.AllocPD, abi.Empty{}) // Its reply shows that the last call's descriptors are closed.
	before := d.usage(t)
	rig.Check(t, os.WriteFile(filepath.Join(dir, "mem"), make([]byte, regionSize), 0o600))
	rig.Check(t, unix.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	for name, fd := range map[string]int{
		"unsealed":           memfd(t, regionSize, 0),
		"sealed for growth":  memfd(t, regionSize, unix.F_SEAL_GROW),
		"empty":              memfd(t, 0, unix.F_SEAL_SHRINK),
		"file":               open(t, filepath.Join(dir, "mem"), unix.O_RDWR),
		"pipe":               open(t, filepath.Join(dir, "pipe"), unix.O_RDWR),
		"folder":             open(t, dir, unix.O_RDONLY),
		"other file of proc": open(t, "/proc/self/status", unix.O_RDONLY),
		"socket":             c.events,
		"eventfd":            c.kicks[0],
	} {
		t.Run(name, func(t *testing.T) {
			rig.Refused(t, rig.Err(abi.RegisterMR.Do(c.Conn, abi.MRRequest{PD: c.pd}, fd)), unix.EINVAL, "F_SEAL_SHRINK")
			rig.Refused(t, rig.Err(abi.AttachMemory.Do(c.Conn, abi.Empty{}, fd)), unix.EINVAL, "/proc/self/mem")
		})
	}
	rig.Refused(t, rig.Err(abi.RegisterMR.Do(c.Conn, abi.MRRequest{PD: c.pd}, c.status)), unix.EPERM)
	rig.Refused(t, rig.Err(abi.RegisterMR.Do(c.Conn, abi.MRRequest{PD: c.pd}, memfd(t, 1<<62, unix.F_SEAL_SHRINK))), unix.ENOMEM, "memory_bytes")
	d.awaitUsage(t, before)
}

func TestAResizeIntoTheWrongMemoryChangesNothing(t *testing.T) {
	const depth = 7
	d := loopback(t)
	c := d.raw(t, alice)
	q, _ := c.loop(ib.RC, 2)
	srq := call(c, abi.CreateSRQ, abi.SRQRequest{PD: c.pd, Depth: 2, SGE: 3}) // Its stride is that of a CQ.
	layout := q.cq.Resized(depth)
	size := int64(layout.End())
	before := d.usage(t)
	for name, wrong := range map[string]struct {
		fd    int
		errno unix.Errno
	}{
		"short":     {memfd(t, size-1, unix.F_SEAL_SHRINK), unix.EINVAL},
		"long":      {memfd(t, size+1, unix.F_SEAL_SHRINK), unix.EINVAL},
		"unsealed":  {memfd(t, size, 0), unix.EINVAL},
		"read-only": {memfd(t, size, unix.F_SEAL_SHRINK|unix.F_SEAL_WRITE), unix.EPERM},
		"socket":    {c.events, unix.EINVAL},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Refused(t, rig.Err(abi.ResizeCQ.Do(c.Conn, abi.ResizeRequest{Handle: q.cq.handle, Depth: depth}, wrong.fd)), wrong.errno)
			rig.Refused(t, rig.Err(abi.ResizeSRQ.Do(c.Conn, abi.ResizeRequest{Handle: srq.Handle, Depth: depth}, wrong.fd)), wrong.errno)
		})
	}
	q.do(abi.SendEntry{Op: ib.OpWrite}, ib.SGE{}, ib.StatusSuccess)
	d.awaitUsage(t, before)

	right := memfd(t, size, unix.F_SEAL_SHRINK)
	reply, fds, err := abi.ResizeCQ.Exchange(c.Conn, abi.ResizeRequest{Handle: q.cq.handle, Depth: depth}, right)
	if err != nil || reply.Ring != layout || len(fds) > 0 {
		t.Fatalf("got %+v, the descriptors %v and %v, want only %+v", reply.Ring, fds, err, layout)
	}
	q.cq.Ring = layout.In(c.mapped(right, layout.End()))
	q.do(abi.SendEntry{Op: ib.OpWrite}, ib.SGE{}, ib.StatusSuccess)
}

func TestHolesPunchedUnderTrafficHarmNobodyElse(t *testing.T) {
	d := loopback(t)
	n, c := newNeighbour(t, d, d), d.raw(t, alice)
	mr := c.region()
	q, _ := c.loop(ib.RC, 64)
	rig.Refused(t, unix.Ftruncate(mr.fd, 0), unix.EPERM)
	n.worksDuring(func() {
		if q.send.Tail.Load() == q.cq.Tail.Load() {
			q.cq.Head.Store(q.cq.Tail.Load())
			q.write(abi.SendEntry{Op: ib.OpWrite, RKey: mr.Key, RemoteAddr: regionSize / 2}, ib.SGE{Key: mr.Key, Length: regionSize / 2})
			q.ring()
		}
		if err := punch(mr.fd, regionSize); err != nil {
			t.Error(err)
		}
	})
	q.do(abi.SendEntry{Op: ib.OpWrite, RKey: mr.Key}, ib.SGE{Key: mr.Key, Length: 1}, ib.StatusSuccess)
}

func TestQueuesCannotShrinkUnderTheDaemon(t *testing.T) {
	c := loopback(t).raw(t, alice)
	cq, cqFDs := exchange(c, abi.CreateCQ, abi.CQRequest{Depth: 1})
	_, qpFDs := exchange(c, abi.CreateQP, abi.QPRequest{Type: ib.RC, PD: c.pd, SendCQ: cq.Handle, RecvCQ: cq.Handle})
	_, srqFDs := exchange(c, abi.CreateSRQ, abi.SRQRequest{PD: c.pd, Depth: 1})
	for _, fd := range []int{cqFDs[0], qpFDs[0], srqFDs[0]} {
		rig.Refused(t, unix.Ftruncate(fd, 0), unix.EPERM)
	}
}

func TestARangeThatIsUnmappedAfterRegistrationFailsOnlyItsRequests(t *testing.T) {
	d := loopback(t)
	n, c := newNeighbour(t, d, d), d.raw(t, alice)
	call(c, abi.AttachMemory, abi.Empty{}, open(t, "/proc/self/mem", unix.O_RDWR))
	// Far from where the kernel puts mappings, so that no other takes its place.
	const far = 0x3300 << 24
	at, _, errno := unix.Syscall6(unix.SYS_MMAP, far, regionSize, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED_NOREPLACE, ^uintptr(0), 0)
	if errno != 0 {
		t.Fatal(errno)
	}
	gone := call(c, abi.RegisterMR, abi.MRRequest{PD: c.pd, Addr: far, Length: regionSize, Access: rig.AllAccess}).Key
	sound := c.region().Key
	attempts := []struct {
		op            ib.Op
		local, remote ib.Key
		length        uint32
		want          ib.Status
	}{
		{ib.OpWrite, gone, sound, regionSize, ib.StatusLocalProtection},
		{ib.OpRead, gone, sound, regionSize, ib.StatusLocalProtection},
		{ib.OpWrite, sound, gone, regionSize, ib.StatusRemoteAccess},
		{ib.OpRead, sound, gone, regionSize, ib.StatusRemoteAccess},
		{ib.OpFetchAdd, sound, gone, 8, ib.StatusRemoteAccess},
	}
	q, _ := c.loop(ib.RC, 1)
	for _, a := range attempts {
		q.do(abi.SendEntry{Op: a.op, RKey: a.remote}, ib.SGE{Key: a.local, Length: a.length}, ib.StatusSuccess)
	}
	if _, _, errno := unix.Syscall(unix.SYS_MUNMAP, at, regionSize, 0); errno != 0 {
		t.Fatal(errno)
	}
	for _, a := range attempts {
		q, _ := c.loop(ib.RC, 1)
		q.do(abi.SendEntry{Op: a.op, RKey: a.remote}, ib.SGE{Key: a.local, Length: a.length}, a.want)
	}
	n.works()
}
