package engine

import "github.com/rxed/rxed/transport"

// maxTimers is how many timers one pass looks at.
const maxTimers = 32

// A timerHeap orders QPs by a time that is no later than their deadline. A deadline that moves
// back, as it does with every ACK, costs nothing until the old one comes up.
//
// It does not use container/heap, whose interface would allocate for each entry.
type timerHeap []timer

type timer struct {
	at transport.Time
	qp *QP
}

func (h timerHeap) next() transport.Time {
	if len(h) == 0 {
		return transport.Never
	}
	return h[0].at
}

// refresh makes the earliest time a true deadline, as far as a little work can. A sleep without a
// timeout is much cheaper than one with, and most deadlines have moved by the time they come up.
func (h *timerHeap) refresh() {
	for n := 0; n < maxTimers && len(*h) > 0 && (*h)[0].qp.transport.Deadline() > (*h)[0].at; n++ {
		q := (*h)[0].qp
		h.remove(q)
		h.schedule(q)
	}
}

// schedule makes sure that the QP comes up by its deadline.
func (h *timerHeap) schedule(q *QP) {
	switch at := q.transport.Deadline(); {
	case at == transport.Never:
	case q.timerIndex < 0:
		*h = append(*h, timer{})
		h.place(len(*h)-1, timer{at, q})
	case at < (*h)[q.timerIndex].at:
		h.place(q.timerIndex, timer{at, q})
	}
}

func (h *timerHeap) remove(q *QP) {
	i, last := q.timerIndex, len(*h)-1
	if i < 0 {
		return
	}
	moved := (*h)[last]
	(*h)[last] = timer{}
	*h, q.timerIndex = (*h)[:last], -1
	if i != last {
		h.place(i, moved)
	}
}

// place puts t where it belongs, starting from the vacant position i.
func (h timerHeap) place(i int, t timer) {
	for i > 0 && h[(i-1)/2].at > t.at {
		h.set(i, h[(i-1)/2])
		i = (i - 1) / 2
	}
	for child := 2*i + 1; child < len(h); child = 2*i + 1 {
		if child+1 < len(h) && h[child+1].at < h[child].at {
			child++
		}
		if h[child].at >= t.at {
			break
		}
		h.set(i, h[child])
		i = child
	}
	h.set(i, t)
}

func (h timerHeap) set(i int, t timer) { h[i], t.qp.timerIndex = t, i }

// fireTimers expires some of the timers that are due by a horizon.
func (s *Shard) fireTimers(horizon transport.Time) {
	for n := 0; n < maxTimers && s.timers.next() <= horizon; n++ {
		q := s.timers[0].qp
		s.timers.remove(q)
		if q.client.pause.on {
			q.awaitResume()
			q.flow.Suspend()
			continue
		}
		q.transport.Expire(s.now)
		q.flow.Update()
		s.follow(q)
	}
}
