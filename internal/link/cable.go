package link

import (
	"context"
	"fmt"
	"net/netip"
	"syscall"
)

// A Cable is one end of an in-memory link between two devices of one worker each.
// It carries whole frames and needs no privilege.
type Cable struct {
	port        cablePort
	state, peer *State
}

type cablePort struct {
	*Inbox
	*InboxSender
}

// NewCable returns the two ends of a link, which have the addresses 192.0.2.1 and 192.0.2.2.
func NewCable() (a, b *Cable, err error) {
	toA, err := NewInbox()
	if err != nil {
		return nil, nil, err
	}
	toB, err := NewInbox()
	if err != nil {
		toA.Close()
		return nil, nil, err
	}
	stateA, stateB := cableState(1), cableState(2)
	return &Cable{cablePort{toA, toB.NewSender()}, stateA, stateB}, &Cable{cablePort{toB, toA.NewSender()}, stateB, stateA}, nil
}

func cableState(end byte) *State {
	return &State{Mode: "in-memory link", MAC: MAC{2, 0, 0, 0, 0, end}, Up: true, MTU: 4200, Addresses: []Address{
		{IP: netip.AddrFrom16([16]byte{0: 0xfe, 1: 0x80, 11: 0xff, 12: 0xfe, 15: end})},
		{IP: netip.AddrFrom4([4]byte{192, 0, 2, end})},
	}}
}

// Port implements [Link].
func (c *Cable) Port(int) Port { return &c.port }

// State implements [Link].
func (c *Cable) State() *State { return c.state }

// Changed implements [Link]. A cable never changes.
func (c *Cable) Changed() <-chan struct{} { return nil }

// Resolve implements [Link].
func (c *Cable) Resolve(_ context.Context, _ Address, dst netip.Addr) (NextHop, error) {
	if !c.peer.IsLocal(dst) && !dst.IsMulticast() {
		return nil, fmt.Errorf("reach %v: %w: the in-memory link leads only to %v", dst, syscall.EHOSTUNREACH, c.peer.Addresses[1].IP)
	}
	return FixedHop(c.peer.MAC), nil
}

// Join implements [Link]. Every frame arrives anyway.
func (c *Cable) Join(netip.Addr) (func(), error) { return func() {}, nil }

// Counters implements [Link]. A cable drops nothing.
func (c *Cable) Counters(func(string, uint64)) {}

// Close implements [Link].
func (c *Cable) Close() error {
	c.port.Close()
	return nil
}

// A FixedHop is a [NextHop] whose address never changes.
type FixedHop MAC

// MAC implements [NextHop].
func (h FixedHop) MAC() MAC { return h }

// Suspect implements [NextHop].
func (FixedHop) Suspect() {}

// Release implements [NextHop].
func (FixedHop) Release() {}
