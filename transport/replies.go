package transport

import (
	"math/bits"
	"slices"

	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A reply is the answer to a READ or an atomic. It is kept after it has been sent, in case the
// request comes again: a READ is then read anew, and an atomic gives the value saved here.
type reply struct {
	opcode     wire.Opcode // Of the request.
	answered   bool        // It has been sent to the end once.
	afterLong  bool        // The request followed a SEND or WRITE of several packets.
	msn        ib.MSN
	first, end seq
	source     ib.SGE
	memory     Memory
	original   uint64

	// rest is being sent through to the end. hole is a part that was asked for again, and goes first.
	rest, hole span
}

// A span is packets of a reply that make one response message: [from, to), of which next is due.
type span struct {
	from, next, to seq
	limit          uint32 // The byte of the READ at which the last ends.
	startedAt      Time   // When the first left.
}

// due returns the span that has a packet to send, or nil.
func (y *reply) due() *span {
	switch {
	case y.hole.next != y.hole.to:
		return &y.hole
	case y.rest.next != y.rest.to:
		return &y.rest
	}
	return nil
}

// A replyRing holds the latest replies, oldest first, under indices that only grow.
type replyRing struct {
	slots      []reply // Grows to depth, so that an idle QP is small.
	depth      uint32
	head, tail uint32
	cursor     uint32 // The oldest reply with packets to send, or tail.

	pacer replyPacer

	// For withholdsACK.
	lastLong seq  // The first PSN of the latest READ of several packets.
	withheld seq  // The PSN after the last duplicate that got no ACK.
	repeated bool // The peer has come back to such a duplicate since a reply was last queued.
}

func (r *replyRing) at(i uint32) *reply { return &r.slots[i&uint32(len(r.slots)-1)] }
func (r *replyRing) pending() bool      { return r.cursor != r.tail }
func (r *replyRing) clear()             { r.head, r.cursor, r.pacer = r.tail, r.tail, replyPacer{} }

// setDepth rounds up to a power of two, as Soft-RoCE does for the number that it sends.
func (r *replyRing) setDepth(n int) {
	r.depth = 0
	if n > 0 {
		r.depth = 1 << bits.Len(uint(n-1))
	}
	if r.tail-r.head > r.depth {
		r.head = r.tail - r.depth
	}
}

// full reports whether one more reply would push out one that has never been sent.
func (r *replyRing) full() bool {
	return r.depth == 0 || r.tail-r.head == r.depth && !r.at(r.head).answered
}

func (r *replyRing) add(y *reply) {
	switch n := r.tail - r.head; {
	case n == r.depth:
		r.head++
		if r.cursor == r.head-1 {
			r.cursor++
			r.skipIdle()
		}
	case int(n) == len(r.slots):
		// Indices are taken modulo the length, so two copies keep every reply in its place.
		r.slots = slices.Concat(r.slots, r.slots)
		if n == 0 {
			r.slots = make([]reply, 1)
		}
	}
	y.rest = span{from: y.first, next: y.first, to: y.end, limit: y.source.Length}
	*r.at(r.tail) = *y
	r.tail++
	if y.end-y.first > 1 {
		r.lastLong, r.withheld, r.repeated = y.first, 0, false
	}
}

// withholdsACK reports whether a duplicate SEND or WRITE packet should go unanswered.
//
// If Soft-RoCE gets an old ACK in the middle of a READ's reply, it completes that READ as a success
// without the rest of its data, and fails the QP. A peer that goes back N will repeat the READ too,
// whose reply acknowledges all before it. One that comes back to a duplicate instead gets its ACK.
func (r *replyRing) withholdsACK(s seq) bool {
	if s >= r.lastLong || r.repeated {
		return false
	}
	r.repeated, r.withheld = s < r.withheld, s+1
	return !r.repeated
}

func (r *replyRing) skipIdle() {
	for r.cursor != r.tail && r.at(r.cursor).due() == nil {
		r.cursor++
	}
}

// firstAfter returns the reply to the oldest remembered request after s, or nil.
func (r *replyRing) firstAfter(s seq) *reply {
	for i := r.head; i != r.tail; i++ {
		if y := r.at(i); y.first > s {
			return y
		}
	}
	return nil
}

// replay queues the reply to a duplicate, if that repeats a remembered request or part of one.
func (r *replyRing) replay(qp *QP, now Time, s seq, p *wire.Packet) bool {
	i := r.head
	for i != r.tail && r.at(i).end <= s {
		i++
	}
	if i == r.tail || s < r.at(i).first || r.at(i).opcode != p.Opcode.On(wire.RC) {
		return false
	}
	y := r.at(i)
	to, limit := y.end, y.source.Length
	if y.opcode == wire.ReadRequest && y.source.Length > 0 {
		offset := uint32(s-y.first) << qp.mtuShift
		if p.RKey != y.source.Key || p.Addr != y.source.Addr+uint64(offset) || p.Length == 0 || p.Length > limit-offset {
			return false
		}
		to, limit = s+qp.packets(p.Length), offset+p.Length
	}
	if qp.cfg.Recovery != nil {
		r.pacer.repeated(now, y, s, to == y.end)
	}
	again := span{from: s, next: s, to: to, limit: limit}
	if to == y.end {
		y.rest, y.hole = again, span{}
	} else {
		y.hole = again
	}
	if i-r.head < r.cursor-r.head {
		r.cursor = i
	}
	r.withheld, r.repeated = 0, false
	return true
}

// transmitReply adds packets of the oldest reply that has some to a run. It returns false if no reply
// is left that can be sent.
func (r *responder) transmitReply(now Time, out *output) bool {
	for ring := &r.replies; ring.pending(); {
		y := ring.at(ring.cursor)
		due := y.due()
		n := min(int(due.to-due.next), out.room(), ring.pacer.allows(now))
		sent := r.emitReply(out, y, due, n)
		switch {
		case sent:
			if due.next == due.from {
				due.startedAt = now
				ring.pacer.began(now, due.from)
			}
			due.next += seq(n)
			if due == &y.rest {
				ring.pacer.high = due.next
			}
			ring.pacer.sentReplies(now, seq(n))
			y.answered = y.answered || due.next == y.end
		case y.answered:
			// The key was revoked after the READ was answered, which is no error.
			r.qp.count(unanswerableDuplicates)
			due.next = due.to
		default:
			at := due.next
			r.fail(faultRevoked)
			r.ack.refuse(at, wire.NAKRemoteAccess)
			return false
		}
		ring.skipIdle()
		if sent {
			return true
		}
	}
	return false
}

// emitReply adds the next n packets of a span to a run, and reports whether their data was within reach.
func (r *responder) emitReply(out *output, y *reply, s *span, n int) bool {
	if y.opcode == wire.CompareSwap || y.opcode == wire.FetchAdd {
		p := &out.add(1)[0]
		r.respond(p, wire.AtomicAcknowledge, y.first, y.msn)
		p.Original = y.original
		return true
	}
	mtu, offset := int(r.qp.attr.MTU), uint32(s.next-y.first)<<r.qp.mtuShift
	var data []byte
	if size := min(s.limit-offset, uint32(n*mtu)); size > 0 {
		data = gather(out, y.memory, []ib.SGE{{Addr: y.source.Addr, Length: s.limit, Key: y.source.Key}}, offset, size, ib.AccessRemoteRead)
		if data == nil {
			return false
		}
	}
	packets := out.add(n)
	for i := range packets {
		at, opcode := s.next+seq(i), wire.ReadResponseMiddle
		switch first, last := at == s.from, at == s.to-1; {
		case first && last:
			opcode = wire.ReadResponseOnly
		case first:
			opcode = wire.ReadResponseFirst
		case last:
			opcode = wire.ReadResponseLast
		}
		r.respond(&packets[i], opcode, at, y.msn)
		packets[i].Payload = data[i*mtu : min(len(data), i*mtu+mtu)]
	}
	return true
}
