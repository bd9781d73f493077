package netif

import (
	"errors"
	"net/netip"
	"os"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// An Event says what is worth reading again. It carries no new value, so that events can be
// merged or lost without harm.
type Event struct {
	Topic     Topic
	Removed   int       // The index of an interface that has left the namespace, or 0.
	neighbour neighbour // Set if the topic is Neighbours.
}

func subscribe(topics Topic) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: uint32(topics)}); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "netlink events"), nil
}

// Watch passes the events since [Open] to handle, on a new goroutine, until the host is closed.
// When events were lost it reports one for Interfaces, after which anything may have changed.
func (h *Host) Watch(handle func(Event)) {
	h.watching.Go(func() {
		buffer := make([]byte, 64<<10)
		for {
			n, err := h.events.Read(buffer)
			if errors.Is(err, os.ErrClosed) {
				return
			}
			messages, parseErr := syscall.ParseNetlinkMessage(buffer[:n])
			if err != nil || parseErr != nil {
				handle(Event{Topic: Interfaces})
			}
			for _, m := range messages {
				handle(parseEvent(m))
			}
		}
	})
}

func parseEvent(m syscall.NetlinkMessage) Event {
	switch m.Header.Type {
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE, unix.RTM_NEWRULE, unix.RTM_DELRULE:
		return Event{Topic: Routes}
	case unix.RTM_DELLINK: // A bridge sends this too, in its own family, for a port that leaves it.
		if len(m.Data) >= unix.SizeofIfInfomsg && m.Data[0] == unix.AF_UNSPEC {
			return Event{Topic: Interfaces, Removed: int(nl.DeserializeIfInfomsg(m.Data).Index)}
		}
	case unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH, unix.RTM_GETNEIGH:
		if n, err := netlink.NeighDeserialize(m.Data); err == nil {
			return Event{Topic: Neighbours, neighbour: neighbour{n.LinkIndex, toAddr(n.IP)}}
		}
	}
	return Event{Topic: Interfaces}
}

// toAddr returns the zero value for anything but an IP address.
func toAddr(ip []byte) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// Signal leaves a value in a channel with room for one, unless there is one already.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
