package transport

import "github.com/rxed/rxed/transport/wire"

// The responses to a READ request are not acknowledged, so nothing limits them once it has left.
// A requester therefore asks for a long READ in parts, as its congestion window allows.

const (
	// A READ of up to maxWholeRead packets is not divided while the window has room for two of it.
	maxWholeRead = 64
	// partPackets is the size of a part, unless the window is too small or the read depth too low.
	partPackets = 64
)

// A part is one READ or atomic request on the wire, with the PSNs [first, end). The peer keeps a
// record of each, and answers a duplicate only within one record. So a part keeps the bounds with
// which it was first sent, and counts towards max_rd_atomic until all its responses have come.
type part struct {
	first, end seq
	split      bool // A piece that stops short of end has been asked for again.
}

// admits reports whether a READ response may have this opcode at this PSN. The reply to a resumed
// READ may start afresh or carry on, and the reply to a piece ends early.
func (p *part) admits(s seq, opcode wire.Opcode) bool {
	last := s == p.end-1
	return opcode.Is(wire.Payload) && (s > p.first || opcode.Is(wire.First)) && (opcode.Is(wire.Last) == last || p.split && !last)
}

// partAt returns the outstanding part that has a PSN.
func (r *requester) partAt(s seq) *part {
	return r.parts.search(r.parts.tail, func(p *part) bool { return p.end > s })
}

// nextPartEnd returns where the next request packet of a READ or atomic ends, or r.next if that
// packet has to wait for responses.
func (r *requester) nextPartEnd(w *request) seq {
	if !r.selective() {
		return w.end
	}
	c, outstanding := &r.congestion, r.inNetwork()
	depth := max(1, int(r.qp.attr.MaxReads)) // SQD may set it to 0 in the middle of a READ.
	// At a depth of 1 the path is idle for a round trip after each part, so parts must be longer.
	c.headroom = max(2, seq(8)>>(depth-1))
	size := w.end - r.next
	switch {
	case r.next < r.sent:
		size = r.resendSize()
	case r.parts.len() >= depth:
		size = 0
	case size > maxWholeRead, size > c.window, size > c.window/2 && outstanding > 0:
		size = min(size, max(c.window/seq(depth), min(c.window/4, partPackets), 1))
	}
	if size == 0 || outstanding > 0 && outstanding+size > c.window {
		c.limitedUntil = r.next
		return r.next
	}
	return r.next + size
}

// resendSize returns how many PSNs to ask for when going back N has reached a part, or 0 to wait.
//
// A part that the peer may never have seen is repeated whole. One that it has begun to answer is
// repeated a window at a time, and one piece after the other: Soft-RoCE forgets the start of its
// record when it is asked for a later piece.
func (r *requester) resendSize() seq {
	p := r.partAt(r.next)
	switch {
	case r.next == p.first:
		return p.end - p.first
	case r.next > r.unacked:
		return 0
	}
	return min(p.end-r.next, r.congestion.window)
}

// notePart records that a READ or atomic request has been sent for the PSNs [at, end).
func (r *requester) notePart(at, end seq) {
	if at >= r.sent {
		*r.parts.spare() = part{first: at, end: end}
		r.parts.tail++
	} else if p := r.partAt(at); end < p.end {
		p.split = true
	}
}
