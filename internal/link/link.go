// Package link is what a device sends and receives Ethernet frames through.
//
// A [Link] has a control side, which any goroutine may call, and one [Port] for each worker,
// which only that worker calls. Package ethernet implements it on a kernel interface; this
// package has the in-memory kind.
package link

import (
	"context"
	"net/netip"
	"slices"
)

// MaxFrame is room for any RoCEv2 frame: 4096 bytes of payload under the longest headers.
const MaxFrame = 4224

// A Link connects one device to a network.
type Link interface {
	// Port returns the data path of a worker.
	Port(worker int) Port
	// State returns the current state, which is never modified afterwards. It is cheap enough
	// to call for every batch of frames.
	State() *State
	// Changed receives a value after the state has changed. Changes may be merged.
	Changed() <-chan struct{}
	// Resolve finds the neighbour that frames from src to dst go to. dst is a unicast address
	// of another host, or a multicast group. The error names cause and remedy, and wraps
	// ENETUNREACH or EHOSTUNREACH. The caller releases the result.
	Resolve(ctx context.Context, src Address, dst netip.Addr) (NextHop, error)
	// Join makes a multicast group's frames arrive at worker 0 until leave is called.
	// A group may be joined more than once.
	Join(group netip.Addr) (leave func(), err error)
	// Counters adds the link's own counters, its drops above all, to a set.
	Counters(add func(name string, value uint64))
	// Close releases the link. No port may be in use.
	Close() error
}

// A Sender takes frames in batches: any number of Frame and Send pairs, then one Flush.
// It may hold a lock from the first Frame of a batch until the Flush.
type Sender interface {
	// Frame returns MaxFrame bytes to build the next frame in, or nil while there is no room.
	// Without a Send, the next call returns the same bytes.
	Frame() []byte
	// Send queues the first n bytes of the last Frame.
	Send(n int)
	// Flush ends the batch, which may be empty, and hands it over without blocking.
	// While it reports a backlog, frames are still queued and it must be called again soon.
	Flush() (backlog bool)
}

// A Port is one worker's end of a link. None of its methods allocates or blocks.
type Port interface {
	Sender
	// Receive passes up to limit frames to handle and returns their number. Each frame is
	// contiguous, may be modified, and is valid until handle returns.
	Receive(limit int, handle func(frame []byte)) int
	// ExpectBursts announces that more may arrive at once than one RC QP's window. Without it, a port
	// that is busy for long may shrink its buffers to that.
	ExpectBursts()
	// Descriptors returns what a sleeping worker polls for input. Call it before every sleep:
	// the set changes with the number of receive queues.
	Descriptors() []int
	// Sleep announces that the worker is about to poll the descriptors. It returns false if
	// frames are already waiting. Either way, Wake follows.
	Sleep() bool
	// Wake announces that the worker is running again.
	Wake()
}

// A NextHop is the neighbour that a path's frames are addressed to. Workers may call MAC and
// Suspect at any rate: neither allocates or blocks.
type NextHop interface {
	// MAC returns the neighbour's last known address.
	MAC() MAC
	// Suspect reports that frames went unanswered, so that route and neighbour are checked.
	Suspect()
	// Release ends the caller's use.
	Release()
}

// A MAC is an Ethernet address.
type MAC = [6]byte

// An Address is an entry of the GID table.
type Address struct {
	IP        netip.Addr // Without zone and never IPv4-mapped. The zero value marks a free slot.
	VLAN      uint16     // The VLAN that the address is on, or 0 for none.
	Interface int        // Index of the kernel interface that has the address, or 0.
}

// State is a snapshot of a link.
type State struct {
	Interface string // Name of the kernel interface, or "" if there is none.
	Mode      string // How frames travel, for people: "native XDP, copy mode".
	MAC       MAC
	Up        bool
	MTU       int // The largest IP packet that both the link and its ports carry.
	// ReceiveDepth is how many frames of the MTU can wait for one worker on one queue, or 0 if frames
	// are never dropped for want of room.
	ReceiveDepth int
	// Addresses is the GID table. Slot 0 is for the link-local IPv6 address and slot 1 for the
	// first IPv4 address. An address keeps its slot for as long as it exists.
	Addresses []Address
	// Loopback says that there is no wire, and that all of 127.0.0.0/8 is local too.
	Loopback bool
}

// MaxAddresses is the size of the GID table.
const MaxAddresses = 64

// IsLocal reports whether ip is an address of the device itself.
func (s *State) IsLocal(ip netip.Addr) bool {
	if s.Loopback && ip.IsLoopback() {
		return true
	}
	return ip.IsValid() && slices.ContainsFunc(s.Addresses, func(a Address) bool { return a.IP == ip })
}
