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
type claims struct {
	sockets   map[link.Address]int
	pastDrops uint64 // Of sockets that have been closed.
}

// dropAll makes a socket count each packet as dropped.
var dropAll = unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}

// CheckPort returns the error that a link would give for UDP port 4791 on some addresses.
func CheckPort(addresses []link.Address) error {
	var c claims
	defer c.close()
	return c.fit(addresses)
}

// fit claims the addresses of a GID table, and gives up all others. It runs in the link's namespace.
func (c *claims) fit(table []link.Address) error {
	if c.sockets == nil {
		c.sockets = map[link.Address]int{}
	}
	for a, fd := range c.sockets {
		if !slices.Contains(table, a) {
			c.pastDrops += netif.Drops(fd)
			_ = unix.Close(fd) // It has sent nothing.
			delete(c.sockets, a)
		}
	}
	for _, a := range table {
		if _, claimed := c.sockets[a]; claimed || a.IP == (netip.Addr{}) {
			continue
		}
		fd, _, err := netif.BindUDP(a, wire.Port,
			// No one reads what XDP passes on to this port, such as fragments, so keep little of it.
			netif.SocketOption{Level: unix.SOL_SOCKET, Name: unix.SO_RCVBUF, Value: 0},
			netif.SocketOption{Level: unix.SOL_SOCKET, Name: unix.SO_BINDTOIFINDEX, Value: a.Interface})
		switch {
		case err == nil:
			c.sockets[a] = fd
			_ = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll) // Without it, the first few packets go uncounted.
		case errors.Is(err, unix.EAFNOSUPPORT): // A kernel without IPv6.
		case errors.Is(err, unix.EADDRINUSE):
			return fmt.Errorf("bind UDP port %d of %v: %w: %s", wire.Port, a.IP, err, netif.FreeThePort)
		default:
			return fmt.Errorf("bind UDP port %d of %v: %w", wire.Port, a.IP, err)
		}
	}
	return nil
}

func (c *claims) close() { _ = c.fit(nil) } // Only claiming can fail.
