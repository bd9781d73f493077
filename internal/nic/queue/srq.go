package queue

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// An SRQ is a shared receive queue. QPs of any shard take from it.
type SRQ struct {
	owner          Subscriber
	failed, closed atomic.Bool

	mu    sync.Mutex
	queue workQueue
	limit uint32
}

// NewSRQ returns an SRQ on an empty ring.
func NewSRQ(ring abi.Ring, maxSGE uint32, owner Subscriber) *SRQ {
	return &SRQ{owner: owner, queue: workQueue{ring: ring, maxSGE: maxSGE}}
}

// Failed reports whether the client has corrupted the ring.
func (q *SRQ) Failed() bool { return q.failed.Load() }

// Closed reports whether Close has been called.
func (q *SRQ) Closed() bool { return q.closed.Load() }

// Close ends the use of the ring.
func (q *SRQ) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed.Store(true)
}

// Resize moves the SRQ to a ring that is asked to hold depth entries. The client does not post meanwhile.
func (q *SRQ) Resize(to abi.Ring, depth uint32) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.limit > to.Slots {
		return abi.Refuse(unix.EINVAL, "srq_limit is %d; lower it before max_wr", q.limit)
	}
	from := &q.queue.ring
	if err := checkFit(from, q.queue.refresh(), depth); err != nil {
		return err
	}
	copyEntries(&to, from, q.queue.taken, q.queue.tail)
	copyHeader(&to, from, q.queue.taken, q.queue.tail)
	q.queue.ring = to
	return nil
}

// Arm sets the number of receives below which the SRQ raises its event once. 0 disarms it.
func (q *SRQ) Arm(limit uint32) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := checkBounds(bound{"srq_limit", limit, q.queue.ring.Slots}); err != nil {
		return err
	}
	q.limit = limit
	return nil
}

// Limit returns what the SRQ is armed for.
func (q *SRQ) Limit() uint32 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.limit
}

// take is [transport.ReceiveQueue.Next] for any QP on the SRQ.
func (q *SRQ) take(r *transport.ReceiveRequest) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed.Load() || q.failed.Load() {
		return false
	}
	ok := q.queue.nextReceive(r)
	q.queue.publish()
	if ok && q.limit != 0 && q.queue.tail-q.queue.taken < q.limit && q.queue.refresh() < q.limit {
		q.limit = 0
		q.owner.raise(ib.EventSRQLimit, ib.CauseNone)
	}
	if q.queue.corrupt {
		q.failed.Store(true)
		q.owner.raise(ib.EventSRQError, ib.CauseCorruptQueue)
	}
	return ok
}
