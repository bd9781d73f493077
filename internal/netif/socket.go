package netif

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
)

// FreeThePort is the remedy if UDP port 4791 is taken.
const FreeThePort = "stop the other rxed (ss -ulpn sport = 4791), or unload Soft-RoCE (modprobe -r rdma_rxe)"

// A SocketOption is the arguments of setsockopt for a number.
type SocketOption struct{ Level, Name, Value int }

// Set applies the option to a socket.
func (o SocketOption) Set(fd int) error { return unix.SetsockoptInt(fd, o.Level, o.Name, o.Value) }

// BindUDP returns a socket in the calling thread's namespace, and its port, which the kernel chooses
// if that is 0. The address need not be usable yet, as one is not while it is checked for duplicates.
func BindUDP(a link.Address, port uint16, options ...SocketOption) (fd int, bound uint16, err error) {
	family := unix.AF_INET6
	if a.IP.Is4() {
		family = unix.AF_INET
	}
	fd, err = unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, 0, err
	}
	bound, err = bind(fd, sockaddr(a.IP, a.Interface, port), append(options, SocketOption{unix.IPPROTO_IP, unix.IP_FREEBIND, 1}))
	if err != nil {
		_ = unix.Close(fd) // The first error says more.
		return -1, 0, err
	}
	return fd, bound, nil
}

func bind(fd int, address unix.Sockaddr, options []SocketOption) (port uint16, err error) {
	for _, o := range options {
		if err := o.Set(fd); err != nil {
			return 0, err
		}
	}
	if err := unix.Bind(fd, address); err != nil {
		return 0, err
	}
	name, err := unix.Getsockname(fd)
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		port = uint16(name.Port)
	case *unix.SockaddrInet6:
		port = uint16(name.Port)
	}
	return port, err
}

// sockaddr takes the interface as the zone of an address that needs one.
func sockaddr(ip netip.Addr, ifindex int, port uint16) unix.Sockaddr {
	if ip.Is4() {
		return &unix.SockaddrInet4{Addr: ip.As4(), Port: int(port)}
	}
	return &unix.SockaddrInet6{Addr: ip.As16(), Port: int(port), ZoneId: uint32(ifindex)}
}
