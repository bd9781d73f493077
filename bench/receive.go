package bench

import "github.com/rxed/rxed/verbs"

// A receiver gathers used receives, to post them again together.
type receiver struct {
	srq       *verbs.SRQ // On XRC, all lanes receive from it.
	received  uint64
	spent     []verbs.RecvWR // All are of one lane.
	spentSGEs [pollBatch]verbs.SGE
}

func (s *stage) receives() bool { return s.op() == verbs.OpSend && s.posts(s.role.other()) }

// receiveDepth returns how many receives a lane keeps posted.
func (s *stage) receiveDepth() int {
	if s.Verify && !s.pingPong() {
		return min(s.RecvDepth, s.slots)
	}
	return s.RecvDepth
}

func (s *stage) sharedDepth(each int) int { return min(s.QPs*each, s.info.MaxQueueDepth) }

func (s *stage) postFirstReceives(each int) error {
	if !s.receives() {
		return nil
	}
	s.spent = make([]verbs.RecvWR, 0, pollBatch)
	s.laneOf = map[verbs.QPN]int{}
	for i, l := range s.lanes[:s.QPs] {
		s.laneOf[l.target.QPN()] = i
	}
	total := s.QPs * each
	if s.srq != nil {
		total = s.sharedDepth(each)
	}
	for i := range total {
		index := i / each
		if err := s.recycle(uint64(index)<<laneShift | uint64(s.slot(index, uint64(i%each)))); err != nil {
			return err
		}
	}
	return s.repost()
}

func (s *stage) receiveCompleted(c *verbs.Completion) error {
	s.received++
	if s.Verify {
		if err := s.verifyReceive(c); err != nil {
			return err
		}
	}
	return s.recycle(c.ID)
}

// recycle adds the receive of an ID to those that wait to be posted.
func (s *stage) recycle(id uint64) error {
	if n := len(s.spent); n == cap(s.spent) || n > 0 && s.spent[0].ID>>laneShift != id>>laneShift {
		if err := s.repost(); err != nil {
			return err
		}
	}
	sge := s.spentSGEs[len(s.spent):][:1]
	sge[0] = s.mr.SGE(s.sink+int(id&countMask), s.header+s.size)
	s.spent = append(s.spent, verbs.RecvWR{ID: id, SGEs: sge})
	return nil
}

func (s *stage) repost() error {
	spent := s.spent
	s.spent = spent[:0]
	switch {
	case len(spent) == 0:
		return nil
	case s.srq != nil:
		return s.srq.PostRecv(spent...)
	}
	return s.lanes[spent[0].ID>>laneShift].qp.PostRecv(spent...)
}
