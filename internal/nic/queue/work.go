package queue

import (
	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A workQueue is a ring that a client posts to.
type workQueue struct {
	ring      abi.Ring
	maxSGE    uint32
	tail      uint32 // The client's, as last seen.
	taken     uint32
	freed     uint32
	published uint32 // The head that the client has been shown.
	corrupt   bool   // The client's tail was impossible.
}

func (q *workQueue) empty() bool { return q.taken == q.tail && q.refresh() == 0 }

// take returns the slot of the oldest entry not yet taken.
func (q *workQueue) take() []byte {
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

// copySGEs reads a scatter list into *dst, and reports whether it is within the queue's limit.
func (q *workQueue) copySGEs(dst *[]ib.SGE, src []byte, n uint32) bool {
	switch {
	case n > q.maxSGE:
		*dst = (*dst)[:0]
		return false
	case n == 1 && len(*dst) == 1: // The usual case is not worth a call of memmove.
		(*dst)[0] = *abi.At[ib.SGE](src)
	default:
		*dst = append((*dst)[:0], abi.ArrayAt[ib.SGE](src, int(n))...)
	}
	return true
}

// nextReceive takes a receive. Its slot is free from then on.
func (q *workQueue) nextReceive(r *transport.ReceiveRequest) bool {
	if q.empty() {
		return false
	}
	slot := q.take()
	e := *abi.At[abi.RecvEntry](slot)
	r.ID, r.Malformed = e.ID, !q.copySGEs(&r.SGEs, slot[abi.RecvEntrySize:], e.Count)
	q.freed++
	return true
}

// A sendQueue is a QP's [transport.SendQueue].
type sendQueue struct {
	workQueue
	ration
	pair      *Pair
	cq        *CQ
	maxInline uint32
	memory    Memory
	route     func(abi.Handle) bool // Nil unless it is for datagrams.
}

func (q *sendQueue) Next(r *transport.SendRequest) bool {
	if q.spent(q.pair) {
		return false
	}
	if q.empty() {
		if q.corrupt {
			q.pair.touch()
		}
		return false
	}
	slot := q.take()
	e, rest := abi.At[abi.SendEntry](slot), slot[abi.SendEntrySize:]
	r.ID, r.Op, r.Flags, r.Imm = e.ID, e.Op, e.Flags, e.Imm
	r.RemoteAddr, r.RKey, r.Operand, r.Compare = e.RemoteAddr, e.RKey, e.Operand, e.Compare
	r.SRQ = ib.SRQN(e.Dest & ib.Mask24)
	ok := true
	switch n := uint32(e.Count); {
	case r.Flags&ib.SendInline == 0 && n == 1 && len(r.SGEs) == 1 && q.maxSGE > 0: // The usual case is not worth a call.
		r.SGEs[0] = *abi.At[ib.SGE](rest)
	case r.Flags&ib.SendInline == 0:
		ok = q.copySGEs(&r.SGEs, rest, n)
	default:
		ok = n <= q.maxInline
		r.SGEs, r.Inline = r.SGEs[:0], append(r.Inline[:0], rest[:min(n, q.maxInline)]...)
		if r.Flags&abi.SendCopied != 0 && (q.memory == nil || !q.memory.Allows(e.Region, r.Operand, n, 0)) {
			// Without the client's copy, it fails when and as it should.
			r.Flags, r.SGEs = r.Flags&^ib.SendInline, append(r.SGEs, ib.SGE{Addr: r.Operand, Length: n, Key: e.Region})
		}
	}
	if r.Flags&abi.SendStaged != 0 && q.memory != nil {
		if at := abi.StagedAt(slot).Load(); at != 0 {
			r.SGEs = q.memory.Staged(r.SGEs, at-1)
		}
	}
	switch {
	case q.route != nil:
		r.DestQP, r.QKey = ib.QPN(r.SRQ), e.QKey
		ok = ok && q.route(e.AH)
	case r.Op == ib.OpBindWindow:
		r.Window = transport.Window{Region: e.Region, Addr: r.RemoteAddr, Length: r.Operand, Access: e.Access}
	}
	r.Malformed = !ok
	return true
}

func (q *sendQueue) Retire(n int, c *transport.Completion) {
	q.freed += uint32(n)
	q.pair.touch()
	if c != nil {
		q.pair.complete(q.cq, c, 0)
	}
}

// A receiveQueue is a QP's [transport.ReceiveQueue]: a ring of its own, or an SRQ.
type receiveQueue struct {
	workQueue
	ration
	pair *Pair
	cq   *CQ
	srq  *SRQ
}

func (q *receiveQueue) Next(r *transport.ReceiveRequest) bool {
	if q.srq != nil {
		return q.srq.take(r)
	}
	q.pair.touch()
	if q.spent(q.pair) && q.pair.qp.Failed() { // Only a flush can be put off: a message would be refused.
		return false
	}
	return q.nextReceive(r)
}

func (q *receiveQueue) Complete(c *transport.Completion) {
	delivery := uint64(0)
	if take := q.pair.batch.TakeDelivery; take != nil {
		delivery = take()
	}
	q.pair.complete(q.cq, c, delivery)
}

// MaxTakes is how many entries a queue may give anew in one batch. Requests that are flushed or send
// nothing would otherwise keep a shard for seconds.
const MaxTakes = 1024

// A ration counts the entries that a queue may still give.
type ration struct {
	batch uint64 // One more than the number of the batch that gave the last share.
	left  int
}

// spent reports whether the queue has had its share of this batch. Its QP then gets another turn.
func (r *ration) spent(p *Pair) bool {
	r.left--
	return r.left < 0 && r.renew(p)
}

// renew gives a new share, unless the last one was given in this batch: then it returns true.
func (r *ration) renew(p *Pair) (spent bool) {
	if r.batch == p.batch.number+1 {
		p.qp.Posted()
		return true
	}
	r.batch, r.left = p.batch.number+1, MaxTakes-1
	return false
}
