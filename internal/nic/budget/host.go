package budget

// A host is a remote device that some of a worker's QPs are connected to.
type host struct {
	ring     *ring
	accounts int
	place    node[host] // Among those that QPs wait for.

	// QPs that are stalled draw on a small pool of their own until they make progress again.
	live, stalled pool
	path          path
	queued        int // The live packets beyond the bandwidth-delay product, which may all be in a ring.
}

func hostLimit(depth int) int { return min(depth/2, maxHostLimit) }

// room returns how many more packets a pool may have in flight.
//
// A host may take twice what all hosts together leave free of our own ring's budget. So any number of
// them settle at equal parts, and leave some room for one more.
func (h *host) room(p *pool) int {
	depth := h.ring.usable()
	if p == &h.stalled {
		return hostLimit(depth)/8 - p.used
	}
	free := depth*3/4 - h.ring.used
	return min(hostLimit(depth)-h.queued, (2*free-h.queued)/3) + max(0, h.path.product-p.used)
}

// reserve returns the room for a client that has nothing in flight. It is larger, so that such a
// client need not wait for the answers of others, which may never come.
func (h *host) reserve() int {
	depth := h.ring.usable()
	return min(hostLimit(depth)*5/4-h.queued, depth*7/8-h.ring.used)
}

// settle brings the ring's sum up to date with the host.
func (h *host) settle() {
	queued := max(0, h.live.used-h.path.product)
	h.ring.add(queued - h.queued)
	h.queued = queued
}

func (h *host) hasWaiters() bool { return h.live.hasWaiters() || h.stalled.hasWaiters() }

func (h *host) listIfWaitedFor() {
	if h.place.list == nil && h.hasWaiters() {
		h.ring.waiting.pushBack(&h.place, h)
	}
}

// admit serves the clients that use least, and reports whether there was room for any.
func (h *host) admit() (admitted bool) {
	for h.live.hasWaiters() {
		s := h.live.waiting[0]
		if h.room(&h.live) <= 0 && (s.used > 0 || h.reserve() <= 0) {
			break
		}
		admitted = s.next().admit() || admitted
	}
	for h.stalled.hasWaiters() && h.room(&h.stalled) > 0 {
		h.stalled.waiting[0].next().admit()
	}
	return admitted
}
