package udp

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/icrc"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/transport/wire"
)

// None of these system calls blocks, so none tells Go's scheduler.

const (
	// The most datagrams of one call.
	maxSent, maxReceived = 64, 32
	// A receive buffer holds any datagram. The headroom also keeps buffers from sharing cache sets.
	maxDatagram  = 1 << 16
	bufferStride = maxDatagram + 5*icrc.Headroom
)

// An mmsghdr is the kernel's struct of that name.
type mmsghdr struct {
	unix.Msghdr
	length uint32
}

// A control is a control message of one number.
type control struct {
	unix.Cmsghdr
	value [4]byte
}

// A message is what an mmsghdr points to.
type message struct {
	vector   unix.Iovec
	controls [3]control
	name     unix.RawSockaddrInet6 // Or one of IPv4.
}

func (m *message) name4() *unix.RawSockaddrInet4 {
	return (*unix.RawSockaddrInet4)(unsafe.Pointer(&m.name))
}

func (m *message) port() []byte { return (*[2]byte)(unsafe.Pointer(&m.name.Port))[:] }

func (m *message) header(h *mmsghdr, data []byte, controls int) {
	m.vector.Base = &data[0]
	m.vector.SetLen(len(data))
	h.Name, h.Namelen = (*byte)(unsafe.Pointer(&m.name)), unix.SizeofSockaddrInet6
	h.Iov, h.Iovlen, h.Control = &m.vector, 1, (*byte)(unsafe.Pointer(&m.controls))
	h.SetControllen(controls * int(unsafe.Sizeof(control{})))
}

func (c *control) set(level, kind int32, value uint8) {
	c.Level, c.Type = level, kind
	c.SetLen(unix.CmsgLen(len(c.value)))
	binary.NativeEndian.PutUint32(c.value[:], uint32(value))
}

func transfer(call uintptr, s *socket, headers []mmsghdr) (int, unix.Errno) {
	if !s.inUse.TryRLock() {
		return 0, unix.EBADF
	}
	n, _, errno := unix.RawSyscall6(call, uintptr(s.fd), uintptr(unsafe.Pointer(&headers[0])), uintptr(len(headers)), unix.MSG_DONTWAIT, 0, 0)
	s.inUse.RUnlock()
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// A sendBatch is the arguments of sendmmsg.
type sendBatch struct {
	headers  [maxSent]mmsghdr
	messages [maxSent]message
}

// set makes datagram i of packets of a size.
func (b *sendBatch) set(i int, s *socket, e *envelope, data []byte, size int) {
	m, controls := &b.messages[i], 0
	level, class, hops := int32(unix.IPPROTO_IP), int32(unix.IP_TOS), int32(unix.IP_TTL)
	if e.dst.Is4() {
		*m.name4() = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: e.dst.As4()}
	} else {
		m.name = unix.RawSockaddrInet6{Family: unix.AF_INET6, Addr: e.dst.As16(), Scope_id: uint32(s.ifindex)}
		level, class, hops = unix.IPPROTO_IPV6, unix.IPV6_TCLASS, unix.IPV6_HOPLIMIT
	}
	if e.trafficClass != usualClass || e.hopLimit != usualHopLimit || e.dst.IsMulticast() {
		m.controls[0].set(level, class, e.trafficClass)
		m.controls[1].set(level, hops, e.hopLimit)
		controls = 2
	}
	be.PutUint16(m.port(), wire.Port)
	if len(data) > size {
		c := &m.controls[controls]
		c.Level, c.Type, controls = unix.IPPROTO_UDP, unix.UDP_SEGMENT, controls+1
		c.SetLen(unix.CmsgLen(2))
		binary.NativeEndian.PutUint16(c.value[:], uint16(size))
	}
	m.header(&b.headers[i], data, controls)
}

// send returns how many of the first n datagrams the socket took, or why it took none.
func (b *sendBatch) send(s *socket, n int) (int, unix.Errno) {
	return transfer(unix.SYS_SENDMMSG, s, b.headers[:n])
}

// A datagramBatch is the arguments and results of recvmmsg.
type datagramBatch struct {
	headers  [maxReceived]mmsghdr
	messages [maxReceived]message
	buffers  []byte
}

func (b *datagramBatch) init() {
	b.buffers = make([]byte, maxReceived*bufferStride)
	for i := range b.headers {
		b.reset(i)
	}
}

func (b *datagramBatch) buffer(i int) []byte {
	return b.buffers[i*bufferStride+icrc.Headroom:][:maxDatagram]
}

func (b *datagramBatch) reset(i int) {
	b.messages[i].header(&b.headers[i], b.buffer(i), len(message{}.controls))
}

// receive returns how many datagrams it has taken, of at most n.
func (b *datagramBatch) receive(s *socket, n int) int {
	n, _ = transfer(unix.SYS_RECVMMSG, s, b.headers[:n]) // Without a connection, the only error is that there is nothing.
	return n
}

// datagram returns one that came for an address, with the size of its packets. It is called once for each.
func (b *datagramBatch) datagram(i int, dst netip.Addr) (e envelope, data []byte, size int) {
	h, m := &b.headers[i], &b.messages[i]
	e, size = envelope{src: netip.AddrFrom16(m.name.Addr), dst: dst, port: be.Uint16(m.port())}, int(h.length)
	if dst.Is4() {
		e.src = netip.AddrFrom4(m.name4().Addr)
	}
	for j := range int(h.Controllen) / int(unsafe.Sizeof(control{})) {
		c := &m.controls[j]
		switch value := binary.NativeEndian.Uint32(c.value[:]); {
		case c.Level == unix.IPPROTO_UDP:
			size = int(value)
		case c.Type == unix.IP_TOS:
			e.trafficClass = c.value[0]
		case c.Type == unix.IPV6_TCLASS:
			e.trafficClass = uint8(value)
		default:
			e.hopLimit = uint8(value)
		}
	}
	data = b.buffer(i)[:h.length]
	b.reset(i)
	return e, data, size
}

// pollNow returns how many events an epoll instance has given.
func pollNow(epoll int, events []unix.EpollEvent) int {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

// drops returns how many datagrams the socket had no room for. It is called with the link locked.
func (s *socket) drops() uint64 { return netif.Drops(s.fd) }
