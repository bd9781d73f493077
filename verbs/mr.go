package verbs

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

// An MR is a memory region: bytes that work requests, and with the right access peers, can name.
type MR struct {
	ref
	bytes      atomic.Pointer[[]byte] // Nil once it is closed.
	allocated  bool
	allocation *allocation // What the bytes are part of, or nil if they are not from AllocMR.
	pinner     runtime.Pinner

	mu   sync.Mutex // Orders re-registrations and the end.
	key  atomic.Uint32
	addr atomic.Uint64
}

// A Remote is a place in a peer's memory. It marshals as JSON.
type Remote struct {
	Addr uint64 `json:"addr"`
	Key  Key    `json:"key"`
}

// Add returns the place n bytes further on.
func (r Remote) Add(n int) Remote { return Remote{r.Addr + uint64(n), r.Key} }

// AllocMR makes a region of new, zeroed memory that the device maps too. This is the fast kind:
// the device reaches it without a system call. It is not Go memory, so it must hold no pointers,
// and its bytes must not be touched after Close: see [MR.Close].
func (pd *PD) AllocMR(size int, access Access) (*MR, error) {
	const operation = "allocate MR"
	if size <= 0 {
		return nil, pd.dev.wrap(operation, invalid(fmt.Sprintf("the size is %d; ask for at least 1 byte", size)))
	}
	fd, bytes, err := abi.NewMemory("region", size)
	if err != nil {
		return nil, pd.dev.wrap(operation, err)
	}
	defer abi.CloseAll(fd)
	mr := &MR{allocated: true}
	if err := pd.register(mr, bytes, access, fd); err != nil {
		abi.Unmap(bytes) // The program has never seen them.
		return nil, pd.dev.wrap(operation, err)
	}
	mr.allocation = allocations.add(bytes)
	return adopt(pd.dev, mr.handle, mr)
}

// RegisterMR makes a region of any memory of this process, which is kept alive and in place until
// Close. The daemon needs system calls to reach it, so it is slower than that of [PD.AllocMR]. Small
// messages need none at their sender, or at the receiver of a SEND: posting and polling copy them.
func (pd *PD) RegisterMR(bytes []byte, access Access) (*MR, error) {
	const operation = "register MR"
	if err := cmp.Or(pd.dev.attachMemory(), prefault(bytes, access)); err != nil {
		return nil, pd.dev.wrap(operation, err)
	}
	mr := &MR{}
	if len(bytes) > 0 {
		mr.pinner.Pin(&bytes[0])
		mr.allocation = allocations.hold(bytes)
	}
	if err := pd.register(mr, bytes, access); err != nil {
		mr.free()
		return nil, pd.dev.wrap(operation, err)
	}
	pd.dev.copies.rekey(mr, 0, mr.Key())
	return adopt(pd.dev, mr.handle, mr)
}

func (pd *PD) register(mr *MR, bytes []byte, access Access, fds ...int) error {
	mr.bytes.Store(&bytes)
	request := mr.describe(pd.dev, pd.handle, access)
	reply, err := abi.RegisterMR.Do(pd.dev.conn, request, fds...)
	if err != nil {
		return err
	}
	mr.ref = ref{dev: pd.dev, handle: reply.Handle}
	mr.key.Store(uint32(reply.Key))
	mr.addr.Store(request.IOVA)
	return nil
}

func (mr *MR) describe(d *Device, pd abi.Handle, access Access) abi.MRRequest {
	bytes := mr.Bytes()
	r := abi.MRRequest{PD: pd, Access: access, Length: uint64(len(bytes))}
	if !mr.allocated {
		r.Addr = abi.AddressOf(bytes)
	}
	if !mr.allocated && mr.allocation != nil && d.copies.on.Load() {
		r.Access |= abi.AccessAliased
	}
	if access&AccessZeroBased == 0 {
		r.IOVA = abi.AddressOf(bytes)
	}
	return r
}

// prefault brings a region's pages in, which also checks their protection: the daemon's way in
// would write through a read-only page.
func prefault(b []byte, access Access) error {
	if len(b) == 0 {
		return nil
	}
	advice := unix.MADV_POPULATE_READ
	if access&AccessLocalWrite != 0 {
		advice = unix.MADV_POPULATE_WRITE
	}
	lead := uintptr(abi.AddressOf(b) % uint64(os.Getpagesize()))
	start := uintptr(abi.AddressOf(b)) - lead
	if _, _, errno := unix.Syscall(unix.SYS_MADVISE, start, lead+uintptr(len(b)), uintptr(advice)); errno != 0 {
		if _, _, known := unix.Syscall(unix.SYS_MADVISE, start, 0, uintptr(advice)); known == 0 { // Linux has it since 5.14.
			return &abi.Error{Errno: unix.EFAULT, Text: "the memory is not mapped with the rights asked for; leave out write access for read-only memory"}
		}
	}
	return nil
}

// Reregister moves the region to a protection domain, which may be its own, with new rights and a
// new key. The old key stops working. On an error nothing changes.
func (mr *MR) Reregister(pd *PD, access Access) error {
	const operation = "reregister MR"
	mr.mu.Lock()
	defer mr.mu.Unlock()
	if !mr.allocated {
		if err := prefault(mr.Bytes(), access); err != nil {
			return mr.explain(operation, err)
		}
	}
	request := mr.describe(mr.dev, pd.on(mr.dev), access)
	reply, err := abi.ReregisterMR.Do(mr.dev.conn, abi.ReregisterRequest{MR: mr.handle, Region: request})
	if err == nil {
		if !mr.allocated {
			mr.dev.copies.rekey(mr, mr.Key(), reply.Key)
		}
		mr.dev.deliverAll(0)
		mr.key.Store(uint32(reply.Key))
		mr.addr.Store(request.IOVA)
	}
	return mr.explain(operation, err)
}

// Bytes returns the region's memory, or nil once the region or its device is closed.
func (mr *MR) Bytes() []byte {
	if bytes := mr.bytes.Load(); bytes != nil {
		return *bytes
	}
	return nil
}

// Key returns the region's key, which is both its L_Key and its R_Key.
func (mr *MR) Key() Key { return Key(mr.key.Load()) }

// SGE returns the element for length bytes at an offset. The device checks the range.
func (mr *MR) SGE(offset, length int) SGE {
	return SGE{Addr: mr.addr.Load() + uint64(offset), Length: count(length), Key: mr.Key()}
}

// Remote returns what a peer needs to reach the region's first byte.
func (mr *MR) Remote() Remote { return Remote{mr.addr.Load(), mr.Key()} }

// Close deregisters the region. When it returns, the device no longer touches the memory.
//
// The memory of [PD.AllocMR] is freed, once any regions that [PD.RegisterMR] has made of it are
// closed too. A slice of it then faults, until 16,384 more such regions or 64 GiB of them have been
// closed. Under a limit on address space, that size is a sixteenth of the limit.
func (mr *MR) Close() error {
	err := mr.destroy("close MR")
	if err == nil {
		mr.free() // Another Close, of the region or of its device, may not have got this far.
	}
	return err
}

// free may be called again, and then waits for the first call.
func (mr *MR) free() {
	mr.mu.Lock()
	defer mr.mu.Unlock()
	if mr.bytes.Swap(nil) != nil {
		if !mr.allocated && mr.dev != nil {
			mr.dev.copies.rekey(mr, mr.Key(), 0)
		}
		mr.pinner.Unpin()
		allocations.release(mr.allocation)
	}
}
