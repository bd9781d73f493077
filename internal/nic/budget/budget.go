// Package budget keeps a worker's QPs from overrunning receive rings, and shares the room in those
// rings among clients first and QPs second.
//
// It counts packets in flight. Those to one host may fill half of that host's ring, which is taken to
// be as deep as our own. Those to all hosts may fill three quarters of our own ring, where their
// answers land. The bandwidth-delay product of a long path is not in any ring, and comes on top.
//
// The package reads no clock and starts no goroutine. It allocates only in [Budget.Join], and idle QPs
// cost it nothing. The worker that owns a [Budget] calls
//
//   - [Flow.BeginTurn] and [Flow.EndTurn] around each turn of a QP,
//   - [Flow.Received] after packets for a QP, and [Flow.Update] after its timers or any other change,
//   - [Budget.Drained] before it receives, unless the last batch has left a backlog,
//   - [Budget.Admit] in every pass, after anything that may have made room.
package budget

import (
	"net/netip"
	"sync/atomic"
	"time"
)

const (
	// Turn is how many packets a QP may send when it has waited for room.
	Turn = 16
	// maxHostLimit bounds the queue at one host, and so the wait of a packet that joins it.
	maxHostLimit = 1024
	// minDepth is what a worker may count on, however many share the ring.
	minDepth = 2 * Turn
	// deepestRing is the depth of the deepest ring. It also stands in where a link has none.
	deepestRing = 4096
)

// A QP is the requester of a queue pair, as a budget sees it.
type QP interface {
	// InFlight returns how many packets are in the network, READ responses that are due included.
	InFlight() int
	// HeldBackPSNs returns what the packet that the limit stopped in the last turn will add to
	// InFlight, or 0 if none was stopped.
	HeldBackPSNs() int
	// Stalled reports whether the peer does not answer, or has asked the QP to wait.
	Stalled() bool
	// RoundTrip returns the least and the smoothed round-trip time, or zeros if they are not known.
	RoundTrip() (least, smoothed time.Duration)
}

// A Device is what the budgets of one device's workers have in common. The zero value is ready to use.
type Device struct {
	busyWorkers atomic.Int32
}

// A Budget belongs to one worker. C tells its clients apart.
type Budget[C comparable] struct {
	ring     ring
	hosts    map[netip.Addr]*host
	accounts map[accountKey[C]]*account
}

type accountKey[C comparable] struct {
	client C
	host   netip.Addr
}

// New returns the budget of one of a device's workers.
func New[C comparable](d *Device) *Budget[C] {
	return &Budget[C]{
		ring:  ring{device: d, depth: deepestRing},
		hosts: map[netip.Addr]*host{}, accounts: map[accountKey[C]]*account{},
	}
}

// SetDepth says the depth of a receive ring, in packets. 0 stands for a link that has none.
func (b *Budget[C]) SetDepth(packets int) {
	if packets == 0 {
		packets = deepestRing
	}
	b.ring.depth = packets
}

// Drained says that the worker's own ring has no backlog at a reading of the clock of [Flow.Received].
func (b *Budget[C]) Drained(now time.Duration) { b.ring.drainedAt = now }

// Join makes f the flow of a client's QP to a host, in place of what it was. Admit calls ready when
// the QP has waited for room and should now have a turn.
func (b *Budget[C]) Join(f *Flow, qp QP, client C, to netip.Addr, ready func()) {
	f.Leave()
	h := b.hosts[to]
	if h == nil {
		h = &host{ring: &b.ring}
		b.hosts[to] = h
	}
	key := accountKey[C]{client, to}
	t := b.accounts[key]
	if t == nil {
		t = newAccount(h, func() {
			delete(b.accounts, key)
			h.accounts--
			if h.accounts == 0 {
				delete(b.hosts, to)
			}
		})
		b.accounts[key] = t
		h.accounts++
	}
	t.flows++
	*f = Flow{qp: qp, ready: ready, account: t, share: &t.live}
	f.Update()
}

// Admit gives turns to waiting QPs, as far as there is room for them.
func (b *Budget[C]) Admit() {
	if b.ring.waiting.first != nil {
		b.ring.admit()
	}
}

// A ring is a worker's own receive ring.
type ring struct {
	device  *Device
	depth   int
	used    int        // The sum of the hosts' queued packets.
	busy    bool       // It is counted among the device's busy workers.
	waiting list[host] // The hosts that QPs wait for.

	drainedAt time.Duration
}

// usable returns the worker's part of a ring. Busy workers divide it, since all may be sending to
// one worker of a peer, and since their own rings draw on common buffers.
func (r *ring) usable() int {
	workers := int(r.device.busyWorkers.Load())
	if !r.busy {
		workers++
	}
	if workers == 1 {
		return r.depth
	}
	return max(r.depth/workers, minDepth)
}

// add changes the packets in use. Light traffic leaves the word that workers share alone.
func (r *ring) add(packets int) {
	r.used += packets
	switch {
	case !r.busy && r.used >= Turn:
		r.busy = true
		r.device.busyWorkers.Add(1)
	case r.busy && r.used == 0:
		r.busy = false
		r.device.busyWorkers.Add(-1)
	}
}

// admit visits each host that QPs wait for. One that got room goes behind those that got none.
func (r *ring) admit() {
	last := r.waiting.last
	for at, done := r.waiting.first, false; !done; {
		h := at.owner
		at, done = at.next, at == last
		admitted := h.admit()
		if admitted || !h.hasWaiters() {
			h.place.remove()
		}
		h.listIfWaitedFor()
	}
}
