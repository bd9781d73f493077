package control

import (
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic"
	"github.com/rxed/rxed/internal/nic/memory"
	"github.com/rxed/rxed/internal/nic/queue"
)

// A resizable is a queue that can move to another ring.
type resizable struct {
	header
	mapping []byte
}

// resize gives a queue a new ring: in the memory that came with the request, or else in memory that
// goes with the reply. move puts the queue on it.
func (s *session) resize(q *resizable, name string, layout abi.RingLayout, move func(abi.Ring) error) error {
	before := int(q.cost[resourceMemory])
	// For a moment, both rings are mapped.
	overlap := cost{resourceAddressSpace: wholePages(min(before, layout.End()))}
	if err := s.account.charge(overlap); err != nil {
		return err
	}
	defer s.account.refund(overlap)
	if err := s.recharge(&q.header, max(before, layout.End())); err != nil {
		return err
	}
	spare, err := s.ringMemory(name, layout.End())
	if err == nil {
		err = move(layout.In(spare))
	}
	if err == nil {
		q.mapping, spare = spare, q.mapping
	}
	abi.Unmap(spare)
	_ = s.recharge(&q.header, len(q.mapping)) // That is no more than it is charged for now.
	return err
}

func (s *session) ringMemory(name string, size int) ([]byte, error) {
	if len(s.received) == 0 {
		return s.share(name, size)
	}
	if has, err := memory.SealedSize(s.received[0]); err != nil || has != size {
		return nil, abi.Refuse(unix.EINVAL, "the %s needs a memfd of %d bytes; seal it with F_SEAL_SHRINK", name, size)
	}
	return abi.Map(s.received[0], size)
}

type cq struct {
	resizable
	*queue.CQ
}

func (s *session) createCQ(r abi.CQRequest) (abi.QueueReply, error) {
	layout, err := queue.CQLayout(r.Depth)
	if err != nil {
		return abi.QueueReply{}, err
	}
	c := &cq{}
	err = s.create(c, resourceCQs, layout.End(), func() error {
		channel, needed, err := s.findChannel(r.Channel, "completion channel")
		if err != nil {
			return err
		}
		c.use(needed...)
		if c.mapping, err = s.share("cq", layout.End()); err == nil {
			c.CQ = queue.NewCQ(layout.In(c.mapping), s.subscriber(&c.header), channel)
		}
		return err
	})
	return abi.QueueReply{Handle: c.handle, Ring: layout}, err
}

// useCQ looks up a CQ for an object that is to complete there.
func (s *session) useCQ(user *header, h abi.Handle, role string) (*queue.CQ, error) {
	c, err := lookup[*cq](s, h, role)
	if err != nil {
		return nil, err
	}
	user.use(c)
	return c.CQ, nil
}

func (s *session) resizeCQ(r abi.ResizeRequest) (abi.QueueReply, error) {
	c, err := lookup[*cq](s, r.Handle, "CQ")
	if err != nil {
		return abi.QueueReply{}, err
	}
	layout, err := queue.CQLayout(r.Depth)
	if err != nil {
		return abi.QueueReply{}, err
	}
	s.client.CatchUp() // What was posted before the resize counts against the new depth.
	err = s.resize(&c.resizable, "cq", layout, func(to abi.Ring) error { return c.Resize(to, r.Depth) })
	return abi.QueueReply{Handle: c.handle, Ring: layout}, err
}

func (c *cq) release(*session) error {
	c.Close()
	abi.Unmap(c.mapping)
	return nil
}

type srq struct {
	resizable
	*nic.SRQ
	maxSGE uint32
}

func (s *session) createSRQ(r abi.SRQRequest) (abi.QueueReply, error) {
	layout, err := queue.SRQLayout(r.Depth, r.SGE)
	if err != nil {
		return abi.QueueReply{}, err
	}
	q := &srq{maxSGE: r.SGE}
	err = s.create(q, resourceSRQs, layout.End(), func() error {
		var x *nic.XRCD
		var completions *queue.CQ
		domain, err := s.usePD(&q.header, r.PD)
		if err == nil && r.XRCD != 0 {
			if x, err = s.useXRCD(&q.header, r.XRCD); err == nil {
				completions, err = s.useCQ(&q.header, r.CQ, "CQ")
			}
		}
		if err == nil {
			q.mapping, err = s.share("srq", layout.End())
		}
		if err == nil {
			q.SRQ = s.dev.NewSRQ(queue.NewSRQ(layout.In(q.mapping), r.SGE, s.subscriber(&q.header)), domain, x, completions)
		}
		return err
	})
	if err != nil {
		return abi.QueueReply{}, err
	}
	return abi.QueueReply{Handle: q.handle, Ring: layout, Number: q.Number}, nil
}

func (s *session) resizeSRQ(r abi.ResizeRequest) (abi.QueueReply, error) {
	q, err := lookup[*srq](s, r.Handle, "SRQ")
	if err != nil {
		return abi.QueueReply{}, err
	}
	layout, err := queue.SRQLayout(r.Depth, q.maxSGE)
	if err != nil {
		return abi.QueueReply{}, err
	}
	err = s.resize(&q.resizable, "srq", layout, func(to abi.Ring) error { return q.Resize(to, r.Depth) })
	return abi.QueueReply{Handle: q.handle, Ring: layout, Number: q.Number}, err
}

func (s *session) armSRQ(r abi.SRQLimit) (abi.Empty, error) {
	q, err := lookup[*srq](s, r.SRQ, "SRQ")
	if err != nil {
		return abi.Empty{}, err
	}
	return abi.Empty{}, q.Arm(r.Limit)
}

func (s *session) querySRQ(r abi.Object) (abi.SRQLimit, error) {
	q, err := lookup[*srq](s, r.Handle, "SRQ")
	if err != nil {
		return abi.SRQLimit{}, err
	}
	return abi.SRQLimit{SRQ: q.handle, Limit: q.Limit()}, nil
}

func (q *srq) release(s *session) error {
	s.dev.CloseSRQ(q.SRQ)
	abi.Unmap(q.mapping)
	return nil
}
