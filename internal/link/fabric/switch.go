// Package fabric is a switch in memory. It carries whole frames, loses none unless it is partitioned, and needs
// no privilege.
package fabric

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// MaxLinks is how many addresses the switch's network has for hosts.
const MaxLinks = 254

// MaxMTU is the usual MTU, and the largest. It is enough for any path MTU.
const MaxMTU = 4200

// A Side is a part of a partitioned switch. Frames pass only between links on the same one. All start on 0.
type Side int32

// A Link is one port of a switch, for a device of one shard.
type Link struct {
	port   switchPort
	states []*link.State // Of all the switch's links.
}

var _ link.Link = (*Link)(nil)

// NewSwitch returns n links that reach each other. They have the addresses 192.0.2.1 and up.
func NewSwitch(n int) ([]*Link, error) { return NewSwitchWithMTU(n, MaxMTU) }

// NewSwitchWithMTU is NewSwitch for IP packets of up to a size.
func NewSwitchWithMTU(n, mtu int) ([]*Link, error) {
	const minMTU = 256 + link.MaxOverhead
	if n < 1 || n > MaxLinks {
		return nil, fmt.Errorf("%w: a switch of %d ports; use 1 to %d", syscall.EINVAL, n, MaxLinks)
	}
	if mtu < minMTU || mtu > MaxMTU {
		return nil, fmt.Errorf("%w: an MTU of %d; use %d to %d", syscall.EINVAL, mtu, minMTU, MaxMTU)
	}
	states := make([]*link.State, n)
	for i := range states {
		host := byte(i + 1)
		states[i] = &link.State{Mode: "in-memory link", MAC: link.MAC{2, 0, 0, 0, 0, host}, Up: true, MTU: mtu, Addresses: []link.Address{
			{IP: netip.AddrFrom16([16]byte{0: 0xfe, 1: 0x80, 11: 0xff, 12: 0xfe, 15: host})},
			{IP: netip.AddrFrom4([4]byte{192, 0, 2, host})},
		}}
	}
	ports, err := NewPorts(n, false, func(i int) *link.State { return states[i] })
	links, sides := make([]*Link, len(ports)), make([]atomic.Int32, n)
	for i, p := range ports {
		links[i] = &Link{switchPort{Port: p, index: i, sides: sides}, states}
	}
	return links, err
}

// MoveTo puts the link on a side. Any goroutine may call it.
func (l *Link) MoveTo(s Side) { l.port.sides[l.port.index].Store(int32(s)) }

// Reopen makes a link that has been closed fit for another device.
func (l *Link) Reopen() error { return l.port.reopen() }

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

// Counters implements [link.Link].
func (l *Link) Counters(add func(string, uint64)) { add("drop_partitioned", l.port.partitioned.Load()) }

// Close implements [link.Link].
func (l *Link) Close() error {
	l.port.Close()
	return nil
}

// A switchPort sends a train to the port whose MAC address it is for, or to all the others.
type switchPort struct {
	*Port
	index       int
	sides       []atomic.Int32 // Of all the switch's ports.
	partitioned atomic.Uint64
}

func (p *switchPort) joinedTo(port int) bool { return p.sides[port].Load() == p.sides[p.index].Load() }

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
		switch {
		case i == p.index:
		case p.joinedTo(i):
			bytes = p.SendTo(i, path, train)
		default:
			p.partitioned.Add(uint64(len(train)))
		}
	}
	return bytes
}
