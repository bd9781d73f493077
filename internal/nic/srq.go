package nic

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// An srq is a shared receive queue. QPs of any worker take from it.
type srq struct {
	header
	pd     *pd
	events *channel

	// For XRC:
	xrcd   *xrcd
	cq     *cq
	number ib.SRQN

	failed    atomic.Bool
	destroyed atomic.Bool

	mu      sync.Mutex
	mapping []byte
	queue   workQueue
	limit   uint32
}

// An srqTable finds XRC SRQs by number.
type srqTable struct {
	mu       sync.RWMutex
	byNumber map[ib.SRQN]*srq
	last     ib.SRQN
}

func (t *srqTable) add(q *srq) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for q.number == 0 || t.byNumber[q.number] != nil {
		t.last = (t.last + 1) & ib.Mask24
		q.number = t.last
	}
	t.byNumber[q.number] = q
}

func (t *srqTable) remove(q *srq) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byNumber, q.number)
}

func (t *srqTable) find(n ib.SRQN) *srq {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byNumber[n]
}

func srqLayout(depth, sges uint32) (abi.RingLayout, error) {
	if depth == 0 {
		return abi.RingLayout{}, abi.Refuse(unix.EINVAL, "max_wr is 0; ask for at least 1")
	}
	err := checkBounds(bound{"max_wr", depth, abi.MaxQueueDepth}, bound{"max_sge", sges, abi.MaxSGE})
	return ringLayout(0, depth, abi.RecvEntrySize+sges*abi.SGESize), err
}

func (s *session) createSRQ(r abi.SRQRequest) (abi.QueueReply, error) {
	layout, err := srqLayout(r.Depth, r.SGE)
	if err != nil {
		return abi.QueueReply{}, err
	}
	q := &srq{events: s.events}
	err = s.create(q, resourceSRQs, layout.End(), func() (err error) {
		if q.pd, err = lookup[*pd](s, r.PD, "protection domain"); err != nil {
			return err
		}
		q.use(q.pd)
		if r.XRCD != 0 {
			if err = s.joinDomain(q, r); err != nil {
				return err
			}
		}
		if q.mapping, err = s.share("srq", layout.End()); err != nil {
			return err
		}
		q.queue = workQueue{ring: layout.In(q.mapping), maxSGE: r.SGE}
		if q.xrcd != nil {
			s.dev.srqs.add(q)
		}
		return nil
	})
	return abi.QueueReply{Handle: q.handle, Ring: layout, Number: q.number}, err
}

func (s *session) joinDomain(q *srq, r abi.SRQRequest) error {
	domain, err := lookup[*xrcdHandle](s, r.XRCD, "XRC domain")
	if err != nil {
		return err
	}
	if q.cq, err = lookup[*cq](s, r.CQ, "CQ"); err != nil {
		return err
	}
	q.xrcd = domain.xrcd
	q.use(domain, q.cq)
	return nil
}

func (s *session) resizeSRQ(r abi.ResizeRequest) (abi.QueueReply, error) {
	q, err := lookup[*srq](s, r.Handle, "SRQ")
	if err != nil {
		return abi.QueueReply{}, err
	}
	layout, err := srqLayout(r.Depth, q.queue.maxSGE)
	if err != nil {
		return abi.QueueReply{}, err
	}
	err = s.replaceRing(&q.header, "srq", layout, func(mapping []byte) ([]byte, error) {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.limit > layout.Slots {
			return nil, abi.Refuse(unix.EINVAL, "srq_limit is %d; lower it before max_wr", q.limit)
		}
		q.queue.refresh()
		ring, old := layout.In(mapping), q.mapping
		if err := moveEntries(&ring, &q.queue.ring, q.queue.taken, q.queue.tail, r.Depth); err != nil {
			return nil, err
		}
		q.queue.ring, q.mapping = ring, mapping
		return old, nil
	})
	return abi.QueueReply{Handle: q.handle, Ring: layout, Number: q.number}, err
}

func (s *session) armSRQ(r abi.SRQLimit) (abi.Empty, error) {
	q, err := lookup[*srq](s, r.SRQ, "SRQ")
	if err != nil {
		return abi.Empty{}, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if err = checkBounds(bound{"srq_limit", r.Limit, q.queue.ring.Slots}); err == nil {
		q.limit = r.Limit
	}
	return abi.Empty{}, err
}

func (s *session) querySRQ(r abi.Object) (abi.SRQLimit, error) {
	q, err := lookup[*srq](s, r.Handle, "SRQ")
	if err != nil {
		return abi.SRQLimit{}, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return abi.SRQLimit{SRQ: q.handle, Limit: q.limit}, nil
}

func (q *srq) release(s *session) {
	if q.xrcd != nil {
		s.dev.srqs.remove(q)
	}
	q.mu.Lock()
	q.destroyed.Store(true)
	q.mu.Unlock()
	abi.Unmap(q.mapping)
}

// take is transport.ReceiveQueue.Next for any QP on the SRQ.
func (q *srq) take(r *transport.ReceiveRequest) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.destroyed.Load() || q.failed.Load() {
		return false
	}
	ok := q.queue.nextReceive(r)
	q.queue.publish()
	if ok && q.limit != 0 && q.queue.tail-q.queue.taken < q.limit && q.queue.refresh() < q.limit {
		q.limit = 0
		q.events.raise(ib.EventSRQLimit, ib.CauseNone, q.handle)
	}
	if q.queue.corrupt {
		q.failed.Store(true)
		q.events.raise(ib.EventSRQError, ib.CauseCorruptQueue, q.handle)
	}
	return ok
}
