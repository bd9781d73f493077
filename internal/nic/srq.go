package nic

import (
	"github.com/rxed/rxed/internal/nic/memory"
	"github.com/rxed/rxed/internal/nic/queue"
	"github.com/rxed/rxed/transport/ib"
)

// An SRQ is a shared receive queue with the protection domain of its receives. In an XRC domain it
// also has a CQ and a number.
type SRQ struct {
	*queue.SRQ
	domain *memory.Domain

	xrcd   *XRCD
	cq     *queue.CQ
	Number ib.SRQN
}

// NewSRQ makes an SRQ of a queue. Unless x is nil, that domain's targets can find it.
func (d *Device) NewSRQ(q *queue.SRQ, domain *memory.Domain, x *XRCD, cq *queue.CQ) *SRQ {
	s := &SRQ{SRQ: q, domain: domain, xrcd: x, cq: cq}
	if x == nil {
		return s
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for s.Number == 0 || d.srqs[s.Number] != nil {
		d.lastSRQN = (d.lastSRQN + 1) & ib.Mask24
		s.Number = d.lastSRQN
	}
	d.srqs[s.Number] = s
	return s
}

// CloseSRQ undoes NewSRQ, and closes the queue.
func (d *Device) CloseSRQ(s *SRQ) {
	d.mu.Lock()
	delete(d.srqs, s.Number)
	d.mu.Unlock()
	s.Close()
}
