package verbs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/setting/onoff"
)

// attachMemory gives the daemon its ways into this process's memory, the first time.
func (d *Device) attachMemory() error {
	d.attach.Lock()
	defer d.attach.Unlock()
	if d.hasMemory {
		return nil
	}
	fd, err := openMemory()
	if err != nil {
		return err
	}
	defer abi.CloseAll(fd)
	if _, err = abi.AttachMemory.Do(d.conn, abi.Empty{}, fd); err != nil {
		return err
	}
	d.hasMemory = true
	if d.features&abi.FeatureCopies != 0 { // Without these, all works, only slower.
		d.offerGuard()
		d.copies.open(d.conn)
	}
	return nil
}

// dumpable orders the changes of the process's flag.
var dumpable sync.Mutex

func openMemory() (int, error) {
	open := func() (int, error) { return unix.Open("/proc/thread-self/mem", unix.O_RDWR|unix.O_CLOEXEC, 0) }
	dumpable.Lock()
	defer dumpable.Unlock()
	fd, err := open()
	if errors.Is(err, unix.EACCES) && onoff.On(os.Getenv("RXED_DUMPABLE")) && unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0) == nil {
		fd, err = open()
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // It has just worked.
	}
	if err != nil {
		return -1, fmt.Errorf("open /proc/thread-self/mem: %w; use AllocMR, or if the process has changed its user, set RXED_DUMPABLE=1", err)
	}
	return fd, nil
}

// offerGuard lets the daemon copy by this process's pid.
func (d *Device) offerGuard() {
	request := guard()
	if request.Addr == 0 {
		return
	}
	// Yama admits only ancestors, unless the process names one other. That replaces any that it has
	// named, so it is done only where nothing else helps.
	if _, err := abi.OfferGuard.Do(d.conn, request); !errors.Is(err, unix.EPERM) {
		return
	}
	daemon, err := abi.Credentials(d.conn.UnixConn)
	if err == nil && daemon.Pid != 0 && unix.Prctl(unix.PR_SET_PTRACER, uintptr(daemon.Pid), 0, 0, 0) == nil {
		_, _ = abi.OfferGuard.Do(d.conn, request) // The daemon logs why it fails.
	}
}

// guard maps a page for the life of the process, or returns zeros. It is in the second quarter of
// the address space, where the kernel puts nothing by itself.
var guard = sync.OnceValue(func() (r abi.GuardRequest) {
	size := uintptr(os.Getpagesize())
	mapAt := func(hint uintptr) (uintptr, bool) {
		at, _, errno := unix.Syscall6(unix.SYS_MMAP, hint, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, ^uintptr(0), 0)
		if errno == 0 && at != hint {
			_, _, _ = unix.Syscall(unix.SYS_MUNMAP, at, size, 0)
		}
		return at, errno == 0
	}
	top, ok := mapAt(0)
	if !ok {
		return r
	}
	hint := (top/4 + rand.N(top/4)) &^ (size - 1)
	if at, _ := mapAt(hint); at == hint {
		r = abi.GuardRequest{Addr: uint64(at), Value: rand.Uint64()}
		binary.NativeEndian.PutUint64(abi.BytesAt(r.Addr, 8), r.Value)
	}
	return r
})
