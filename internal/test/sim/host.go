package sim

import (
	"net/netip"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/framing"
	"github.com/rxed/rxed/internal/nic/budget"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/internal/nic/memory"
	"github.com/rxed/rxed/transport"
)

// A Host is a device with one shard and one client. It stands in for the worker's thread: it runs a
// pass, which takes no time, whenever a frame has arrived, work was posted or the shard's deadline has come.
type Host struct {
	Addr   netip.Addr
	Memory Memory
	Up     Link  // To the switch.
	Queue  Queue // In the switch, before Down.
	Down   Link

	SendRing    int           // How many frames can wait for Up. It bounds a train too.
	ReceiveRing int           // How many frames can wait for a pass.
	Latency     time.Duration // From an arrival to the pass that it causes. Frames gather meanwhile.

	Congested int // Frames that arrived with an ECN mark.
	Overruns  int // Frames that found the receive ring full.

	net    *Network
	state  link.State
	port   port
	shard  *engine.Shard
	bell   abi.Doorbell
	client *engine.Client
	cq     cq
	passAt transport.Time
}

// AddHost adds a host whose cable is like cable in both directions.
func (n *Network) AddHost(cable Link) *Host {
	h := &Host{Up: cable, Down: cable, SendRing: 32, ReceiveRing: 4096, net: n, cq: newCQ(), passAt: transport.Never}
	n.Hosts = append(n.Hosts, h)
	high, low := byte(len(n.Hosts)>>8), byte(len(n.Hosts))
	h.Addr = netip.AddrFrom4([4]byte{10, 0, high, low})
	if n.IPv6 {
		h.Addr = netip.AddrFrom16([16]byte{0: 0xfd, 14: high, 15: low})
	}
	n.byAddr[h.Addr] = h
	h.state = link.State{Up: true, MTU: 9000, Addresses: []link.Address{{IP: h.Addr}}}
	state := func() *link.State { return &h.state }
	h.port = port{Framer: framing.New(state), host: h, senders: map[*link.Path]*Endpoint{}}
	h.port.queue.Outlet = &h.port.outlet
	h.Memory = newMemory(memory.NewTable(n.Rand.Uint32))
	h.shard = engine.New(engine.Config{Port: &h.port, State: state, Budgets: new(budget.Device), Copier: h.Memory.table.NewCopier(0, 1)})
	h.client = h.shard.AddClient(&h.bell)
	return h
}

// Refused returns how many frames have arrived damaged, or for no QP of their sender's.
func (h *Host) Refused() int {
	counts := map[string]uint64{}
	add := func(name string, value uint64) { counts[name] = value }
	h.port.Counters(add)
	h.shard.Counters().Each(add)
	return int(counts["drop_malformed"] + counts["drop_icrc"] + counts["drop_no_qp"] + counts["drop_address"])
}

// control changes QPs between two passes.
func (h *Host) control(f func()) {
	h.shard.Control(h.net.now, f)
	h.wake(h.net.now)
}

// wake makes sure of a pass by the given time.
func (h *Host) wake(at transport.Time) {
	at = max(at, h.net.now)
	if at >= h.passAt {
		return
	}
	h.passAt = at
	h.net.At(at, func() {
		if h.passAt == at {
			h.pass()
		}
	})
}

func (h *Host) pass() {
	h.passAt = transport.Never
	if h.shard.Pass(h.net.now).Completed {
		h.cq.drain()
	}
	h.wake(h.nextPass())
}

func (h *Host) nextPass() transport.Time {
	if len(h.port.arrived) > 0 {
		return h.net.now
	}
	return min(h.shard.Deadline(), h.port.roomAt())
}

// forward is the switch port that leads to h.
func (h *Host) forward(frame []byte) {
	if h.Queue.admit(h.net, frame, h.Down.backlog(h.net.now)) {
		h.Down.carry(h.net, frame, h.receive)
	}
}

func (h *Host) receive(frame []byte) {
	if len(h.port.arrived) >= h.ReceiveRing {
		h.Overruns++
		return
	}
	h.port.arrived = append(h.port.arrived, frame)
	h.wake(h.net.now.Add(h.Latency))
}
