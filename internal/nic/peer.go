package nic

import (
	"net/netip"
	"slices"
)

const (
	// peerBudget is how many request packets a worker's QPs together may have on the way to one
	// host. It is half of what rxed's receive ring holds, so that any number of QPs cannot overrun it.
	peerBudget = 1024
	// recoveryBuffers is how many packets a worker keeps while they wait for a gap to be filled.
	recoveryBuffers = 4096
)

// A peer is a host that some of a worker's QPs are connected to. When its budget is spent, they
// wait in line.
type peer struct {
	addr     netip.Addr
	qps      int
	inFlight int
	admitted int   // QPs that have left the line and not yet had their turn.
	line     []*qp // Those from head on are waiting.
	head     int
	crowded  bool // It is in the worker's list.
}

// A place is a QP's standing with its peer.
type place struct {
	host     *peer
	inFlight int // What it adds to the peer's.
	waiting  bool
	admitted bool
}

func (w *worker) joinPeer(q *qp, addr netip.Addr) {
	w.leavePeer(q)
	if w.peers[addr] == nil {
		w.peers[addr] = &peer{addr: addr}
	}
	q.host = w.peers[addr]
	q.host.qps++
	q.account()
}

func (w *worker) leavePeer(q *qp) {
	p := q.host
	if p == nil {
		return
	}
	if q.waiting {
		p.line = slices.DeleteFunc(p.line[p.head:], func(other *qp) bool { return other == q })
		p.head = 0
	}
	if q.admitted {
		p.admitted--
	}
	p.inFlight -= q.inFlight
	if p.qps--; p.qps == 0 {
		delete(w.peers, p.addr)
	}
	q.place = place{}
}

// account brings the peer's sum up to date with one QP.
func (q *qp) account() {
	if q.host != nil {
		n := q.engine.InFlight()
		q.host.inFlight += n - q.inFlight
		q.inFlight = n
	}
}

// beginTurn throttles a QP whose peer has no room, or has others waiting for it.
func (q *qp) beginTurn() {
	p := q.host
	q.engine.Throttle(!q.admitted && (p.inFlight >= peerBudget || p.head < len(p.line)))
	if q.admitted {
		q.admitted = false
		p.admitted--
	}
}

// endTurn puts a QP that the throttle has stopped at the end of the line.
func (w *worker) endTurn(q *qp) {
	if q.account(); q.waiting || !q.engine.HeldBack() {
		return
	}
	p := q.host
	if p.head > len(p.line)/2 {
		p.line, p.head = slices.Delete(p.line, 0, p.head), 0
	}
	p.line, q.waiting = append(p.line, q), true
	if !p.crowded {
		p.crowded, w.crowded = true, append(w.crowded, p)
	}
}

// admit makes ready the QPs at the front of each line, as far as their turns fit the budget.
func (w *worker) admit() {
	if len(w.crowded) == 0 {
		return
	}
	w.crowded = slices.DeleteFunc(w.crowded, func(p *peer) bool {
		for ; p.head < len(p.line) && p.admitted < batch && p.inFlight+p.admitted*turn < peerBudget; p.head++ {
			q := p.line[p.head]
			q.waiting, q.admitted = false, true
			p.admitted++
			w.enqueue(q)
		}
		p.crowded = p.head < len(p.line)
		return !p.crowded
	})
}
