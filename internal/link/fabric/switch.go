// Package fabric is a switch in memory. It carries whole frames, loses none and needs no privilege.
package fabric

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// MaxLinks is how many addresses the switch's network has for hosts.
const MaxLinks = 254

// A Link is one port of a switch, for a device of one shard.
type Link struct {
	port   switchPort
	states []*link.State // Of all the switch's links.
}

var _ link.Link = (*Link)(nil)

// NewSwitch returns n links that reach each other. They have the addresses 192.0.2.1 and up.
func NewSwitch(n int) ([]*Link, error) {
	if n < 1 || n > MaxLinks {
		return nil, fmt.Errorf("%w: a switch of %d ports; use 1 to %d", syscall.EINVAL, n, MaxLinks)
	}
	states := make([]*link.State, n)
	for i := range states {
		host := byte(i + 1)
		states[i] = &link.State{Mode: "in-memory link", MAC: link.MAC{2, 0, 0, 0, 0, host}, Up: true, MTU: 4200, Addresses: []link.Address{
			{IP: netip.AddrFrom16([16]byte{0: 0xfe, 1: 0x80, 11: 0xff, 12: 0xfe, 15: host})},
			{IP: netip.AddrFrom4([4]byte{192, 0, 2, host})},
		}}
	}
	ports, err := NewPorts(n, false, func(i int) *link.State { return states[i] })
	links := make([]*Link, len(ports))
	for i, p := range ports {
		links[i] = &Link{switchPort{p, i}, states}
	}
	return links, err
}

// Port implements [link.Link].
func (l *Link) Port(int) link.Port { return &l.port }

// Inbox returns where the link's frames arrive.
func (l *Link) Inbox() *Inbox { return l.port.Inbox }

// State implements [link.Link].
func (l *Link) State() *link.State { return l.states[l.port.index] }

// Changed implements [link.Link]. The state never changes.
func (*Link) Changed() <-chan struct{} { return nil }

// broadcast is the next hop of every multicast group.
var broadcast = link.FixedHop{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// Resolve implements [link.Link].
func (l *Link) Resolve(_ context.Context, _ link.Address, dst netip.Addr) (link.NextHop, error) {
	if dst.IsMulticast() {
		return broadcast, nil
	}
	i := slices.IndexFunc(l.states, func(s *link.State) bool { return s.IsLocal(dst) })
	if i < 0 {
		first, last := l.states[0].Addresses[1].IP, l.states[len(l.states)-1].Addresses[1].IP
		return nil, fmt.Errorf("reach %v: %w: the in-memory link leads only to %v through %v", dst, syscall.EHOSTUNREACH, first, last)
	}
	return link.FixedHop(l.states[i].MAC), nil
}

// Route implements [link.Link]. The switch has no routes.
func (*Link) Route(_, _ netip.Addr) link.Route { return link.Route{} }

// Join implements [link.Link]. Every group's frames arrive anyway.
func (*Link) Join(netip.Addr) (func(), error) { return func() {}, nil }

// Counters implements [link.Link]. The switch drops nothing.
func (*Link) Counters(func(string, uint64)) {}

// Close implements [link.Link].
func (l *Link) Close() error {
	l.port.Close()
	return nil
}

// A switchPort sends a train to the port whose MAC address it is for, or to all the others.
type switchPort struct {
	*Port
	index int
}

// reach returns the ports [first, end) that a path leads to.
func (p *switchPort) reach(path *link.Path) (first, end int) {
	mac := path.Hop.MAC()
	if mac == broadcast {
		return 0, len(p.queues)
	}
	return int(mac[5]) - 1, int(mac[5])
}

func (p *switchPort) Room(path *link.Path, _ ib.QPN) int {
	room := trainLength
	for i, end := p.reach(path); i < end; i++ {
		room = min(room, p.RoomAt(i))
	}
	return room
}

func (p *switchPort) Send(path *link.Path, train []wire.Packet) (bytes int) {
	for i, end := p.reach(path); i < end; i++ {
		if i != p.index {
			bytes = p.SendTo(i, path, train)
		}
	}
	return bytes
}
