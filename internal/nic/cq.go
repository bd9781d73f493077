package nic

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// A cq is a completion queue. The client's head index decides only whether the ring counts as
// full, so a wrong one loses nobody's completions but the client's own.
type cq struct {
	header
	channel *channel // For completion events.
	events  *channel // For its error.
	overrun atomic.Bool

	mu      sync.Mutex // Held by a worker for a batch.
	mapping []byte     // Nil once it is destroyed.
	ring    abi.Ring
	tail    uint32
}

func cqLayout(depth uint32) (abi.RingLayout, error) {
	if depth == 0 {
		return abi.RingLayout{}, abi.Refuse(unix.EINVAL, "the CQ's depth is 0; ask for at least 1")
	}
	return ringLayout(0, depth, abi.CQEntrySize), checkBounds(bound{"the CQ's depth", depth, abi.MaxCQDepth})
}

func (s *session) createCQ(r abi.CQRequest) (abi.QueueReply, error) {
	layout, err := cqLayout(r.Depth)
	if err != nil {
		return abi.QueueReply{}, err
	}
	c := &cq{channel: s.events, events: s.events}
	err = s.create(c, resourceCQs, layout.End(), func() (err error) {
		if r.Channel != 0 {
			if c.channel, err = lookup[*channel](s, r.Channel, "completion channel"); err != nil {
				return err
			}
			c.use(c.channel)
		}
		if c.mapping, err = s.share("cq", layout.End()); err == nil {
			c.ring = layout.In(c.mapping)
		}
		return err
	})
	return abi.QueueReply{Handle: c.handle, Ring: layout}, err
}

func (s *session) resizeCQ(r abi.ResizeRequest) (abi.QueueReply, error) {
	c, err := lookup[*cq](s, r.Handle, "CQ")
	if err != nil {
		return abi.QueueReply{}, err
	}
	layout, err := cqLayout(r.Depth)
	if err != nil {
		return abi.QueueReply{}, err
	}
	// Requests that were posted before the resize, and complete at once, count against the new depth.
	for _, w := range s.dev.workers {
		w.do(func() { w.pass() })
	}
	err = s.replaceRing(&c.header, "cq", layout, func(mapping []byte) ([]byte, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		ring, old := layout.In(mapping), c.mapping
		if err := moveEntries(&ring, &c.ring, c.ring.Head.Load(), c.tail, r.Depth); err != nil {
			return nil, err
		}
		c.ring, c.mapping = ring, mapping
		return old, nil
	})
	return abi.QueueReply{Handle: c.handle, Ring: layout}, err
}

// replaceRing gives a queue new memory. install returns the mapping that it replaced.
func (s *session) replaceRing(h *header, name string, layout abi.RingLayout, install func([]byte) ([]byte, error)) error {
	before := int(h.cost[resourceMemory])
	// For a moment, both rings are mapped.
	overlap := cost{resourceAddressSpace: wholePages(min(before, layout.End()))}
	if err := s.account.charge(overlap); err != nil {
		return err
	}
	defer s.account.refund(overlap)
	if err := s.recharge(h, max(before, layout.End())); err != nil {
		return err
	}
	mapping, err := s.share(name, layout.End())
	var old []byte
	if err == nil {
		old, err = install(mapping)
	}
	after := layout.End()
	if err != nil {
		old, after = mapping, before
	}
	abi.Unmap(old)
	_ = s.recharge(h, after) // That is no more than it is charged for now.
	return err
}

// moveEntries copies the entries [head, tail) and the header to a ring that is asked to hold depth.
func moveEntries(to, from *abi.Ring, head, tail, depth uint32) error {
	if n := tail - head; n > depth || n > from.Slots {
		return abi.Refuse(unix.EINVAL, "the queue holds %d entries; ask for a depth of at least that", n)
	}
	for i := head; i != tail; i++ {
		copy(to.Slot(i), from.Slot(i))
	}
	to.Head.Store(head)
	to.Tail.Store(tail)
	to.State.Store(from.State.Load())
	to.Armed.Store(from.Armed.Load())
	return nil
}

func (c *cq) release(*session) {
	c.mu.Lock()
	mapping := c.mapping
	c.mapping = nil
	c.mu.Unlock()
	c.channel.forget(c.handle)
	abi.Unmap(mapping)
}

// add appends a batch, and returns how many entries there was room for. A CQ that has overflowed
// takes no more.
func (c *cq) add(batch []completion, now int64) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.mapping == nil {
		return len(batch) // An XRC target outlived the SRQ that it held a receive of.
	}
	if c.overrun.Load() {
		return 0
	}
	n := min(len(batch), int(c.ring.Slots-min(c.tail-c.ring.Head.Load(), c.ring.Slots)))
	threshold := uint32(abi.ArmedAny)
	for i := range batch[:n] {
		from, to := &batch[i].Completion, abi.At[abi.CQEntry](c.ring.Slot(c.tail))
		to.ID, to.Time, to.Length, to.Imm, to.QPN, to.SrcQP = from.ID, now, from.Length, from.Imm, from.QPN, from.SrcQP
		to.Status, to.Cause, to.Op, to.Flags = from.Status, from.Cause, from.Op, from.Flags
		if from.Status != ib.StatusSuccess || from.Flags&ib.WithSolicited != 0 {
			threshold = abi.ArmedSolicited
		}
		c.tail++
	}
	c.ring.Tail.Store(c.tail)
	if n < len(batch) {
		c.overrun.Store(true)
		c.ring.State.Store(1)
		c.events.raise(ib.EventCQError, ib.CauseCQOverrun, c.handle)
		threshold = abi.ArmedSolicited
	}
	if c.ring.Armed.Load() >= threshold {
		c.ring.Armed.Store(0)
		c.channel.notify(c.handle)
	}
	return n
}
