package budget

import "container/heap"

// An account is one client's QPs to one host.
type account struct {
	host          *host
	flows         int
	forget        func() // For when its last flow leaves.
	live, stalled share
	stalls        uint64 // How often one of its live QPs has stalled.
}

func newAccount(h *host, forget func()) *account {
	return &account{host: h, forget: forget, live: share{pool: &h.live, index: -1}, stalled: share{pool: &h.stalled, index: -1}}
}

// A share is a client's part of a pool, and the queues in which its QPs wait for more.
type share struct {
	pool *pool
	used int

	// QPs with nothing in flight have a queue of their own, so that a lone message does not wait for
	// every stream. The queues take turns.
	idle, streaming list[Flow]
	picks           uint

	index  int    // In the pool's heap, or -1.
	ticket uint64 // Orders the shares that use equally much.
}

// next returns the flow whose turn it is.
func (s *share) next() *Flow {
	s.picks++
	switch {
	case s.idle.first == nil, s.streaming.first != nil && s.picks&1 == 0:
		return s.streaming.first.owner
	case s.picks&2 == 0 && s.idle.first.owner.unconfirmed():
		// The queue may be full of QPs whose peers are gone. One that came after them need not wait for all.
		return s.idle.last.owner
	}
	return s.idle.first.owner
}

func (s *share) add(packets int) {
	s.used += packets
	s.pool.used += packets
	if s.index >= 0 {
		heap.Fix(&s.pool.waiting, s.index)
	}
}

func (s *share) enqueue(f *Flow) {
	if f.inFlight == 0 {
		s.idle.pushBack(&f.place, f)
	} else {
		s.streaming.pushBack(&f.place, f)
	}
	if s.index < 0 {
		s.takeTicket()
		heap.Push(&s.pool.waiting, s)
	}
}

func (s *share) dequeue(f *Flow) {
	f.place.remove()
	if s.idle.first == nil && s.streaming.first == nil {
		heap.Remove(&s.pool.waiting, s.index)
		return
	}
	s.takeTicket()
	heap.Fix(&s.pool.waiting, s.index)
}

func (s *share) takeTicket() {
	s.pool.tickets++
	s.ticket = s.pool.tickets
}

// A pool is packets in flight to one host, and the clients that wait to add to them.
type pool struct {
	used    int
	waiting shareHeap
	tickets uint64
}

func (p *pool) hasWaiters() bool { return len(p.waiting) > 0 }

// A shareHeap has the share that uses least on top.
type shareHeap []*share

func (h shareHeap) Len() int { return len(h) }

func (h shareHeap) Less(i, j int) bool {
	a, b := h[i], h[j]
	return a.used < b.used || a.used == b.used && a.ticket < b.ticket
}

func (h shareHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *shareHeap) Push(x any) {
	s := x.(*share)
	s.index, *h = len(*h), append(*h, s)
}

func (h *shareHeap) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	s.index, (*h)[last], *h = -1, nil, (*h)[:last]
	return s
}
