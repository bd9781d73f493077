package verbs

import (
	"fmt"
	"sync"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// A SendWR is a work request for the send queue. Each operation reads only the fields it needs.
type SendWR struct {
	ID    uint64 // Comes back in the completion.
	Op    Op
	Flags SendFlags

	// SGEs is the data of a SEND or WRITE, or where the result of a READ or atomic goes.
	SGEs []SGE
	// Inline, if not empty, is the data instead. It is copied by the post and needs no region.
	Inline []byte

	Remote  Remote // The target of a WRITE, READ or atomic. The invalidations use only its Key.
	Imm     uint32 // For OpSendImm and OpWriteImm.
	Operand uint64 // What OpFetchAdd adds, or OpCompareSwap swaps in
	Compare uint64 // if it finds this.

	SRQ  SRQN        // Where a request of an XRC initiator goes.
	To   Destination // Where a datagram goes.
	Bind Binding     // For OpBindWindow.
}

// A RecvWR is a work request for a receive queue.
type RecvWR struct {
	ID   uint64
	SGEs []SGE
}

// A workQueue is the client's end of a ring that it posts to.
type workQueue struct {
	mu     sync.Mutex
	ring   abi.Ring
	tail   uint32
	head   uint32 // The device's, as last seen.
	maxSGE int
	closed bool
}

func (q *workQueue) init(layout abi.RingLayout, mapping []byte, maxSGE int) {
	if layout.Slots != 0 {
		q.ring, q.maxSGE = layout.In(mapping), maxSGE
	}
}

func (q *workQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
}

// usable returns why nothing can be posted, if that is so. The queue is locked.
func (q *workQueue) usable(d *Device) error {
	switch {
	case q.closed:
		return ErrClosed
	case d.failed.Load():
		return d.whyGone()
	case q.ring.Slots == 0:
		return invalid("post: the QP has no such queue; post receives to its SRQ, and sends to an XRC initiator")
	}
	return nil
}

func (q *workQueue) hasRoom(n int) bool {
	if n > q.room() {
		q.head = q.ring.Head.Load()
	}
	return n <= q.room()
}

// room returns how many slots were free when the head was last read. An impossible head frees none.
func (q *workQueue) room() int { return int(q.ring.Slots - min(q.tail-q.head, q.ring.Slots)) }

func putSGEs(b []byte, list []SGE) {
	if len(list) == 1 { // The usual case is not worth a call of memmove.
		*abi.At[SGE](b) = list[0]
	} else {
		copy(abi.ArrayAt[SGE](b, len(list)), list)
	}
}

func tooLarge(index int, what string, n, limit int) error {
	return invalid(fmt.Sprintf("post: request %d has %d %s and the queue takes %d; create it with more", index, n, what, limit))
}

// PostSend posts requests in order: all of them, or on an error none. A request keeps its slot
// until it has completed, whether or not it makes a completion. What the device finds wrong with a
// request, it reports in the completion.
func (qp *QP) PostSend(requests ...SendWR) error {
	q := &qp.send
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.usable(qp.dev); err != nil {
		return err
	}
	if state := QPState(q.ring.State.Load()); state < StateRTS {
		return invalid(fmt.Sprintf("post: the QP is in %v; connect it first", state))
	}
	if !q.hasRoom(len(requests)) {
		return ErrQueueFull
	}
	copying := qp.dev.copies.on.Load()
	for i := range requests {
		r, slot := &requests[i], q.ring.Slot(q.tail+uint32(i))
		if err := qp.putSend(slot, r, i); err != nil {
			return err
		}
		if r.Flags&SendFence != 0 {
			qp.copier.fenced, qp.copier.fenceEnd = true, q.tail+uint32(i)+1
		}
		if copying {
			qp.copyData(slot, r)
		}
	}
	q.tail += uint32(len(requests))
	if l := qp.copier.lane; l != nil {
		qp.stageSends(l)
	}
	q.ring.Tail.Store(q.tail)
	qp.dev.ring(qp.worker, qp.doorbell)
	return nil
}

func (qp *QP) putSend(slot []byte, r *SendWR, index int) error {
	e, rest := abi.At[abi.SendEntry](slot), slot[abi.SendEntrySize:]
	e.ID, e.Op, e.Flags, e.Imm, e.Dest = r.ID, r.Op, r.Flags&^(ib.SendInline|abi.SendCopied|abi.SendStaged), r.Imm, uint32(r.SRQ)
	e.RemoteAddr, e.RKey, e.Operand, e.Compare = r.Remote.Addr, r.Remote.Key, r.Operand, r.Compare
	switch {
	case len(r.Inline) == 0 && len(r.SGEs) <= qp.send.maxSGE:
		e.Count = uint16(len(r.SGEs))
		putSGEs(rest, r.SGEs)
	case len(r.Inline) == 0:
		return tooLarge(index, "SGEs", len(r.SGEs), qp.send.maxSGE)
	case len(r.Inline) > qp.config.MaxInline:
		return tooLarge(index, "inline bytes", len(r.Inline), qp.config.MaxInline)
	case len(r.SGEs) > 0, r.Op == OpRead, r.Op == OpCompareSwap, r.Op == OpFetchAdd:
		return invalid(fmt.Sprintf("post: request %d has inline data beside SGEs, or is a READ or atomic; use SGEs alone", index))
	default:
		e.Flags, e.Count = e.Flags|ib.SendInline, uint16(copy(rest, r.Inline))
	}
	switch {
	case qp.config.Type == UD && r.To.AH == nil:
		return invalid(fmt.Sprintf("post: request %d is a datagram without an address handle; set To", index))
	case qp.config.Type == UD:
		e.AH, e.Dest, e.QKey = r.To.AH.on(qp.dev), uint32(r.To.QPN), r.To.QKey
	case r.Op == OpBindWindow && r.Bind.Window != nil && r.Bind.Window.dev != qp.dev:
		return invalid(fmt.Sprintf("post: request %d binds a window of another device; allocate it in the QP's domain", index))
	case r.Op == OpBindWindow:
		b := &r.Bind
		e.RKey, e.Region, e.RemoteAddr, e.Operand, e.Access = b.key(), b.Range.Key, b.Range.Addr, uint64(b.Range.Length), b.Access
	}
	return nil
}

// PostRecv posts receives in order: all of them, or on an error none.
func (qp *QP) PostRecv(requests ...RecvWR) error {
	q := &qp.recv
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.usable(qp.dev); err != nil {
		return err
	}
	state := &qp.send.ring.State
	if QPState(state.Load()) == StateReset {
		return invalid("post: the QP is in RESET; move it to INIT first")
	}
	if err := q.putReceives(requests); err != nil {
		return err
	}
	// The device looks for receives when a message needs one, except that it must flush them.
	if QPState(state.Load()) == StateError {
		qp.dev.ring(qp.worker, qp.doorbell)
	}
	return nil
}

func (q *workQueue) putReceives(requests []RecvWR) error {
	if !q.hasRoom(len(requests)) {
		return ErrQueueFull
	}
	for i := range requests {
		r, slot := &requests[i], q.ring.Slot(q.tail+uint32(i))
		if len(r.SGEs) > q.maxSGE {
			return tooLarge(i, "SGEs", len(r.SGEs), q.maxSGE)
		}
		e := abi.At[abi.RecvEntry](slot)
		e.ID, e.Count = r.ID, uint32(len(r.SGEs))
		putSGEs(slot[abi.RecvEntrySize:], r.SGEs)
	}
	q.tail += uint32(len(requests))
	q.ring.Tail.Store(q.tail)
	return nil
}
