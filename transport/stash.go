package transport

import "github.com/rxed/rxed/transport/wire"

// maxAhead is how far beyond a gap packets are kept, in PSNs.
const maxAhead = 2 * maxWindow

// A Pool lends QPs the buffers for packets that arrive after a gap. QPs with one owner share one.
// It allocates buffers as they are first needed.
type Pool struct {
	limit  int
	all    []*kept
	free   *kept
	victim int
}

// NewPool returns a pool of up to n buffers, a little over 4 KiB each.
func NewPool(n int) *Pool { return &Pool{limit: max(n, 1)} }

// A kept is a packet in a stash, or a free buffer.
type kept struct {
	next   *kept
	owner  *stash
	seq    seq
	packet wire.Packet
	data   [4096]byte
}

// get returns a buffer. If all are lent it empties some stash, since a QP whose peer has gone
// would never give its buffers back. That QP then recovers as if it had kept nothing.
func (p *Pool) get(c *Counters) *kept {
	switch {
	case p.free != nil:
	case len(p.all) < p.limit:
		p.free = &kept{}
		p.all = append(p.all, p.free)
	default:
		p.victim = (p.victim + 1) % len(p.all)
		c.n[evictedPackets] += uint64(p.all[p.victim].owner.clear(p))
	}
	k := p.free
	p.free = k.next
	return k
}

// A stash holds packets that came early, in PSN order.
type stash struct{ first, last *kept }

func (s *stash) empty() bool { return s.first == nil }

// add keeps a copy of a packet, and reports whether it did. It has no use for a second copy.
func (s *stash) add(cfg *Config, at seq, p *wire.Packet) bool {
	if len(p.Payload) > len(kept{}.data) {
		return false
	}
	pool := cfg.Recovery
	k := pool.get(cfg.Counters)
	link := &s.first
	if s.last != nil && s.last.seq < at {
		link = &s.last.next
	}
	for *link != nil && (*link).seq < at {
		link = &(*link).next
	}
	if *link != nil && (*link).seq == at {
		k.next, pool.free = pool.free, k
		return false
	}
	k.owner, k.seq, k.packet = s, at, *p
	k.packet.Payload = k.data[:copy(k.data[:], p.Payload)]
	if k.next, *link = *link, k; k.next == nil {
		s.last = k
	}
	cfg.Counters.n[keptPackets]++
	return true
}

// take removes the packets up to a PSN, and returns the one that has it, or nil. That packet is
// valid until the pool is next used.
func (s *stash) take(pool *Pool, at seq) *wire.Packet {
	for s.first != nil && s.first.seq <= at {
		if k := s.pop(pool); k.seq == at {
			return &k.packet
		}
	}
	return nil
}

func (s *stash) pop(pool *Pool) *kept {
	k := s.first
	if s.first = k.next; s.first == nil {
		s.last = nil
	}
	k.owner, k.next, pool.free = nil, pool.free, k
	return k
}

// clear returns how many packets it dropped.
func (s *stash) clear(pool *Pool) (n int) {
	for ; s.first != nil; n++ {
		s.pop(pool)
	}
	return n
}
