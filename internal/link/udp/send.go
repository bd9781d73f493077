package udp

import (
	"net/netip"

	"github.com/rxed/rxed/internal/icrc"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

const (
	// A train has packets of one size, but for a shorter last one, and fits one IP datagram.
	maxTrainBytes = 1<<16 - 1 - ipv6Size - udpSize
	maxSegments   = 64

	// An outbox holds what a pass sends, and then what is sent without asking for room while the socket
	// is full: management datagrams, and the last ACKs of QPs that are gone.
	outboxBytes  = 2 << 20
	outboxTrains = 4096
)

// A train is packets that the kernel takes as one datagram, and cuts up as late as it can.
type train struct {
	envelope
	socket *socket
	peer   *peer

	start, end  int // In the outbox's buffer.
	size, count int
	sent        int // If it is not 0, the packets leave singly, and so many have.

	room int       // For more packets.
	term icrc.Term // Of the last packet's headers.
}

// An outbox holds trains until they are flushed.
type outbox struct {
	buffer   []byte
	used     int
	trains   []train // From next on.
	next     int
	capacity int  // How many packets the last train of data had room for.
	blocked  bool // The last flush found a socket full.

	// The run that is being added.
	packets, payloads [link.MaxTrain][]byte
	terms             [link.MaxTrain]icrc.Term

	// The sockets of the last source.
	table   *socketTable
	source  netip.Addr
	senders []*socket

	cache    termCache
	messages sendBatch
}

func (o *outbox) init() {
	o.buffer, o.used, o.capacity = make([]byte, outboxBytes), icrc.Headroom, maxSegments
}

// holds reports whether n more packets are sure to fit.
func (o *outbox) holds(n int) bool {
	return o.used+n*icrc.MaxBare <= len(o.buffer) && len(o.trains)+n <= outboxTrains
}

// Room asks for whole trains, since the kernel charges as much for one as for 20 full packets in it. It
// takes the next packets to be as large as the last.
func (p *port) Room(path *link.Path, _ ib.QPN) int {
	o := &p.out
	if o.blocked || !o.holds(link.MaxTrain) {
		return 0
	}
	if n := len(o.trains); n > 0 && o.capacity < maxSegments {
		if t := &o.trains[n-1]; t.room > 0 && t.count > 1 && t.dst == path.Dest {
			return t.room
		}
	}
	return o.capacity
}

func (p *port) Send(path *link.Path, run []wire.Packet) (bytes int) {
	o, h := &p.out, path.Hop.(*hop)
	e := envelope{src: path.Source, dst: path.Dest, trafficClass: path.TrafficClass, hopLimit: path.HopLimit}
	bytes = len(run) * e.overhead()
	s := p.senderFor(e.src, run[0].DestQP)
	if s == nil || !o.holds(len(run)) {
		return bytes + p.discard(run, s == nil)
	}
	e.port = s.port
	singly := p.goesSingly(h, run, e.dst)

	start, t := o.used, o.openTrain(&e)
	packets := o.packets[:len(run)]
	for i := range run {
		size := sizeOf(&run[i])
		if t == nil || t.room == 0 || size > t.size || singly {
			t = o.addTrain(s, h.peer, &e, size, singly)
		} else {
			o.extend(t, size)
		}
		packets[i], o.terms[i] = o.buffer[o.used:o.used+size], t.term
		o.used += size
		t.end = o.used
	}
	if len(run) > 1 {
		o.capacity = capacityFor(len(packets[len(run)-2]))
	}
	o.encode(packets, run)
	if p.mirror.show != nil {
		p.mirrorSent(start, path.Hop.MAC())
	}
	return bytes + o.used - start
}

func sizeOf(p *wire.Packet) int { return p.Opcode.HeaderSize() + (len(p.Payload)+3)&^3 + icrc.Size }

func capacityFor(size int) int { return min(maxSegments, maxTrainBytes/size) }

// senderFor returns the socket for packets to a QP, or nil if their source is out of use. They are then
// lost, so that timers run as they would with a cable pulled.
func (p *port) senderFor(source netip.Addr, to ib.QPN) *socket {
	o, table := &p.out, p.link.sockets.Load()
	if table != o.table || source != o.source {
		o.table, o.source, o.senders = table, source, table.senders[source]
	}
	if o.senders == nil || !p.link.State().Up {
		return nil
	}
	return o.senders[link.ShardOf(to, len(o.senders))]
}

// goesSingly reports whether a run is to make no train.
func (p *port) goesSingly(h *hop, run []wire.Packet, to netip.Addr) bool {
	trial, vanish := h.watch(run)
	if vanish && h.peer.takesTrains(p.now) {
		p.fallBack(h.peer, trainsVanish, to)
	}
	return trial || !h.peer.takesTrains(p.now)
}

// discard counts a run that cannot be sent, and returns the size of its packets.
func (p *port) discard(run []wire.Packet, linkDown bool) (bytes int) {
	if linkDown {
		p.count(dropLinkDown, len(run))
	} else {
		p.count(dropQueueFull, len(run))
	}
	for i := range run {
		bytes += sizeOf(&run[i])
	}
	return bytes
}

// openTrain returns the last train, if that has an envelope and has not begun to leave.
func (o *outbox) openTrain(e *envelope) *train {
	if n := len(o.trains); n > o.next && o.trains[n-1].envelope == *e && o.trains[n-1].sent == 0 {
		return &o.trains[n-1]
	}
	return nil
}

// addTrain starts a train with a packet of a size.
func (o *outbox) addTrain(s *socket, to *peer, e *envelope, size int, single bool) *train {
	o.trains = append(o.trains, train{envelope: *e, socket: s, peer: to, start: o.used, size: size, count: 1, term: o.cache.term(e, size)})
	t := &o.trains[len(o.trains)-1]
	if !single {
		t.room = capacityFor(size) - 1
	}
	return t
}

// extend accounts for one more packet of a train. Its position is its IPv4 ID.
func (o *outbox) extend(t *train, size int) {
	id, w := uint16(t.count), icrc.For(size)
	t.count, t.room = t.count+1, t.room-1
	switch {
	case size < t.size && t.src.Is4():
		t.room, t.term = 0, o.cache.term(&t.envelope, size)^w.ID(id)
	case size < t.size:
		t.room, t.term = 0, o.cache.term(&t.envelope, size)
	case t.src.Is4():
		t.term ^= w.Step(id)
	}
}

// encode writes the packets of a run. The headers of all come first, and each payload is then copied
// in the pass that makes its ICRC.
func (o *outbox) encode(packets [][]byte, run []wire.Packet) {
	payloads := o.payloads[:len(run)]
	for i := 0; i < len(run); {
		room, _ := run[i].Encode(packets[i], len(run[i].Payload))
		if len(room)%4 != 0 {
			copy(room, run[i].Payload)
			payloads[i] = nil
			i++
			continue
		}
		for end := i + wire.EncodeAlike(packets[i:], run[i:], 0); i < end; i++ {
			payloads[i] = run[i].Payload
		}
	}
	icrc.SealBare(packets, payloads)
	for i, packet := range packets {
		icrc.Add(packet, o.terms[i])
	}
}

// packet returns one packet of a train.
func (o *outbox) packet(t *train, i int) []byte {
	start := t.start + i*t.size
	return o.buffer[start:min(start+t.size, t.end)]
}

// mirrorSent shows the packets from an offset of the buffer on.
func (p *port) mirrorSent(from int, to link.MAC) {
	o, first := &p.out, len(p.out.trains)-1
	for o.trains[first].start > from {
		first--
	}
	for n := first; n < len(o.trains); n++ {
		t := &o.trains[n]
		for i := max(0, from-t.start) / t.size; i < t.count; i++ {
			p.mirror.packet(&t.envelope, ident{uint16(i), dontFragment}, p.link.State().MAC, to, o.packet(t, i))
		}
	}
}
