package verbs

import (
	"cmp"

	"github.com/rxed/rxed/internal/abi"
)

// SRQConfig describes a shared receive queue.
type SRQConfig struct {
	Depth int // 128 if 0. Rounded up to a power of two.
	SGE   int // Elements in one receive; 1 if 0.

	// With these two, the queue is one for XRC: the targets of the domain deliver to it, and its
	// receives complete on the CQ.
	XRCD *XRCD
	CQ   *CQ
}

// An SRQ is a receive queue that many QPs take from.
type SRQ struct {
	ref
	number  SRQN
	mapping []byte
	queue   workQueue
}

// CreateSRQ makes a shared receive queue.
func (pd *PD) CreateSRQ(c SRQConfig) (*SRQ, error) {
	d := pd.dev
	c.SGE = cmp.Or(c.SGE, 1)
	request := abi.SRQRequest{PD: pd.handle, Depth: count(cmp.Or(c.Depth, 128)), SGE: count(c.SGE)}
	if (c.XRCD == nil) != (c.CQ == nil) {
		return nil, d.wrap("create SRQ", invalid("XRCD and CQ go together; set both or neither"))
	}
	if c.XRCD != nil {
		request.XRCD, request.CQ = c.XRCD.on(d), c.CQ.on(d)
	}
	reply, fds, err := abi.CreateSRQ.Exchange(d.conn, request)
	srq := &SRQ{ref: ref{dev: d, handle: reply.Handle}, number: reply.Number}
	if srq.mapping, err = d.mapQueue(reply.Handle, fds, reply.Ring.End(), err); err != nil {
		return nil, d.wrap("create SRQ", err)
	}
	srq.queue.init(reply.Ring, srq.mapping, c.SGE)
	return adopt(d, reply.Handle, srq)
}

// Number returns what an XRC initiator calls the queue. It is 0 unless the queue is for XRC.
func (s *SRQ) Number() SRQN { return s.number }

// Depth returns how many receives the queue holds.
func (s *SRQ) Depth() int {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	return int(s.queue.ring.Slots)
}

// PostRecv posts receives in order: all of them, or on an error none.
func (s *SRQ) PostRecv(requests ...RecvWR) error {
	q := &s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.usable(s.dev); err != nil {
		return err
	}
	return q.putReceives(requests)
}

// Arm asks for one EventSRQLimit, when a message leaves fewer than limit receives. 0 withdraws that.
func (s *SRQ) Arm(limit int) error {
	_, err := abi.ArmSRQ.Do(s.dev.conn, abi.SRQLimit{SRQ: s.handle, Limit: count(limit)})
	return s.explain("arm SRQ", err)
}

// Resize changes the depth, and keeps the receives that are posted.
func (s *SRQ) Resize(depth int) error {
	q := &s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	err := s.resize(abi.ResizeSRQ, depth, abi.MaxQueueDepth, &s.mapping, &q.ring)
	if err == nil {
		q.head = q.ring.Head.Load()
	}
	return s.explain("resize SRQ", err)
}

// Close destroys the queue. Its receives make no completions.
func (s *SRQ) Close() error { return s.destroy("close SRQ") }

func (s *SRQ) free() {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	abi.Unmap(s.mapping)
	s.mapping, s.queue.closed = nil, true
}
