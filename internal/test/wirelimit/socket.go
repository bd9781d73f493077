package main

import (
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

const (
	ringSize  = 1024
	chunkSize = 4096
	rxChunks  = 512 // the UMEM's first chunks; few, so that they stay in cache
	txChunks  = 128
)

type ring struct {
	producer, consumer *uint32
	slots              unsafe.Pointer
	slotSize           uint32
	head               uint32 // our own index: the producer's or the consumer's
}

func (r *ring) next() unsafe.Pointer {
	r.head++
	return unsafe.Add(r.slots, (r.head-1)%ringSize*r.slotSize)
}

// A socket is a copy-mode, multi-buffer AF_XDP socket that takes every frame of queue 0.
type socket struct {
	fd                 int
	fill, done, rx, tx ring
	mappings           [][]byte
	program            link.Link
}

// open binds the socket to an interface. Call close even if it fails.
func (s *socket) open(name string) error {
	iface, err := net.InterfaceByName(name)
	if err != nil {
		return err
	}
	if s.fd, err = unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); err != nil {
		return fmt.Errorf("open an AF_XDP socket: %w", err)
	}
	if err := s.registerUMEM(); err != nil {
		return fmt.Errorf("register UMEM: %w", err)
	}
	if err := s.mapRings(); err != nil {
		return fmt.Errorf("map the rings: %w", err)
	}
	for chunk := range uint64(rxChunks) {
		*(*uint64)(s.fill.next()) = chunk * chunkSize
	}
	atomic.StoreUint32(s.fill.producer, s.fill.head)
	if err := unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 8<<20); err != nil {
		return fmt.Errorf("raise the send buffer: %w", err)
	}
	const flags = unix.XDP_COPY | unix.XDP_USE_NEED_WAKEUP | unix.XDP_USE_SG
	if err := unix.Bind(s.fd, &unix.SockaddrXDP{Flags: flags, Ifindex: uint32(iface.Index)}); err != nil {
		return fmt.Errorf("bind to %s: %w; multi-buffer needs Linux 6.6", name, err)
	}
	if s.program, err = redirectAll(iface.Index, s.fd); err != nil {
		return fmt.Errorf("attach XDP to %s: %w", name, err)
	}
	return nil
}

func (s *socket) close() {
	if s.program != nil {
		_ = s.program.Close()
	}
	if s.fd > 0 {
		_ = unix.Close(s.fd)
	}
	for _, m := range s.mappings {
		_ = unix.Munmap(m)
	}
}

func (s *socket) mmap(fd int, offset int64, size, flags int) ([]byte, error) {
	m, err := unix.Mmap(fd, offset, size, unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_POPULATE)
	if err == nil {
		s.mappings = append(s.mappings, m)
	}
	return m, err
}

func (s *socket) registerUMEM() error {
	umem, err := s.mmap(-1, 0, (rxChunks+txChunks)*chunkSize, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	// Two local MAC addresses, and the EtherType that is kept for experiments.
	header := []byte{2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x88, 0xb5}
	for chunk := rxChunks; chunk < rxChunks+txChunks; chunk++ {
		copy(umem[chunk*chunkSize:], header)
	}
	reg := unix.XDPUmemReg{Addr: uint64(uintptr(unsafe.Pointer(&umem[0]))), Len: uint64(len(umem)), Size: chunkSize}
	option := unsafe.String((*byte)(unsafe.Pointer(&reg)), unsafe.Sizeof(reg))
	return unix.SetsockoptString(s.fd, unix.SOL_XDP, unix.XDP_UMEM_REG, option)
}

func (s *socket) mapRings() error {
	var at unix.XDPMmapOffsets
	length := uint32(unsafe.Sizeof(at))
	if _, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(s.fd), unix.SOL_XDP, unix.XDP_MMAP_OFFSETS,
		uintptr(unsafe.Pointer(&at)), uintptr(unsafe.Pointer(&length)), 0); errno != 0 {
		return errno
	}
	return errors.Join(
		s.mapRing(&s.fill, unix.XDP_UMEM_FILL_RING, unix.XDP_UMEM_PGOFF_FILL_RING, at.Fr, 8),
		s.mapRing(&s.done, unix.XDP_UMEM_COMPLETION_RING, unix.XDP_UMEM_PGOFF_COMPLETION_RING, at.Cr, 8),
		s.mapRing(&s.rx, unix.XDP_RX_RING, unix.XDP_PGOFF_RX_RING, at.Rx, 16),
		s.mapRing(&s.tx, unix.XDP_TX_RING, unix.XDP_PGOFF_TX_RING, at.Tx, 16),
	)
}

func (s *socket) mapRing(r *ring, option int, page int64, at unix.XDPRingOffset, slotSize uint32) error {
	if err := unix.SetsockoptInt(s.fd, unix.SOL_XDP, option, ringSize); err != nil {
		return err
	}
	m, err := s.mmap(s.fd, page, int(at.Desc)+int(ringSize*slotSize), unix.MAP_SHARED)
	if err != nil {
		return err
	}
	*r = ring{
		producer: (*uint32)(unsafe.Pointer(&m[at.Producer])),
		consumer: (*uint32)(unsafe.Pointer(&m[at.Consumer])),
		slots:    unsafe.Pointer(&m[at.Desc]),
		slotSize: slotSize,
	}
	return nil
}

func redirectAll(ifindex, fd int) (link.Link, error) {
	sockets, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.XSKMap, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	if err != nil {
		return nil, err
	}
	defer sockets.Close() // The link keeps the program alive, and the program the map.
	if err := sockets.Put(uint32(0), uint32(fd)); err != nil {
		return nil, err
	}
	const xdpPass = 2
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type:  ebpf.XDP,
		Flags: unix.BPF_F_XDP_HAS_FRAGS,
		Instructions: asm.Instructions{
			asm.LoadMapPtr(asm.R1, sockets.FD()), asm.Mov.Imm(asm.R2, 0), asm.Mov.Imm(asm.R3, xdpPass),
			asm.FnRedirectMap.Call(), asm.Return(),
		},
	})
	if err != nil {
		return nil, err
	}
	defer program.Close()
	return link.AttachXDP(link.XDPOptions{Program: program, Interface: ifindex, Flags: link.XDPDriverMode})
}

// send returns once the kernel has copied n frames of the given size.
func (s *socket) send(n, size int) error {
	for range n {
		for left := size; left > 0; left -= chunkSize {
			desc := unix.XDPDesc{Addr: uint64(rxChunks+s.tx.head%txChunks) * chunkSize, Len: uint32(min(left, chunkSize))}
			if left > chunkSize {
				desc.Options = unix.XDP_PKT_CONTD
			}
			*(*unix.XDPDesc)(s.tx.next()) = desc
		}
	}
	atomic.StoreUint32(s.tx.producer, s.tx.head)
	for atomic.LoadUint32(s.tx.consumer) != s.tx.head {
		_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
		if errno != 0 && errno != unix.EAGAIN {
			return fmt.Errorf("transmit: %w", errno)
		}
		atomic.StoreUint32(s.done.consumer, atomic.LoadUint32(s.done.producer))
	}
	return nil
}

// receive discards the frames that have arrived and returns their number.
func (s *socket) receive() (frames int) {
	end := atomic.LoadUint32(s.rx.producer)
	if end == s.rx.head {
		return 0
	}
	for s.rx.head != end {
		desc := (*unix.XDPDesc)(s.rx.next())
		if desc.Options&unix.XDP_PKT_CONTD == 0 {
			frames++
		}
		*(*uint64)(s.fill.next()) = desc.Addr &^ (chunkSize - 1)
	}
	atomic.StoreUint32(s.rx.consumer, end)
	atomic.StoreUint32(s.fill.producer, s.fill.head)
	return frames
}
