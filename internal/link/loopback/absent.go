package loopback

import (
	"context"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
)

type absent struct{ Link }

// Absent returns a link that stands in for an interface which is missing. It is down and has no address.
func Absent(name string) link.Link {
	l := &absent{Link{state: netif.NewPublisher()}}
	l.state.Publish(&link.State{Interface: name, Mode: link.Waiting, MTU: mtu, Addresses: make([]link.Address, 2)})
	return l
}

func (l *absent) Resolve(_ context.Context, _ link.Address, dst netip.Addr) (link.NextHop, error) {
	return nil, fmt.Errorf("resolve %v: %w: rxed is waiting for %s; bring that up, and open the device anew", dst, unix.ENETUNREACH, l.State().Interface)
}

func (*absent) Close() error { return nil }
