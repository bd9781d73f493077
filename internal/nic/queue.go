package nic

import (
	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A workQueue is the device's end of a ring that a client posts to. The client can write all of
// the ring at any time. So the indices that count are these, each field of an entry is read once,
// and only the copy is checked and used.
type workQueue struct {
	ring      abi.Ring
	maxSGE    uint32
	tail      uint32 // The client's, as last seen.
	taken     uint32
	freed     uint32
	published uint32 // The head that the client has been shown.
	corrupt   bool   // The client's tail was impossible.

	lastPass transport.Time // When a pass last asked for an entry,
	asked    int            // and for how many.
}

// maxTakes is how many entries one pass takes from a queue, which is more than its frames can need.
// Requests that are flushed or send nothing would otherwise keep the worker for seconds.
const maxTakes = 1024

// rationed reports whether the queue has had its share of this pass. Its QP then gets another turn.
func (q *workQueue) rationed(owner *qp) bool {
	w := owner.worker
	if q.lastPass != w.now {
		q.lastPass, q.asked = w.now, 0
	}
	if q.asked++; q.asked <= maxTakes || w.controlled {
		return false
	}
	w.posted(owner)
	return true
}

// next returns the slot of the oldest entry not yet taken, or nil.
func (q *workQueue) next() []byte {
	if q.taken == q.tail && q.refresh() == 0 {
		return nil
	}
	q.taken++
	return q.ring.Slot(q.taken - 1)
}

// refresh reads the client's tail, and returns how many entries wait.
func (q *workQueue) refresh() uint32 {
	tail := q.ring.Tail.Load()
	if tail-q.taken > q.ring.Slots-(q.taken-q.freed) {
		q.corrupt = true
	} else {
		q.tail = tail
	}
	return q.tail - q.taken
}

func (q *workQueue) publish() {
	if q.published != q.freed {
		q.published = q.freed
		q.ring.Head.Store(q.freed)
	}
}

// discard empties the queue, if there is one.
func (q *workQueue) discard() {
	if q.ring.RingHeader != nil {
		tail := q.ring.Tail.Load()
		q.tail, q.taken, q.freed, q.corrupt = tail, tail, tail, false
		q.publish()
	}
}

// copySGEs reads a scatter list into dst, and reports whether it is within the queue's limit.
func (q *workQueue) copySGEs(dst []ib.SGE, src []byte, n uint32) ([]ib.SGE, bool) {
	dst = dst[:0]
	if n > q.maxSGE {
		return dst, false
	}
	if n == 1 { // The usual case is not worth a call of memmove.
		return append(dst, *abi.At[ib.SGE](src)), true
	}
	return append(dst, abi.ArrayAt[ib.SGE](src, int(n))...), true
}

// nextReceive takes a receive. Its slot is free from then on.
func (q *workQueue) nextReceive(r *transport.ReceiveRequest) bool {
	slot := q.next()
	if slot == nil {
		return false
	}
	e := *abi.At[abi.RecvEntry](slot)
	var ok bool
	r.SGEs, ok = q.copySGEs(r.SGEs, slot[abi.RecvEntrySize:], e.Count)
	r.ID, r.Malformed = e.ID, !ok
	q.freed++
	return true
}

// A sendQueue is a QP's transport.SendQueue.
type sendQueue struct {
	workQueue
	qp        *qp
	cq        *cq
	maxInline uint32
	dest      *route // Of the datagram last taken.
}

func (q *sendQueue) Next(r *transport.SendRequest) bool {
	if q.rationed(q.qp) {
		return false
	}
	slot := q.next()
	if slot == nil {
		if q.corrupt {
			q.qp.touch()
		}
		return false
	}
	e, rest := abi.At[abi.SendEntry](slot), slot[abi.SendEntrySize:]
	r.ID, r.Op, r.Flags, r.Imm = e.ID, e.Op, e.Flags, e.Imm
	r.RemoteAddr, r.RKey, r.Operand, r.Compare = e.RemoteAddr, e.RKey, e.Operand, e.Compare
	r.SRQ = ib.SRQN(e.Dest & ib.Mask24)
	var ok bool
	if n := uint32(e.Count); r.Flags&ib.SendInline == 0 {
		r.SGEs, ok = q.copySGEs(r.SGEs, rest, n)
	} else {
		ok = n <= q.maxInline
		r.SGEs, r.Inline = r.SGEs[:0], append(r.Inline[:0], rest[:min(n, q.maxInline)]...)
	}
	switch {
	case q.qp.typ == ib.UD:
		r.DestQP, r.QKey = ib.QPN(r.SRQ), e.QKey
		q.dest = q.qp.session.addresses.find(e.AH, q.qp.view.pd)
		ok = ok && q.dest != nil
	case r.Op == ib.OpBindWindow:
		r.Window = transport.Window{Region: e.Region, Addr: r.RemoteAddr, Length: r.Operand, Access: e.Access}
	}
	r.Malformed = !ok
	return true
}

func (q *sendQueue) Retire(n int, c *transport.Completion) {
	q.freed += uint32(n)
	q.qp.touch()
	if c != nil {
		q.qp.worker.complete(q.qp, q.cq, c)
	}
}

// A receiveQueue is a QP's transport.ReceiveQueue: a ring of its own, or an SRQ.
type receiveQueue struct {
	workQueue
	qp  *qp
	cq  *cq
	srq *srq
}

func (q *receiveQueue) Next(r *transport.ReceiveRequest) bool {
	if q.srq != nil {
		return q.srq.take(r)
	}
	q.qp.touch()
	return !q.rationed(q.qp) && q.nextReceive(r)
}

func (q *receiveQueue) Complete(c *transport.Completion) { q.qp.worker.complete(q.qp, q.cq, c) }
