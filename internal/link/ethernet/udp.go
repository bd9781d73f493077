package ethernet

import (
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

const rocePort = 4791

// A heldPort is the sockets on UDP port 4791.
type heldPort []int

// CheckPort returns the error that [Open] would give for UDP port 4791 on an interface.
func CheckPort(ifindex int) error {
	held, err := holdPort(ifindex)
	return cmp.Or(err, held.close())
}

// holdPort binds UDP port 4791 on the interface, so that no other RoCE stack can have it.
// Soft-RoCE binds it on all interfaces, which clashes with that. Links on different interfaces
// do not clash with each other. The caller closes the result, after an error too.
func holdPort(ifindex int) (held heldPort, err error) {
	for family, address := range map[int]unix.Sockaddr{
		unix.AF_INET:  &unix.SockaddrInet4{Port: rocePort},
		unix.AF_INET6: &unix.SockaddrInet6{Port: rocePort},
	} {
		err := held.bind(ifindex, family, address)
		switch {
		case errors.Is(err, unix.EAFNOSUPPORT): // A kernel without IPv6.
		case errors.Is(err, unix.EADDRINUSE):
			return held, fmt.Errorf("hold UDP port %d: %w: stop the other rxed, or unload Soft-RoCE (modprobe -r rdma_rxe)", rocePort, err)
		case err != nil:
			return held, fmt.Errorf("hold UDP port %d: %w", rocePort, err)
		}
	}
	return held, nil
}

func (h *heldPort) bind(ifindex, family int, address unix.Sockaddr) error {
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	*h = append(*h, fd)
	if family == unix.AF_INET6 {
		if err := unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 1); err != nil {
			return err
		}
	}
	// No one reads what XDP passes on to this port, such as fragments, so keep little of it.
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 0); err != nil {
		return err
	}
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, ifindex); err != nil {
		return err
	}
	return unix.Bind(fd, address)
}

func (h heldPort) close() (err error) {
	for _, fd := range h {
		err = errors.Join(err, unix.Close(fd))
	}
	return err
}
