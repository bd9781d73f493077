// Package loopback carries the trains that never leave a device. A [Hairpin] adds that path to the
// ports of any link, and a [Link] is a link with no other.
package loopback

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/framing"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// mtu is what a frame holds after its Ethernet header and a VLAN tag.
const mtu = link.MaxFrame - 18

// These are listed even where the kernel's loopback interface, always number 1, is down.
var (
	localhost4 = link.Address{IP: netip.AddrFrom4([4]byte{127, 0, 0, 1}), Interface: 1}
	localhost6 = link.Address{IP: netip.IPv6Loopback(), Interface: 1}
)

// A Link is a [link.Link] that reaches no other host. It lists every address of this one, so that
// programs can use the one they know. It needs no privilege and holds no UDP port, so any number can
// be open at once.
type Link struct {
	host    *netif.Host
	log     *zap.Logger
	state   *netif.Publisher
	omitted int // Addresses that found no room in the table.
}

var _ link.Link = (*Link)(nil)

// Open returns a link with the addresses of the calling thread's network namespace.
// The logger may be nil.
func Open(log *zap.Logger) (*Link, error) {
	host, err := netif.Open(netif.Interfaces)
	if err != nil {
		return nil, err
	}
	l := &Link{host: host, log: cmp.Or(log, zap.NewNop()), state: netif.NewPublisher()}
	if err := l.refresh(); err != nil {
		_ = host.Close() // The first error says more.
		return nil, err
	}
	host.Watch(func(netif.Event) {
		if err := l.refresh(); err != nil {
			l.log.Warn("cannot follow the host's addresses", zap.Error(err))
		}
	})
	return l, nil
}

func (l *Link) refresh() error {
	addresses, err := l.host.Addresses()
	if err != nil {
		return err
	}
	addresses = append(addresses, localhost4, localhost6)
	slices.SortStableFunc(addresses, func(a, b link.Address) int { return rank(a) - rank(b) })
	isIPv6 := func(a link.Address) bool { return a.IP.Is6() }
	table, omitted := netif.NextTable(l.State().Addresses, slices.Compact(addresses), isIPv6, localhost6)
	if omitted > l.omitted {
		l.log.Warn("the GID table is full", zap.Int("size", link.MaxAddresses), zap.Int("omitted", omitted))
	}
	l.omitted = omitted
	l.state.Publish(&link.State{Kind: link.Loopback, Mode: "loopback", Up: true, MTU: mtu, Addresses: table, Loopback: true})
	return nil
}

// rank orders addresses by their claim to the first slots.
func rank(a link.Address) int {
	switch {
	case a == localhost4:
		return 0
	case a.IP.Is6() && a.IP.IsLinkLocalUnicast():
		return 1
	case a == localhost6:
		return 3
	}
	return 2
}

// Port returns a port that never receives, and discards what is sent.
func (l *Link) Port(int) link.Port {
	p := &port{Framer: framing.New(l.State)}
	p.queue.Outlet = p
	return p
}

// State implements [link.Link].
func (l *Link) State() *link.State { return l.state.State() }

// Changed implements [link.Link].
func (l *Link) Changed() <-chan struct{} { return l.state.Changed() }

// Resolve succeeds only for a multicast group, whose members may be on this device.
func (*Link) Resolve(_ context.Context, _ link.Address, dst netip.Addr) (link.NextHop, error) {
	if dst.IsMulticast() {
		return netif.GroupHop(dst), nil
	}
	return nil, fmt.Errorf("resolve %v: %w: a loopback device reaches only this host's addresses; "+
		"serve an interface (rxed --iface NAME)", dst, unix.ENETUNREACH)
}

// Route knows of no other host.
func (*Link) Route(_, _ netip.Addr) link.Route { return link.Route{} }

// Join has nothing to do for a valid group, since no frame ever arrives.
func (*Link) Join(group netip.Addr) (leave func(), err error) {
	if _, err := netif.CheckGroup(group); err != nil {
		return nil, err
	}
	return func() {}, nil
}

// Counters has none to add: what a port discards was for no one else.
func (*Link) Counters(func(name string, value uint64)) {}

// Close implements [link.Link].
func (l *Link) Close() error { return l.host.Close() }

// A port is a wire that leads nowhere. Only multicast is ever sent to it.
type port struct {
	*framing.Framer
	queue  framing.Queue
	frames [link.MaxFrame]byte
}

func (p *port) Send(path *link.Path, train []wire.Packet) int {
	return p.Framer.Send(&p.queue, path, train)
}

func (*port) Room(*link.Path, ib.QPN) int                   { return 1 }
func (*port) Flush() bool                                   { return false }
func (*port) Receive(transport.Time, func(*link.Train)) int { return 0 }
func (*port) Descriptors() []int                            { return nil }
func (*port) Sleep() transport.Time                         { return transport.Never }
func (*port) Wake()                                         {}

// Reserve implements [framing.Outlet], so that a capture has frames to show.
func (p *port) Reserve(frames [][]byte, sizes []int) int {
	for i, size := range sizes {
		frames[i] = p.frames[:size]
	}
	return len(sizes)
}

func (*port) Commit() {}
