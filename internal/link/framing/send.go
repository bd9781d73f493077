package framing

import (
	"github.com/rxed/rxed/internal/icrc"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport/wire"
)

const (
	ethernetSize = 14
	udpSize      = 8
	ipv4Size     = 20
	ipv6Size     = 40
)

// Send is [link.Port.Send] for a train that leaves by q. While the link is down frames are lost, not
// queued, so that timers run and QPs fail or recover as they would with a cable pulled.
func (f *Framer) Send(q *Queue, path *link.Path, train []wire.Packet) (bytes int) {
	state, route := f.state(), path.Route
	bytes = f.measure(&route, train)
	if !state.Up && !q.Internal {
		f.linkDown.Add(uint64(len(train)))
		return bytes
	}
	frames := f.reserve(q, len(train))
	route.SetMACs(state.MAC, path.Hop.MAC())
	mirrored := f.mirror != nil && (path.Local || !q.Internal) // A multicast frame is shown only once.
	f.fill(frames, &route, train, mirrored || !q.Internal)
	if mirrored {
		for _, frame := range frames {
			f.mirror(frame)
		}
	}
	q.commit()
	return bytes
}

// measure notes the sizes of a train's frames, and returns their sum.
func (f *Framer) measure(route *wire.Route, train []wire.Packet) (bytes int) {
	sizes, envelope := f.sizes[:len(train)], route.Size()+icrc.Size
	for i := range train {
		p := &train[i]
		size := envelope + p.Opcode.HeaderSize() + (len(p.Payload)+3)&^3
		sizes[i], bytes = size, bytes+size
	}
	return bytes
}

// reserve returns room in a queue for the n frames that were measured, and counts those that find none.
func (f *Framer) reserve(q *Queue, n int) [][]byte {
	frames := f.frames[:q.reserve(f.frames[:], f.sizes[:n])]
	if len(frames) < n {
		f.queueFull.Add(uint64(n - len(frames)))
	}
	return frames
}

// fill writes the frames of a train. The headers of all come first, and each payload is then copied
// in the pass that makes its ICRC.
func (f *Framer) fill(frames [][]byte, route *wire.Route, train []wire.Packet, withICRC bool) {
	start, payloads := route.Size(), f.payloads[:len(frames)]
	for i := 0; i < len(frames); {
		p := &train[i]
		route.Wrap(frames[i], len(frames[i])-start-icrc.Size)
		p.Encode(frames[i][start:], len(p.Payload))
		end := i + wire.EncodeAlike(frames[i:], train[i:], start)
		if withICRC && len(p.Payload)%4 == 0 {
			for ; i < end; i++ {
				payloads[i] = train[i].Payload
			}
			continue
		}
		for at := start + p.Opcode.HeaderSize(); i < end; i++ {
			payloads[i] = nil
			copy(frames[i][at:], train[i].Payload)
		}
	}
	if withICRC {
		ipSize := ipv4Size
		if start > ipv6Size+udpSize {
			ipSize = ipv6Size
		}
		icrc.Seal(frames, payloads, start-udpSize-ipSize, ipSize)
	}
}

// Forward passes a train that has arrived to an internal queue, with the IP header that it came with.
func (f *Framer) Forward(q *Queue, t *link.Train) {
	src, dst := t.Envelope.Addresses()
	route := wire.NewRoute(wire.Path{Src: src, Dst: dst, TrafficClass: t.Envelope.TrafficClass()})
	f.measure(&route, t.Packets)
	frames := f.reserve(q, len(t.Packets))
	f.fill(frames, &route, t.Packets, false)
	if len(frames) == 1 && t.Packets[0].Opcode.Service() == wire.UD { // A receive shows all of that header.
		copy(frames[0][ethernetSize:], t.Envelope.IP)
	}
	q.commit()
}
