package sim

import (
	"bytes"
	"math/rand/v2"
	"net/netip"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A Network is a switch, its hosts and their clock. Set its fields before adding hosts.
type Network struct {
	Clock
	Rand *rand.Rand
	IPv6 bool
	// Configure, if set, has the last word on the configuration of every QP.
	Configure func(*Host, *transport.Config)
	// Tap, if set, sees each packet as it leaves a QP. The link loses it if Tap returns false.
	Tap func(from *Endpoint, p *wire.Packet) bool

	Hosts []*Host

	lastQPN ib.QPN
	frame   [128 + transport.MaxPacket]byte
}

// New returns a network without hosts.
func New(seed uint64) *Network { return &Network{Rand: rand.New(rand.NewPCG(seed, 0)), lastQPN: 1} }

// happens tosses a coin, and counts the heads.
func (n *Network) happens(chance float64, count *int) bool {
	if chance == 0 || n.Rand.Float64() >= chance {
		return false
	}
	*count++
	return true
}

// A Host drives its endpoints as the device does: it pulls a packet from each in turn whenever
// its link is free, and looks at an idle one again only if that says it is busy.
type Host struct {
	Addr   netip.Addr
	Memory Memory
	Up     Link  // To the switch.
	Queue  Queue // In the switch, before Down.
	Down   Link

	Refused   int // Frames that arrived damaged.
	Congested int // Frames that arrived with an ECN mark.

	net       *Network
	endpoints map[ib.QPN]*Endpoint
	line      fifo[*Endpoint]
	sending   bool
}

// AddHost adds a host whose cable is like link in both directions.
func (n *Network) AddHost(link Link) *Host {
	h := &Host{Up: link, Down: link, net: n, endpoints: map[ib.QPN]*Endpoint{}}
	n.Hosts = append(n.Hosts, h)
	high, low := byte(len(n.Hosts)>>8), byte(len(n.Hosts))
	h.Addr = netip.AddrFrom4([4]byte{10, 0, high, low})
	if n.IPv6 {
		h.Addr = netip.AddrFrom16([16]byte{0: 0xfd, 14: high, 15: low})
	}
	return h
}

// NewEndpoint adds a QP in RESET, whose number is unique on the network. See [Connect].
func (h *Host) NewEndpoint(t ib.QPType, options ...Option) *Endpoint {
	h.net.lastQPN++
	e := NewEndpoint(t, h.net.lastQPN, &h.Memory, func(c *transport.Config) {
		for _, adjust := range options {
			adjust(c)
		}
		if h.net.Configure != nil {
			h.net.Configure(h, c)
		}
	})
	e.host, h.endpoints[e.QPN] = h, e
	return e
}

func (e *Endpoint) routeTo(peer *Endpoint) {
	const ecnCapable = 2
	e.peer = peer.host
	e.route = wire.NewRoute(wire.Path{
		Src: e.host.Addr, Dst: peer.host.Addr, TrafficClass: ecnCapable, HopLimit: 64, FlowLabel: wire.FlowLabel(e.QPN, peer.QPN),
	})
}

func (h *Host) enqueue(e *Endpoint) {
	if e.ready || e.peer == nil {
		return
	}
	e.ready = true
	h.line.push(e)
	if !h.sending {
		h.sending = true
		h.net.At(h.Up.free, h.transmit)
	}
}

// transmit sends one frame, and comes back when that has left.
func (h *Host) transmit() {
	n := h.net
	for h.line.len() > 0 {
		e := h.line.pop()
		packet := n.frame[e.route.Size():]
		size := e.Transmit(n.now, packet)
		h.setAlarm(e)
		e.ready = size > 0
		if !e.ready {
			continue
		}
		h.line.push(e)
		arrive := e.peer.forward
		if !n.tap(e, packet[:size]) {
			arrive = func([]byte) {}
		}
		h.Up.carry(n, bytes.Clone(n.frame[:e.route.Seal(n.frame[:], size)]), arrive)
		n.At(h.Up.free, h.transmit)
		return
	}
	h.sending = false
}

func (n *Network) tap(from *Endpoint, packet []byte) bool {
	if n.Tap == nil {
		return true
	}
	var p wire.Packet
	if !p.Decode(packet) {
		panic("sim: a QP sent a malformed packet")
	}
	return n.Tap(from, &p)
}

// forward is the switch port that leads to h.
func (h *Host) forward(frame []byte) {
	if h.Queue.admit(h.net, frame, h.Down.backlog(h.net.now)) {
		h.Down.carry(h.net, frame, h.receive)
	}
}

func (h *Host) receive(frame []byte) {
	var envelope wire.Envelope
	var p wire.Packet
	if envelope.Open(frame) != nil || !p.Decode(envelope.Packet) {
		h.Refused++
		return
	}
	e := h.endpoints[p.DestQP]
	if e == nil || !e.route.IsReply(&envelope) {
		h.Refused++
		return
	}
	if envelope.Congested() {
		h.Congested++
	}
	e.Handle(h.net.now, &envelope, &p)
	h.follow(e)
}

// follow schedules what a packet or a timer has left an endpoint to do.
func (h *Host) follow(e *Endpoint) {
	if e.Busy() {
		h.enqueue(e)
	}
	h.setAlarm(e)
}

// setAlarm only ever makes the alarm earlier. One that rings too early is set again.
func (h *Host) setAlarm(e *Endpoint) {
	at := min(e.Deadline(), e.ACKDeadline())
	if at >= e.alarm {
		return
	}
	e.alarm = at
	h.net.At(at, func() {
		if e.alarm != at {
			return
		}
		e.alarm = transport.Never
		e.Expire(h.net.now)
		if e.ACKDeadline() <= h.net.now {
			e.ReleaseACK()
		}
		h.follow(e)
	})
}
