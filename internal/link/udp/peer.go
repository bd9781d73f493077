package udp

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

const (
	// After maxVanished trains in a row have vanished, a peer gets single packets.
	maxVanished = 6
	// singleTime is for how long, until trains are tried again.
	singleTime = 30 * time.Second
)

// A peer is another host, as reached from one address.
type peer struct {
	users       int          // Guarded by the table's lock.
	singleUntil atomic.Int64 // A transport.Time, before which it gets no trains.
}

func (p *peer) takesTrains(now transport.Time) bool { return int64(now) >= p.singleUntil.Load() }

// A peerTable has the peers that paths lead to.
type peerTable struct {
	mu      sync.Mutex
	byRoute map[[2]netip.Addr]*peer
}

// A hop is the [link.NextHop] of one path.
type hop struct {
	link.NextHop
	peer    *peer
	release func()

	// Only the shard of a connected QP uses these.
	requests, responses lossWatch
}

func (h *hop) Release() { h.release() }

func (t *peerTable) newHop(next link.NextHop, src, dst netip.Addr) *hop {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byRoute == nil {
		t.byRoute = map[[2]netip.Addr]*peer{}
	}
	key := [2]netip.Addr{src, dst}
	if t.byRoute[key] == nil {
		t.byRoute[key] = &peer{}
	}
	p := t.byRoute[key]
	p.users++
	return &hop{NextHop: next, peer: p, release: sync.OnceFunc(func() {
		next.Release()
		t.mu.Lock()
		defer t.mu.Unlock()
		p.users--
		if p.users == 0 {
			delete(t.byRoute, key)
		}
	})}
}

// A lossWatch finds out from what a reliable QP sends again whether its trains vanish where single packets
// pass. Two things count against them: a repair that starts at the second packet of the repair before, and a
// repair that fails as a train and then succeeds as single packets.
type lossWatch struct {
	started bool
	next    ib.PSN // After the last that was sent.

	repairing bool   // A repair of several packets has left, and nothing is known of its fate.
	repair    ib.PSN // Its first packet.
	onTrial   bool   // It has been repeated as single packets.
	vanished  int
}

// watch takes a run that is being sent. It says whether that should go singly as a trial, and whether
// trains have now been found to vanish.
func (h *hop) watch(run []wire.Packet) (trial, vanish bool) {
	switch op := run[0].Opcode; {
	case op.Service() != wire.RC && op.Service() != wire.XRC, op.On(wire.RC) == wire.Acknowledge:
		return false, false
	case op.Is(wire.Response):
		return h.responses.sent(run)
	}
	return h.requests.sent(run)
}

func (w *lossWatch) sent(run []wire.Packet) (trial, vanish bool) {
	first, n := run[0].PSN, 1
	if run[len(run)-1].PSN == first.Add(len(run)-1) {
		n = len(run)
	}
	again := w.started && first.Sub(w.next) < 0
	if end := first.Add(n); !again || end.Sub(w.next) > 0 {
		w.started, w.next = true, end
	}
	if !again {
		return false, false
	}
	switch ahead := first.Sub(w.repair); {
	case !w.repairing:
	case ahead == 0:
		w.onTrial = w.onTrial || n > 1
		return true, false
	case ahead == 1, ahead > 0 && w.onTrial:
		w.vanished, w.repairing = w.vanished+1, false
	default:
		w.vanished, w.repairing = 0, false
	}
	if n > 1 {
		w.repairing, w.repair, w.onTrial = true, first, false
	}
	vanish = w.vanished == maxVanished
	w.vanished %= maxVanished
	return false, vanish
}
