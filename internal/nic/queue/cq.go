package queue

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A CQ is a completion queue. The client's head index decides only whether the ring counts as
// full, so a wrong one loses nobody's completions but the client's own.
type CQ struct {
	owner   Subscriber // For its error.
	channel *Channel   // For completion events.
	overrun atomic.Bool

	mu     sync.Mutex // Held by a shard for a batch.
	ring   abi.Ring
	tail   uint32
	closed bool
}

// NewCQ returns a CQ on an empty ring.
func NewCQ(ring abi.Ring, owner Subscriber, channel *Channel) *CQ {
	return &CQ{owner: owner, channel: channel, ring: ring}
}

// Overrun reports whether the CQ has overflowed.
func (c *CQ) Overrun() bool { return c.overrun.Load() }

// Close ends the use of the ring.
func (c *CQ) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.channel.Forget(c.owner.Handle)
}

// maxMovedLocked is how many entries a resize copies while shards wait for the CQ.
const maxMovedLocked = 1024

// Resize moves the CQ to a ring that is asked to hold depth entries. The client does not poll
// meanwhile, so the entries stay as they are, and nearly all are copied while shards add more.
func (c *CQ) Resize(to abi.Ring, depth uint32) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	from := c.ring
	head := from.Head.Load()
	for copied := head; ; {
		tail := c.tail
		if err := checkFit(&from, tail-head, depth); err != nil {
			return err
		}
		if tail-copied <= maxMovedLocked {
			copyEntries(&to, &from, copied, tail)
			break
		}
		c.mu.Unlock()
		copyEntries(&to, &from, copied, tail)
		copied = tail
		c.mu.Lock()
	}
	copyHeader(&to, &from, head, c.tail)
	c.ring = to
	return nil
}

func checkFit(from *abi.Ring, entries, depth uint32) error {
	if entries > depth || entries > from.Slots {
		return abi.Refuse(unix.EINVAL, "the queue holds %d entries; ask for a depth of at least that", entries)
	}
	return nil
}

func copyEntries(to, from *abi.Ring, first, end uint32) {
	for i := first; i != end; i++ {
		copy(to.Slot(i), from.Slot(i))
	}
}

func copyHeader(to, from *abi.Ring, head, tail uint32) {
	to.Head.Store(head)
	to.Tail.Store(tail)
	to.State.Store(from.State.Load())
	to.Armed.Store(from.Armed.Load())
}

// add appends completions, and returns how many there was room for. A CQ that has overflowed takes
// no more.
func (c *CQ) add(batch []completion, now transport.Time) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return len(batch) // An XRC target outlived the SRQ that it had taken a receive from.
	}
	if c.overrun.Load() {
		return 0
	}
	n := min(len(batch), int(c.ring.Slots-min(c.tail-c.ring.Head.Load(), c.ring.Slots)))
	threshold := uint32(abi.ArmedAny)
	for i := range batch[:n] {
		from, to := &batch[i].Completion, abi.At[abi.CQEntry](c.ring.Slot(c.tail))
		to.ID, to.Time, to.Length, to.Imm, to.QPN, to.SrcQP = from.ID, int64(now), from.Length, from.Imm, from.QPN, from.SrcQP
		to.Status, to.Cause, to.Op, to.Flags, to.Delivery = from.Status, from.Cause, from.Op, from.Flags, batch[i].delivery
		if from.Status != ib.StatusSuccess || from.Flags&ib.WithSolicited != 0 {
			threshold = abi.ArmedSolicited
		}
		c.tail++
	}
	c.ring.Tail.Store(c.tail)
	if n < len(batch) {
		c.overrun.Store(true)
		c.ring.State.Store(1)
		c.owner.raise(ib.EventCQError, ib.CauseCQOverrun)
		threshold = abi.ArmedSolicited
	}
	if c.ring.Armed.Load() >= threshold {
		c.ring.Armed.Store(0)
		c.channel.notify(c.owner.Handle)
	}
	return n
}
