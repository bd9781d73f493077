package nic

import (
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rxed/rxed/internal/cm"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// managementQPN is where connection management datagrams arrive. It belongs to worker 0.
const managementQPN = 1

const (
	maxArrivals   = 2048 // MADs that wait for the manager,
	maxDepartures = 4096 // and those that wait for room to be sent.

	// sendRetry is how soon the manager looks again for that room.
	sendRetry = time.Millisecond
)

var madOpcode = wire.SendOnly.On(wire.UD)

// A manager is the device's end of QP 1: it runs package cm, which has all of the protocol.
// Clients' calls are in cm_id.go, and the routes that MADs take in cm_route.go.
//
// Its lock comes after the device's and before a worker's.
type manager struct {
	dev      *Device
	arrivals chan arrival
	timer    *time.Timer // Stopped while nothing is under way.

	malformed, overflowed, received atomic.Uint64

	mu         sync.Mutex
	protocol   *cm.Manager
	routes     routeCache
	departures []departure
	psn        ib.PSN
	due        transport.Time // What the timer is set for.
	sent, lost uint64
}

type arrival struct {
	path cm.Path
	mad  cm.MAD
	at   transport.Time
}

type departure struct {
	route *route
	mad   *cm.MAD
	ends  ib.QPN // For a DREQ, the QP whose last ACK goes first.
	since transport.Time
}

func newManager(d *Device) *manager {
	m := &manager{dev: d, arrivals: make(chan arrival, maxArrivals), timer: time.NewTimer(0), due: transport.Never}
	m.timer.Stop()
	m.routes = routeCache{byPath: map[cm.Path]*madRoute{}, sweepAt: transport.Never}
	m.protocol = cm.New(m, d.guid, rand.NewPCG(rand.Uint64(), rand.Uint64()))
	return m
}

// receive takes the packet that a worker is holding. It never blocks.
func (m *manager) receive(w *worker) {
	p := &w.packet
	src, dst := w.envelope.Addresses()
	switch {
	case p.Opcode != madOpcode || p.QKey != cm.QKey || p.SrcQP != managementQPN || len(p.Payload) != len(cm.MAD{}):
		m.malformed.Add(1)
	case !w.state.IsLocal(dst) || src.IsMulticast() || src.IsUnspecified() || src.Is4In6():
		w.counters[dropAddress]++
	default:
		select {
		case m.arrivals <- arrival{cm.Path{Local: dst, Remote: src}, cm.MAD(p.Payload), w.now}:
			m.received.Add(1)
		default:
			m.overflowed.Add(1)
		}
	}
}

// run ends with the device.
func (m *manager) run() {
	for {
		select {
		case a := <-m.arrivals:
			m.awaitACKs(&a)
			m.mu.Lock()
			m.protocol.Handle(now(), a.path, &a.mad)
		case <-m.timer.C:
			m.mu.Lock()
			m.due = transport.Never
			m.protocol.Expire(now())
			m.routes.sweep(now())
		case <-m.dev.ctx.Done():
			m.mu.Lock()
			m.routes.close()
			m.mu.Unlock()
			return
		}
		m.unlock()
	}
}

// unlock sends what the holder of the lock has left to send, and sets the timer. Sending here
// rather than in run lets a device that is closing still disconnect its peers.
func (m *manager) unlock() {
	defer m.mu.Unlock()
	w := m.dev.workers[0]
	for room := true; room && len(m.departures) > 0 && m.mayDepart(m.departures[0]); {
		m.departures[0].ends = 0
		w.do(func() { room = m.transmit(w) })
	}
	due := min(m.protocol.Deadline(), m.routes.sweepAt)
	if len(m.departures) > 0 {
		due = min(due, m.due, now().Add(sendRetry))
	}
	switch due {
	case m.due:
	case transport.Never:
		m.timer.Stop()
	default:
		m.timer.Reset(due.Sub(now()))
	}
	m.due = due
}

// transmit hands MADs to a worker, which is locked, up to the next that has to wait for an ACK.
// It reports whether the worker has room for more.
func (m *manager) transmit(w *worker) (room bool) {
	w.sendDatagram()
	d := &w.datagram
	for len(m.departures) > 0 && m.departures[0].ends == 0 && !d.waiting() {
		next := m.departures[0]
		p := wire.Packet{Opcode: madOpcode, PKey: wire.DefaultPKey, DestQP: managementQPN, PSN: m.psn, QKey: cm.QKey, SrcQP: managementQPN}
		payload, size := p.Encode(d.packet[:], len(next.mad))
		copy(payload, next.mad[:])
		d.route, d.from, d.size = next.route, nil, size
		w.sendDatagram()
		m.departures, m.psn = m.departures[1:], m.psn.Add(1)
		m.sent++
	}
	w.backlog = w.port.Flush()
	return !d.waiting()
}

// Send is part of cm.Host.
func (m *manager) Send(path cm.Path, mad *cm.MAD) {
	switch r := m.routeFor(path, maxReplyRoutes); {
	case r == nil:
		m.lost++
	case r.route != nil:
		m.depart(r.route, mad)
	case m.routes.parked < maxDepartures:
		m.routes.parked++
		r.parked = append(r.parked, mad)
	default:
		m.lost++
	}
}

func (m *manager) depart(r *route, mad *cm.MAD) {
	if len(m.departures) == maxDepartures {
		m.lost++
		return
	}
	next := departure{route: r, mad: mad}
	if mad.IsDREQ() {
		next.ends, next.since = m.protocol.EndedHere(mad), now()
	}
	m.departures = append(m.departures, next)
}

// IsLocal is part of cm.Host.
func (m *manager) IsLocal(ip netip.Addr) bool { return m.dev.link.State().IsLocal(ip) }

// MTU is part of cm.Host.
func (m *manager) MTU() ib.MTU { return pathMTU(m.dev.link.State()) }

func (m *manager) counters(add func(name string, value uint64)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.protocol.Counters(add)
	add("cm_sent_mads", m.sent)
	add("cm_rcvd_mads", m.received.Load())
	add("drop_cm_malformed", m.malformed.Load())
	add("drop_cm_queue_full", m.overflowed.Load())
	add("drop_cm_unsent", m.lost)
}

// size returns how many ports, connections and routes the manager holds. It falls to 0 within
// seconds of the last ID's end.
func (m *manager) size() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return int64(m.protocol.Size() + len(m.routes.byPath))
}
