// Package link is the interface between a device and its network: trains of packets to and from a
// path.
//
// A [Link] has a control side, which any goroutine may call, and one [Port] for each shard. All that
// surrounds a packet is the link's business: MAC addresses, IP and UDP headers, and the ICRC.
package link

import (
	"context"
	"net/netip"
	"slices"

	"github.com/rxed/rxed/transport/ib"
)

// MaxFrame is room for any RoCEv2 frame: 4096 bytes of payload under the longest headers.
const MaxFrame = 4224

// A Link connects one device to a network.
type Link interface {
	// Port returns the data path of a shard.
	Port(shard int) Port
	// State returns the current state, which is never modified afterwards. It is cheap enough
	// to call for every batch of frames.
	State() *State
	// Changed receives a value after the state has changed. Changes may be merged.
	Changed() <-chan struct{}
	// Resolve finds the neighbour that frames from src to dst go to. dst is a unicast address
	// of another host, or a multicast group. The error names cause and remedy, and wraps
	// ENETUNREACH or EHOSTUNREACH. The caller releases the result.
	Resolve(ctx context.Context, src Address, dst netip.Addr) (NextHop, error)
	// Route returns at once what the kernel's route to another host says, or the zero value if it has
	// none. The source may be the zero address.
	Route(src, dst netip.Addr) Route
	// Join makes a multicast group's frames arrive at shard 0 until leave is called.
	// A group may be joined more than once.
	Join(group netip.Addr) (leave func(), err error)
	// Counters adds the link's own counters, its drops above all, to a set.
	Counters(add func(name string, value uint64))
	// Close releases the link. No port may be in use.
	Close() error
}

// A Route is what the kernel knows of the way to a host.
type Route struct {
	Source netip.Addr // The address that it would send from.
	MTU    int        // The largest IP packet, as set or learned; 0 if only the interface limits it.
}

// A NextHop is the neighbour that a path's frames are addressed to. Shards may call MAC and
// Suspect at any rate: neither allocates or blocks.
type NextHop interface {
	// MAC returns the neighbour's last known address.
	MAC() MAC
	// Suspect reports that frames went unanswered, so that route and neighbour are checked.
	Suspect()
	// Release ends the caller's use.
	Release()
}

// A FixedHop is a [NextHop] whose address never changes.
type FixedHop MAC

// MAC implements [NextHop].
func (h FixedHop) MAC() MAC { return h }

// Suspect implements [NextHop].
func (FixedHop) Suspect() {}

// Release implements [NextHop].
func (FixedHop) Release() {}

// A MAC is an Ethernet address.
type MAC = [6]byte

// An Address is an entry of the GID table.
type Address struct {
	IP        netip.Addr // Without zone and never IPv4-mapped. The zero value marks a free slot.
	VLAN      uint16     // The VLAN that the address is on, or 0 for none.
	Interface int        // Index of the kernel interface that has the address, or 0.
}

// A Kind names a way in which frames travel.
type Kind string

// The kinds of link that a daemon can have.
const (
	XDP      Kind = "xdp"
	UDP      Kind = "udp"
	Loopback Kind = "loopback"
)

// State is a snapshot of a link.
type State struct {
	Interface string // Name of the kernel interface, or "" if there is none.
	Kind      Kind
	Mode      string // How frames travel, for people: "native XDP, copy mode".
	MAC       MAC
	Up        bool
	MTU       int // The largest IP packet that both the link and its ports carry.
	// Limit says why the path MTU is less than the interface has room for, with the remedy, or is "".
	Limit string
	// ReceiveDepth is how many frames of the MTU can wait for one worker on one queue, or 0 if frames
	// are never dropped for want of room.
	ReceiveDepth int
	// Addresses is the GID table. Slot 0 is for the link-local IPv6 address and slot 1 for the
	// first IPv4 address. An address keeps its slot for as long as it exists.
	Addresses []Address
	// Allow is the networks that packets may come from. Empty allows all.
	Allow []netip.Prefix
	// Loopback says that there is no wire, and that all of 127.0.0.0/8 is local too.
	Loopback bool
}

// Waiting is the mode of a link that stands in for an interface which is not served yet.
const Waiting = "waiting for the interface"

// MaxAddresses is the size of the GID table.
const MaxAddresses = 64

// MaxGroups is how many multicast groups a link can be in.
const MaxGroups = 1024

// IsLocal reports whether ip is an address of the device itself.
func (s *State) IsLocal(ip netip.Addr) bool {
	if s.Loopback && ip.IsLoopback() {
		return true
	}
	return ip.IsValid() && slices.ContainsFunc(s.Addresses, func(a Address) bool { return a.IP == ip })
}

// Find returns the entry of the GID table for an address, or else that address on an interface.
func (s *State) Find(ip netip.Addr, ifindex int) Address {
	if i := slices.IndexFunc(s.Addresses, func(a Address) bool { return a.IP == ip }); i >= 0 && ip.IsValid() {
		return s.Addresses[i]
	}
	return Address{IP: ip, Interface: ifindex}
}

// ReachesLoopback reports whether loopback addresses other than the device's own may be other devices.
func (s *State) ReachesLoopback() bool {
	return s.Kind == UDP && slices.ContainsFunc(s.Addresses, func(a Address) bool { return a.IP.IsLoopback() })
}

// MaxOverhead is the most that IPv6, UDP, the transport headers and the ICRC add to a payload.
const MaxOverhead = 88

// PathMTU returns the largest path MTU whose packets fit the link, or the smallest there is.
func (s *State) PathMTU() ib.MTU { return PathMTU(s.MTU) }

// PathMTU returns the largest path MTU for IP packets of up to a size, or the smallest there is.
func PathMTU(size int) ib.MTU {
	m := ib.MTU(4096)
	for m > 256 && int(m)+MaxOverhead > size {
		m /= 2
	}
	return m
}

// ShardOf returns which of n shards owns a QP number. The XDP program steers by the same rule.
func ShardOf(qp ib.QPN, n int) int {
	if qp <= ManagementQPN || qp == ib.MulticastQPN {
		return 0
	}
	return int(qp) % n
}

// ManagementQPN is where connection management datagrams arrive. Clients' QPs have higher numbers.
const ManagementQPN ib.QPN = 1
