package xdp

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A socket is an AF_XDP descriptor and the mappings of its rings.
type socket struct {
	fd       int
	mappings [][]byte
}

func newSocket() (*socket, error) {
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, explainSocket(err)
	}
	return &socket{fd: fd}, nil
}

func (s *socket) close() error {
	var err error
	for _, m := range s.mappings {
		err = errors.Join(err, unix.Munmap(m))
	}
	return errors.Join(err, unix.Close(s.fd))
}

func (s *socket) registerUMEM(memory []byte) error {
	umem := unix.XDPUmemReg{
		Addr: uint64(uintptr(unsafe.Pointer(unsafe.SliceData(memory)))),
		Len:  uint64(len(memory)),
		Size: chunkSize,
	}
	value := unsafe.String((*byte)(unsafe.Pointer(&umem)), unsafe.Sizeof(umem))
	if err := unix.SetsockoptString(s.fd, unix.SOL_XDP, unix.XDP_UMEM_REG, value); err != nil {
		return explainUMEM(err, len(memory))
	}
	return nil
}

func getOption[T unix.XDPMmapOffsets | unix.XDPStatistics](s *socket, option int) (T, error) {
	var value T
	length := uint32(unsafe.Sizeof(value))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(s.fd), unix.SOL_XDP, uintptr(option),
		uintptr(unsafe.Pointer(&value)), uintptr(unsafe.Pointer(&length)), 0)
	if errno != 0 {
		return value, fmt.Errorf("read AF_XDP option %d: %w", option, errno)
	}
	return value, nil
}

// create makes and maps the ring that a socket option names. Its size is a power of two.
func (r *ring[T]) create(s *socket, option, size int) error {
	if err := unix.SetsockoptInt(s.fd, unix.SOL_XDP, option, size); err != nil {
		return fmt.Errorf("create AF_XDP ring of %d slots: %w", size, err)
	}
	offsets, err := getOption[unix.XDPMmapOffsets](s, unix.XDP_MMAP_OFFSETS)
	if err != nil {
		return err
	}
	page, at := locateRing(&offsets, option)
	length := int(at.Desc) + size*int(unsafe.Sizeof(r.slots[0]))
	m, err := unix.Mmap(s.fd, page, length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return fmt.Errorf("map AF_XDP ring: %w", err)
	}
	s.mappings = append(s.mappings, m)
	r.producer = (*atomic.Uint32)(unsafe.Pointer(&m[at.Producer]))
	r.consumer = (*atomic.Uint32)(unsafe.Pointer(&m[at.Consumer]))
	r.flags = (*atomic.Uint32)(unsafe.Pointer(&m[at.Flags]))
	r.slots = unsafe.Slice((*T)(unsafe.Pointer(&m[at.Desc])), size)
	return nil
}

func locateRing(offsets *unix.XDPMmapOffsets, option int) (page int64, at unix.XDPRingOffset) {
	switch option {
	case unix.XDP_RX_RING:
		return unix.XDP_PGOFF_RX_RING, offsets.Rx
	case unix.XDP_TX_RING:
		return unix.XDP_PGOFF_TX_RING, offsets.Tx
	case unix.XDP_UMEM_FILL_RING:
		return unix.XDP_UMEM_PGOFF_FILL_RING, offsets.Fr
	default:
		return unix.XDP_UMEM_PGOFF_COMPLETION_RING, offsets.Cr
	}
}

// kickTransmit makes the kernel look at the transmit ring. It never sleeps, so the call can
// bypass the Go scheduler.
func (s *socket) kickTransmit() unix.Errno {
	_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
	return errno
}

// kickReceive makes a zero-copy driver look at the fill ring. It can only fail while the
// interface is down, and coming up makes the driver look anyway.
func (s *socket) kickReceive() {
	_, _, _ = unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
}
