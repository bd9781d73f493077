package sim

import (
	"slices"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/framing"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A port is a host's [link.Port]: a send ring that empties at the rate of its cable, and a receive ring.
type port struct {
	*framing.Framer
	host    *Host
	senders map[*link.Path]*Endpoint
	queue   framing.Queue
	outlet  outlet

	leaving []transport.Time // When each frame in the send ring will have left.
	wanted  bool             // The shard has asked for room and found none.
	arrived [][]byte
}

// Room has none until the send ring is half empty, so that packets leave in trains.
func (p *port) Room(*link.Path, ib.QPN) int {
	gone, _ := slices.BinarySearch(p.leaving, p.host.net.now+1)
	p.leaving = slices.Delete(p.leaving, 0, gone)
	p.wanted = len(p.leaving) > p.host.SendRing/2
	if p.wanted {
		return 0
	}
	return min(p.host.SendRing-len(p.leaving), link.MaxTrain)
}

// roomAt returns when the room that the shard waits for comes, or [transport.Never].
func (p *port) roomAt() transport.Time {
	if !p.wanted {
		return transport.Never
	}
	p.wanted = false
	return p.leaving[len(p.leaving)-1-p.host.SendRing/2]
}

func (p *port) Send(path *link.Path, train []wire.Packet) (bytes int) {
	h, n := p.host, p.host.net
	bytes = p.Framer.Send(&p.queue, path, train)
	forward := n.byAddr[path.Dest].forward
	for _, frame := range p.outlet.frames {
		arrive := forward
		if n.Tap != nil && !n.Tap(p.senders[path], decode(frame)) {
			arrive = func([]byte) {}
		}
		h.Up.carry(n, frame, arrive)
		p.leaving = append(p.leaving, h.Up.free)
	}
	return bytes
}

// decode returns a packet as its receiver would see it.
func decode(frame []byte) *wire.Packet {
	var envelope wire.Envelope
	var p wire.Packet
	if !envelope.Split(frame) || !p.Decode(envelope.Packet) {
		panic("sim: a QP sent a malformed packet")
	}
	return &p
}

func (p *port) Receive(_ transport.Time, deliver func(*link.Train)) int {
	n := min(len(p.arrived), link.MaxTrain)
	p.Open(p.arrived[:n], func(t *link.Train) {
		if t.Envelope.Congested() {
			p.host.Congested += len(t.Packets)
		}
		deliver(t)
	})
	p.arrived = slices.Delete(p.arrived, 0, n)
	return n
}

func (p *port) Depth() int          { return p.host.ReceiveRing }
func (*port) Flush() (backlog bool) { return false }
func (*port) Descriptors() []int    { return nil }
func (*port) Sleep() transport.Time { return transport.Never }
func (*port) Wake()                 {}

// An outlet is a [framing.Outlet] that makes new frames for each train.
type outlet struct{ frames [][]byte }

func (o *outlet) Reserve(frames [][]byte, sizes []int) int {
	o.frames = frames[:len(sizes)]
	for i, size := range sizes {
		frames[i] = make([]byte, size)
	}
	return len(sizes)
}

func (*outlet) Commit()               {}
func (*outlet) Flush() (backlog bool) { return false }
