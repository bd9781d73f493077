package sim

import (
	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic/queue"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// This file is the client's end of the rings.

const (
	defaultDepth = 512
	srqDepth     = 2048
	cqDepth      = 1 << 14
	maxSGE       = 4
	maxInline    = 640
)

func newRing(l abi.RingLayout, err error) abi.Ring {
	must(err)
	return l.In(make([]byte, l.End()))
}

// post lets fill write the next entry of a ring, and publishes it.
func post(ring *abi.Ring, fill func(slot []byte)) {
	tail := ring.Tail.Load()
	if tail-ring.Head.Load() == ring.Slots {
		panic("sim: a work queue is full; give the endpoint a greater Depth")
	}
	fill(ring.Slot(tail))
	ring.Tail.Store(tail + 1)
}

// Completions are those of one work queue.
type Completions struct {
	// OnCompletion, if set, gets each completion, and Poll none. It may post work.
	OnCompletion func(transport.Completion)

	tag     uint64 // Added to the IDs of its requests.
	waiting []transport.Completion
}

// Poll takes the completions that have come.
func (c *Completions) Poll() []transport.Completion {
	all := c.waiting
	c.waiting = nil
	return all
}

// A cq serves all work queues of a host, so that their completions keep their order. The upper half
// of a request's ID names its queue.
type cq struct {
	device *queue.CQ
	ring   abi.Ring
	queues []*Completions
}

func newCQ() cq {
	ring := newRing(queue.CQLayout(cqDepth))
	return cq{device: queue.NewCQ(ring, queue.Subscriber{}, nil), ring: ring} // It is never armed.
}

func (q *cq) serve(c *Completions) {
	c.tag = uint64(len(q.queues)) << 32
	q.queues = append(q.queues, c)
}

func (q *cq) drain() {
	for head := q.ring.Head.Load(); head != q.ring.Tail.Load(); head++ {
		e := abi.At[abi.CQEntry](q.ring.Slot(head))
		to := q.queues[e.ID>>32]
		c := transport.Completion{
			ID: e.ID - to.tag, Length: e.Length, Imm: e.Imm, QPN: e.QPN, SrcQP: e.SrcQP, Status: e.Status, Cause: e.Cause, Op: e.Op, Flags: e.Flags,
		}
		q.ring.Head.Store(head + 1)
		if to.OnCompletion != nil {
			to.OnCompletion(c)
		} else {
			to.waiting = append(to.waiting, c)
		}
	}
}

// A SendQueue is the send queue of an endpoint.
type SendQueue struct {
	Completions
	work abi.Ring
}

// Retired returns how many requests have ended, with a completion or without.
func (q *SendQueue) Retired() int { return int(q.work.Head.Load()) }

func (q *SendQueue) post(r *transport.SendRequest) {
	post(&q.work, func(slot []byte) {
		e, rest := abi.At[abi.SendEntry](slot), slot[abi.SendEntrySize:]
		*e = abi.SendEntry{
			ID: q.tag + r.ID, Op: r.Op, Flags: r.Flags, Imm: r.Imm, RemoteAddr: r.RemoteAddr, Operand: r.Operand, Compare: r.Compare,
			RKey: r.RKey, Dest: uint32(r.SRQ),
		}
		switch {
		case r.Op == ib.OpBindWindow:
			e.Region, e.RemoteAddr, e.Operand, e.Access = r.Window.Region, r.Window.Addr, r.Window.Length, r.Window.Access
		case r.Flags&ib.SendInline != 0:
			e.Count = uint16(copy(rest[:len(r.Inline)], r.Inline))
		default:
			e.Count = uint16(copy(abi.ArrayAt[ib.SGE](rest, len(r.SGEs)), r.SGEs))
		}
	})
}

// A ReceiveQueue is the receive queue of an endpoint, or an SRQ.
type ReceiveQueue struct {
	Completions
	work   abi.Ring
	shared *queue.SRQ
}

// NewSRQ returns a receive queue for endpoints of the host to share.
func (h *Host) NewSRQ() *ReceiveQueue {
	q := &ReceiveQueue{work: newRing(queue.SRQLayout(srqDepth, maxSGE))}
	q.shared = queue.NewSRQ(q.work, maxSGE, queue.Subscriber{})
	h.cq.serve(&q.Completions)
	return q
}

// Post adds a receive.
func (q *ReceiveQueue) Post(r transport.ReceiveRequest) {
	post(&q.work, func(slot []byte) {
		count := copy(abi.ArrayAt[ib.SGE](slot[abi.RecvEntrySize:], len(r.SGEs)), r.SGEs)
		*abi.At[abi.RecvEntry](slot) = abi.RecvEntry{ID: q.tag + r.ID, Count: uint32(count)}
	})
}
