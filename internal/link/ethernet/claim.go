package ethernet

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/transport/wire"
)

// claims are sockets on UDP port 4791 of the link's addresses, so that no other RoCE stack can have it
// there. Soft-RoCE binds it on all addresses, which clashes with them.
type claims map[link.Address]int

// CheckPort returns the error that a link would give for UDP port 4791 on some addresses.
func CheckPort(addresses []link.Address) error {
	c := claims{}
	defer c.close()
	return c.fit(addresses)
}

// fit claims the addresses of a GID table, and gives up all others. It runs in the link's namespace.
func (c claims) fit(table []link.Address) error {
	for a, fd := range c {
		if !slices.Contains(table, a) {
			_ = unix.Close(fd) // It has sent nothing.
			delete(c, a)
		}
	}
	for _, a := range table {
		if _, claimed := c[a]; claimed || a.IP == (netip.Addr{}) {
			continue
		}
		fd, _, err := netif.BindUDP(a, wire.Port,
			// No one reads what XDP passes on to this port, such as fragments, so keep little of it.
			netif.SocketOption{Level: unix.SOL_SOCKET, Name: unix.SO_RCVBUF, Value: 0},
			netif.SocketOption{Level: unix.SOL_SOCKET, Name: unix.SO_BINDTOIFINDEX, Value: a.Interface})
		switch {
		case err == nil:
			c[a] = fd
		case errors.Is(err, unix.EAFNOSUPPORT): // A kernel without IPv6.
		case errors.Is(err, unix.EADDRINUSE):
			return fmt.Errorf("bind UDP port %d of %v: %w: %s", wire.Port, a.IP, err, netif.FreeThePort)
		default:
			return fmt.Errorf("bind UDP port %d of %v: %w", wire.Port, a.IP, err)
		}
	}
	return nil
}

func (c claims) close() { _ = c.fit(nil) } // Only claiming can fail.
