package udp

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/icrc"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/wire"
)

const (
	// A socket is read in every pass for activeTime after its last input. The others are looked at
	// together, once in scanInterval.
	activeTime   = 2 * time.Millisecond
	scanInterval = 20 * time.Microsecond
	// A socket that was empty within watchTime is asked for one datagram. Looking for a second would delay
	// the answer to the first.
	watchTime = 2 * time.Microsecond
	// receiveBatch is about how many packets one socket gives in a pass.
	receiveBatch = 64
)

// An inbox is what a port receives with.
type inbox struct {
	active   []*socket
	nextScan transport.Time
	events   [32]unix.EpollEvent

	messages datagramBatch
	wanted   int // How many datagrams to ask for: few if they are long trains.

	// The packets of one datagram.
	bare     [link.MaxTrain][]byte
	residues [link.MaxTrain]icrc.Term
	cache    termCache
	sources  sourceTable

	// The train that is being put together, perhaps of several datagrams.
	deliver func(*link.Train)
	train   link.Train
	from    envelope
	headers headers
	packets [link.MaxTrain]wire.Packet
	count   int
}

func (in *inbox) init() {
	in.messages.init()
	in.wanted = maxReceived
}

func (p *port) Receive(now transport.Time, deliver func(*link.Train)) (n int) {
	in := &p.in
	p.now, in.deliver = now, deliver
	if now >= in.nextScan || len(in.active) == 0 {
		p.scan()
	}
	for _, s := range in.active {
		n += p.read(s)
	}
	return n
}

// scan renews the list of active sockets.
func (p *port) scan() {
	in := &p.in
	in.nextScan = p.now.Add(scanInterval)
	in.active = slices.DeleteFunc(in.active, func(s *socket) bool { return p.now.Sub(s.lastInput) > activeTime })
	for _, event := range in.events[:pollNow(p.epoll[0], in.events[:])] {
		if s := p.link.sockets.Load().receivers[event.Fd]; s != nil && !slices.Contains(in.active, s) {
			s.lastInput, in.active = p.now, append(in.active, s)
		}
	}
}

// read passes on what a socket has, and returns the number of packets. That is below half a batch only if
// the socket is empty, or has just been.
func (p *port) read(s *socket) (n int) {
	in := &p.in
	wanted, watching := in.wanted, p.now.Sub(s.lastEmpty) < watchTime
	if watching {
		wanted = 1
	}
	for more := true; more && n < receiveBatch/2; wanted = in.wanted {
		datagrams, packets := in.messages.receive(s, wanted), 0
		if datagrams == 0 {
			s.lastEmpty = p.now
			break
		}
		for i := range datagrams {
			packets += p.open(in.messages.datagram(i, s.address))
		}
		in.flush()
		p.count(receivedTrains, datagrams)
		more, n, s.lastInput = datagrams == wanted && !watching, n+packets, p.now
		s.lastEmpty = 0
		in.wanted = min(maxReceived, max(2, receiveBatch*datagrams/packets))
	}
	return n
}

// open takes a datagram that holds packets of a size, and returns their number.
func (p *port) open(e envelope, data []byte, size int) (packets int) {
	packets = max(1, (len(data)+size-1)/max(size, 1))
	allow := p.link.State().Allow
	switch {
	case len(allow) > 0 && !slices.ContainsFunc(allow, func(n netip.Prefix) bool { return n.Contains(e.src) }):
		p.count(dropDenied, packets)
	case e.dst.IsMulticast() && p.link.State().IsLocal(e.src): // The device has delivered its own already.
	case len(data) == 0:
		p.count(dropMalformed, 1)
	default:
		for len(data) > 0 {
			size = min(size, len(data))
			n := min(len(data)/size, link.MaxTrain)
			p.check(&e, data[:n*size], size)
			data = data[n*size:]
		}
	}
	return packets
}

// check takes packets that all have one size, and passes on those with a right ICRC.
func (p *port) check(e *envelope, data []byte, size int) {
	in, n := &p.in, len(data)/size
	if size < icrc.MinBare || size > icrc.MaxBare || size%4 != 0 {
		p.count(dropMalformed, n)
		return
	}
	bare := in.bare[:n]
	for i := range bare {
		bare[i] = data[i*size:][:size]
	}
	icrc.Residues(bare, in.residues[:])
	if in.from != *e {
		in.flush()
	}
	headers, from := in.cache.term(e, size), in.sources.find(e.src)
	from.begin(size)
	for i, packet := range bare {
		right := from.admit(in.residues[i] ^ headers)
		if p.mirror.show != nil {
			p.mirror.packet(e, from.last, link.MAC{}, p.link.State().MAC, packet)
		}
		switch {
		case !right:
			p.refuse(from, packet)
		case !in.add(e, from.last, packet):
			p.count(dropMalformed, 1)
		}
	}
}

func (p *port) refuse(from *source, packet []byte) {
	p.count(dropICRC, 1)
	if !from.proven && be.Uint16(packet[2:]) == uint16(wire.DefaultPKey) {
		p.link.warn(rewritten, from.address)
	}
}

// add decodes a packet into the train, or into a new one, and reports whether it could.
func (in *inbox) add(e *envelope, id ident, packet []byte) bool {
	if in.count == len(in.packets) {
		in.flush()
	}
	p, first := &in.packets[in.count], &in.packets[0]
	if !p.Decode(packet[:len(packet)-icrc.Size]) {
		return false
	}
	service := p.Opcode.Service()
	if in.count > 0 && (p.DestQP != first.DestQP || service != first.Opcode.Service() || service == wire.UD) {
		in.flush()
		*first = *p
	}
	if in.count == 0 {
		in.from, in.train.Bytes = *e, 0
		in.train.Envelope.IP = in.headers.write(e, len(packet), id)[:ipSize(e.src)]
	}
	in.count++
	in.train.Bytes += len(packet)
	return true
}

func (in *inbox) flush() {
	if in.count > 0 {
		in.train.Packets, in.train.Bytes = in.packets[:in.count], in.train.Bytes+in.count*in.from.overhead()
		in.count = 0
		in.deliver(&in.train)
	}
}
