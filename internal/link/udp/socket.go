package udp

import (
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/transport"
)

// wantedBuffer is what each socket asks for in each direction. net.core.rmem_max and wmem_max cap it.
const wantedBuffer = 4 << 20

// A socket sends what connected QPs mostly do unless it is told otherwise, which costs an allocation.
const usualClass, usualHopLimit = 0b10, 64

// A socket is bound to one address, and never connected: only then do the IPv4 packets of a train have
// the IDs 0, 1, 2 and so on, which the ICRC covers. Any port may send on it, and one receives.
type socket struct {
	address netip.Addr
	ifindex int
	port    uint16

	lastInput, lastEmpty transport.Time // That port's own.

	inUse sync.RWMutex // Shared during system calls, and taken for good once it is closed.
	fd    int
}

func openSocket(a link.Address, port uint16, extra ...netif.SocketOption) (*socket, error) {
	level, options := unix.IPPROTO_IPV6, [][2]int{
		{unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO}, {unix.IPV6_RECVTCLASS, 1}, {unix.IPV6_RECVHOPLIMIT, 1},
		{unix.IPV6_MULTICAST_IF, a.Interface}, {unix.IPV6_TCLASS, usualClass}, {unix.IPV6_UNICAST_HOPS, usualHopLimit},
	}
	if a.IP.Is4() {
		level, options = unix.IPPROTO_IP, [][2]int{
			{unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO}, {unix.IP_RECVTOS, 1}, {unix.IP_RECVTTL, 1},
			{unix.IP_TOS, usualClass}, {unix.IP_TTL, usualHopLimit},
		}
	}
	all := append([]netif.SocketOption{
		{Level: unix.SOL_SOCKET, Name: unix.SO_RCVBUF, Value: wantedBuffer},
		{Level: unix.SOL_SOCKET, Name: unix.SO_SNDBUF, Value: wantedBuffer},
		{Level: unix.IPPROTO_UDP, Name: unix.UDP_GRO, Value: 1},
		{Level: unix.IPPROTO_UDP, Name: unix.UDP_NO_CHECK6_RX, Value: 1}, // Other RoCE devices leave the checksum 0.
	}, extra...)
	for _, o := range options {
		all = append(all, netif.SocketOption{Level: level, Name: o[0], Value: o[1]})
	}
	fd, port, err := netif.BindUDP(a, port, all...)
	if err != nil {
		return nil, err
	}
	return &socket{address: a.IP, ifindex: a.Interface, port: port, fd: fd}, nil
}

// close is called with the link locked. A second call does nothing.
func (s *socket) close() {
	if s.fd >= 0 {
		s.inUse.Lock()
		_ = unix.Close(s.fd) // What it has taken still leaves.
		s.fd = -1
	}
}
