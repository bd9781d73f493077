package link

import (
	"context"
	"net/netip"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// MaxTrain is the most packets that any port takes or gives at once.
const MaxTrain = 64

// A Port is one shard's end of a link. No method blocks, holds a lock when it returns, or allocates
// once its buffers have grown. Only Counters may be called by another goroutine than the shard's.
type Port interface {
	// Room returns how many packets the next train to a QP may have. It is 0 while earlier trains
	// that way are still waiting. After a Send it may be less than before: what would complete that train.
	Room(path *Path, to ib.QPN) int
	// Send takes a train, whose packets are all for one QP, and returns the size of its frames.
	// Without Room it still takes the train, as far as a bounded queue holds it.
	Send(path *Path, train []wire.Packet) (bytes int)
	// Flush sends on what Send has taken. While it reports a backlog it must be called again soon.
	Flush() (backlog bool)

	// Receive passes on a bounded batch of what has arrived, and returns the number of frames.
	Receive(now transport.Time, deliver func(*Train)) int
	// Depth returns how many full packets can wait to be received, or 0 if none is ever dropped for
	// want of room.
	Depth() int

	// Descriptors returns what a sleeping shard polls for input. The set may change between sleeps.
	Descriptors() []int
	// Sleep announces that the shard is about to poll the descriptors, and returns until when it
	// may: 0 if frames are waiting, and often [transport.Never]. Either way, Wake follows.
	Sleep() (until transport.Time)
	// Wake announces that the shard is running again.
	Wake()

	// Mirror has every frame that the port sends or receives shown to a function, or to none.
	Mirror(func(frame []byte))
	// Counters adds the port's drops to a set.
	Counters(add func(name string, value uint64))
}

// A Train is packets that arrived one after another for one QP, with the same addresses and ECN
// bits, and with a right ICRC. A datagram is a train by itself. It is valid until its delivery returns.
type Train struct {
	Envelope wire.Envelope // Of the first packet.
	Packets  []wire.Packet
	Bytes    int // The size of their frames.
}

// A Path is where trains go. It never changes, so shards may share one.
type Path struct {
	Route wire.Route
	Hop   NextHop
	Local bool // The destination is the device itself.

	// What the route's IP header has, for a link that leaves that header to the kernel.
	Source, Dest           netip.Addr
	TrafficClass, HopLimit uint8
}

// NewPath finds the way for a flow from an address of a link, which may take seconds. The caller
// releases it.
func NewPath(ctx context.Context, l Link, source Address, flow wire.Path) (p *Path, err error) {
	state := l.State()
	flow.Src, flow.VLAN = source.IP, source.VLAN
	p = &Path{
		Route: wire.NewRoute(flow), Hop: FixedHop(state.MAC), Local: state.IsLocal(flow.Dst),
		Source: flow.Src, Dest: flow.Dst, TrafficClass: flow.TrafficClass, HopLimit: flow.HopLimit,
	}
	if !p.Local {
		if p.Hop, err = l.Resolve(ctx, source, flow.Dst); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// Release ends the use of a path, which may be nil.
func (p *Path) Release() {
	if p != nil {
		p.Hop.Release()
	}
}
