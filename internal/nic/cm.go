package nic

import (
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rxed/rxed/internal/cm"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/runner"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// maxArrivals is how many MADs wait for the manager.
const maxArrivals = 2048

var madOpcode = wire.SendOnly.On(wire.UD)

// A manager is the device's end of QP 1: it runs package cm, which has all of the protocol.
// Clients' calls are in cm_id.go, the paths that MADs take in cm_route.go, and their way out in cm_send.go.
type manager struct {
	dev      *Device
	arrivals chan arrival
	timer    *time.Timer // Stopped while nothing is under way.
	sender   madSender

	malformed, overflowed, received, unsent atomic.Uint64

	mu       sync.Mutex
	protocol *cm.Manager
	routes   routeCache
	due      transport.Time // What the timer is set for.
}

type arrival struct {
	path cm.Path
	mad  cm.MAD
	at   transport.Time
}

func newManager(d *Device) *manager {
	m := &manager{dev: d, arrivals: make(chan arrival, maxArrivals), timer: time.NewTimer(0), due: transport.Never}
	m.timer.Stop()
	m.sender = madSender{dev: d, departures: make(chan departure, maxDepartures)}
	m.routes = routeCache{byPath: map[cm.Path]*madRoute{}, sweepAt: transport.Never}
	m.protocol = cm.New(m, d.guid, rand.NewPCG(rand.Uint64(), rand.Uint64()))
	return m
}

// receive is [engine.Config.Management].
func (m *manager) receive(now transport.Time, t *link.Train) {
	p := &t.Packets[0]
	if p.Opcode != madOpcode || p.QKey != cm.QKey || p.SrcQP != link.ManagementQPN || len(p.Payload) != len(cm.MAD{}) {
		m.malformed.Add(uint64(len(t.Packets)))
		return
	}
	src, dst := t.Envelope.Addresses()
	select {
	case m.arrivals <- arrival{cm.Path{Local: dst, Remote: src}, cm.MAD(p.Payload), now}:
		m.received.Add(1)
	default:
		m.overflowed.Add(1)
	}
}

// run ends with the device.
func (m *manager) run() {
	for {
		select {
		case a := <-m.arrivals:
			m.awaitACKs(&a)
			m.mu.Lock()
			m.handle(a.path, &a.mad)
		case <-m.timer.C:
			m.mu.Lock()
			m.due = transport.Never
			m.protocol.Expire(runner.Now())
			m.routes.sweep(runner.Now())
		case <-m.dev.ctx.Done():
			m.mu.Lock()
			m.routes.close()
			m.mu.Unlock()
			return
		}
		m.unlock()
	}
}

// handle gives the protocol a MAD. A REQ for a large path MTU first waits for the way back to be resolved,
// since only that finds a narrow hop.
func (m *manager) handle(path cm.Path, mad *cm.MAD) {
	if !m.IsLocal(path.Remote) && mad.IsLargeREQ() && m.routes.unresolved < maxDepartures {
		if r := m.routeFor(path, maxReplyRoutes); r != nil && r.path == nil {
			m.routes.unresolved++
			r.requests = append(r.requests, *mad)
			return
		}
	}
	m.protocol.Handle(runner.Now(), path, mad)
}

// unlock sets the timer for what the owner of the lock has changed.
func (m *manager) unlock() {
	defer m.mu.Unlock()
	due := min(m.protocol.Deadline(), m.routes.sweepAt)
	switch due {
	case m.due:
	case transport.Never:
		m.timer.Stop()
	default:
		m.timer.Reset(due.Sub(runner.Now()))
	}
	m.due = due
}

// Send is part of cm.Host.
func (m *manager) Send(path cm.Path, mad *cm.MAD) {
	switch r := m.routeFor(path, maxReplyRoutes); {
	case r == nil:
		m.unsent.Add(1)
	case r.path != nil:
		m.depart(r.path, mad)
	case m.routes.unresolved < maxDepartures:
		m.routes.unresolved++
		r.unresolved = append(r.unresolved, mad)
	default:
		m.unsent.Add(1)
	}
}

func (m *manager) depart(path *link.Path, mad *cm.MAD) {
	d := departure{path: path, mad: mad}
	if mad.IsDREQ() {
		d.ends, d.by = m.protocol.EndedHere(mad), runner.Now().Add(maxDREQDelay)
	}
	select {
	case m.sender.departures <- d:
	default:
		m.unsent.Add(1)
	}
}

// IsLocal is part of cm.Host.
func (m *manager) IsLocal(ip netip.Addr) bool { return m.dev.link.State().IsLocal(ip) }

// MTU is part of cm.Host.
func (m *manager) MTU(p cm.Path) ib.MTU { return m.dev.pathMTU(p.Local, p.Remote) }

func (m *manager) counters(add func(name string, value uint64)) {
	add("cm_sent_mads", m.sender.sent.Load())
	add("cm_rcvd_mads", m.received.Load())
	add("drop_cm_malformed", m.malformed.Load())
	add("drop_cm_queue_full", m.overflowed.Load())
	add("drop_cm_unsent", m.unsent.Load())
	m.mu.Lock()
	defer m.mu.Unlock()
	m.protocol.Counters(add)
}

// size returns how many ports, connections and routes the manager has. It falls to 0 within
// seconds of the last ID's end.
func (m *manager) size() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return int64(m.protocol.Size() + len(m.routes.byPath))
}
