package bench

import (
	"cmp"

	"github.com/rxed/rxed/verbs"
)

// The ID of a request holds its lane above laneShift. Below, a send request has the number of
// messages that are complete once it is, and a receive has its slot.
const (
	laneShift = 48
	countMask = 1<<laneShift - 1
)

// A sender holds what posting needs, made ahead of time.
type sender struct {
	window       int    // The most requests outstanding on a lane.
	interval     uint64 // Between signaled requests.
	inline       bool
	requests     []verbs.SendWR
	ready        laneQueue
	issued, done uint64 // Requests posted and completed, on all lanes.
}

// prepareRequests fills in all that stays the same from one post to the next.
func (s *stage) prepareRequests(srq verbs.SRQN) {
	s.interval = uint64(s.signalInterval())
	s.ready.ring = make([]int, s.QPs)
	s.requests = make([]verbs.SendWR, min(cmp.Or(s.PostList, s.window), s.window))
	sges := make([]verbs.SGE, len(s.requests))
	for i := range s.requests {
		r := &s.requests[i]
		*r = verbs.SendWR{Op: s.op(), SRQ: srq, To: verbs.Destination{AH: s.ah, QKey: qKey}}
		if !s.inline {
			r.SGEs = sges[i : i+1]
		}
		switch {
		case r.Op == verbs.OpFetchAdd:
			r.Operand = 1
		case r.Op == verbs.OpSend && s.Verify && !s.reliable():
			r.Op = verbs.OpSendImm // After a loss, the receiver must be told which message it has.
		}
		s.aim(r, 0)
	}
}

// aim points a request at a slot of both ends.
func (s *stage) aim(r *verbs.SendWR, slot int) {
	local, remote := slot, s.sink+slot
	if s.fetches() {
		local, remote = remote, local
	}
	r.Remote = s.peerMemory.Add(remote)
	if s.inline {
		r.Inline = s.sourceAt(slot)
	} else {
		r.SGEs[0] = s.mr.SGE(local, s.size)
	}
}

// room returns how many requests a lane may post now.
func (s *stage) room(l *lane) int {
	return int(min(l.completed+uint64(s.window), l.limit) - l.posted)
}

// post posts the next n messages of a lane.
func (s *stage) post(index, n int) error {
	l := &s.lanes[index]
	requests := s.requests[:n]
	untilSignal := s.interval - l.posted%s.interval
	for i := range requests {
		r := &requests[i]
		if s.Verify {
			s.personalize(r, index, l.posted)
		}
		l.posted++
		r.ID, r.Flags, r.To.QPN = uint64(index)<<laneShift|l.posted, 0, l.peer
		if untilSignal--; untilSignal == 0 || l.posted == l.limit {
			r.Flags, untilSignal = verbs.SendSignaled, s.interval
		}
	}
	s.issued += uint64(n)
	return l.qp.PostSend(requests...)
}

// sendCompleted takes a completion, which stands for the unsignaled requests before it too.
func (s *stage) sendCompleted(c *verbs.Completion) {
	index, completed := int(c.ID>>laneShift), c.ID&countMask
	l := &s.lanes[index]
	s.done += completed - l.completed
	l.completed = completed
	s.offer(index)
}

// offer gives a lane a turn at posting, if it can use one.
func (s *stage) offer(index int) {
	if l := &s.lanes[index]; !l.queued && s.room(l) > 0 {
		l.queued = true
		s.ready.push(index)
	}
}

// A laneQueue holds the lanes that can post, so that the others cost nothing.
type laneQueue struct {
	ring        []int
	head, count int
}

func (q *laneQueue) push(index int) {
	q.ring[(q.head+q.count)%len(q.ring)] = index
	q.count++
}

func (q *laneQueue) pop() int {
	index := q.ring[q.head]
	q.head, q.count = (q.head+1)%len(q.ring), q.count-1
	return index
}
