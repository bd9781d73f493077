package transport

import "github.com/rxed/rxed/transport/wire"

// maxGap is the longest run of missing PSNs beyond which packets are kept. So a stash reaches as far
// as the peer's window does, and a stray packet takes no buffer.
const maxGap = 2 * baseWindow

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
	packet [1]wire.Packet
	data   [4096]byte
}

// get returns a buffer for a stash. If all are lent it empties some other stash, since a QP whose
// peer has gone would never give its buffers back. That QP then recovers as if it had kept nothing.
// If the choice falls on the stash that asks, get returns nil: its oldest packets are worth most.
func (p *Pool) get(s *stash, c *Counters) *kept {
	switch {
	case p.free != nil:
	case len(p.all) < p.limit:
		p.free = &kept{}
		p.all = append(p.all, p.free)
	default:
		p.victim = (p.victim + 1) % len(p.all)
		owner := p.all[p.victim].owner
		if owner == s {
			c.n[evictedPackets]++
			return nil
		}
		c.n[evictedPackets] += uint64(owner.clear(p))
	}
	k := p.free
	p.free = k.next
	return k
}

// A stash is a list of packets that came early, in PSN order.
type stash struct {
	first, last *kept
	finger      *kept // Where the last search ended, or nil. Resent packets come in order too.
}

func (s *stash) empty() bool { return s.first == nil }

// reaches reports whether the PSN at is near enough to keep, while the PSN missing is waited for.
func (s *stash) reaches(missing, at seq) bool {
	return at-missing <= maxGap || s.last != nil && at-s.last.seq <= maxGap
}

// linkTo returns the link that leads to the first packet at or after a PSN.
func (s *stash) linkTo(at seq) **kept {
	link := &s.first
	switch {
	case s.last != nil && s.last.seq < at:
		return &s.last.next
	case s.finger != nil && s.finger.seq < at:
		link = &s.finger.next
	}
	for *link != nil && (*link).seq < at {
		s.finger = *link
		link = &s.finger.next
	}
	return link
}

// add keeps a copy of a packet, and reports whether it did. It has no use for a second copy.
func (s *stash) add(cfg *Config, at seq, p *wire.Packet) bool {
	link := s.linkTo(at)
	if len(p.Payload) > len(kept{}.data) || *link != nil && (*link).seq == at {
		return false
	}
	k := cfg.Recovery.get(s, cfg.Counters)
	if k == nil {
		return false
	}
	k.owner, k.seq, k.packet[0] = s, at, *p
	k.packet[0].Payload = k.data[:copy(k.data[:], p.Payload)]
	k.next, *link = *link, k
	if k.next == nil {
		s.last = k
	}
	cfg.Counters.n[keptPackets]++
	return true
}

// take removes the packets up to a PSN, and returns the one that has it as a run, or nil. That packet is
// valid until the pool is next used.
func (s *stash) take(pool *Pool, at seq) []wire.Packet {
	for s.first != nil && s.first.seq <= at {
		if k := s.pop(pool); k.seq == at {
			return k.packet[:]
		}
	}
	return nil
}

func (s *stash) pop(pool *Pool) *kept {
	k := s.first
	s.first = k.next
	if s.finger == k {
		s.finger = nil
	}
	if s.first == nil {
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
