package fakenic

import "github.com/rxed/rxed/transport"

// A fifo reuses its storage whenever it runs empty.
type fifo[T any] struct {
	items []T
	head  int
}

func (f *fifo[T]) len() int       { return len(f.items) - f.head }
func (f *fifo[T]) push(item ...T) { f.items = append(f.items, item...) }

func (f *fifo[T]) pop() T {
	item := f.items[f.head]
	f.head++
	if f.head == len(f.items) {
		f.items, f.head = f.items[:0], 0
	}
	return item
}

// A CQ collects the completions of one work queue.
type CQ struct {
	// OnCompletion, if set, gets each completion, and Poll none.
	OnCompletion func(transport.Completion)

	waiting []transport.Completion
}

// Poll takes the completions that have come.
func (cq *CQ) Poll() []transport.Completion {
	all := cq.waiting
	cq.waiting = nil
	return all
}

// Complete adds a completion.
func (cq *CQ) Complete(c *transport.Completion) {
	if cq.OnCompletion != nil {
		cq.OnCompletion(*c)
	} else {
		cq.waiting = append(cq.waiting, *c)
	}
}

// A SendQueue implements [transport.SendQueue], without a limit on its depth.
type SendQueue struct {
	CQ
	Retired int // Requests that have ended, with a completion or without.

	posted fifo[transport.SendRequest]
}

// Next implements [transport.SendQueue].
func (q *SendQueue) Next(r *transport.SendRequest) bool {
	if q.posted.len() == 0 {
		return false
	}
	*r = q.posted.pop()
	return true
}

// Retire implements [transport.SendQueue].
func (q *SendQueue) Retire(n int, c *transport.Completion) {
	q.Retired += n
	if c != nil {
		q.Complete(c)
	}
}

// A ReceiveQueue implements [transport.ReceiveQueue]. Endpoints may share one as their SRQ.
type ReceiveQueue struct {
	CQ

	posted fifo[transport.ReceiveRequest]
}

// Post adds receives.
func (q *ReceiveQueue) Post(r ...transport.ReceiveRequest) { q.posted.push(r...) }

// Len returns how many receives have not been taken.
func (q *ReceiveQueue) Len() int { return q.posted.len() }

// Next implements [transport.ReceiveQueue].
func (q *ReceiveQueue) Next(r *transport.ReceiveRequest) bool {
	if q.posted.len() == 0 {
		return false
	}
	*r = q.posted.pop()
	return true
}
