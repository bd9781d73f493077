package nic

import (
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A completion waits for the end of the batch, when its CQ is locked once for many.
type completion struct {
	transport.Completion
	cq *cq
	qp *qp
}

// An event waits there too, since it must not overtake the completions before it.
type event struct {
	qp    *qp
	typ   ib.EventType
	cause ib.Cause
}

func (w *worker) complete(q *qp, c *cq, entry *transport.Completion) {
	w.completions = append(w.completions, completion{*entry, c, q})
}

// publish shows clients what the batch has done. Queue slots are freed first: whoever sees a
// completion may post again at once. Failing a QP here adds to the lists, hence the loop.
func (w *worker) publish() {
	for len(w.touched)+len(w.completions)+len(w.events) > 0 {
		w.publishIndices()
		overrun := w.publishCompletions()
		for _, e := range w.events {
			for _, h := range e.qp.handles {
				h.session.events.raise(e.typ, e.cause, h.handle)
			}
		}
		w.events = w.events[:0]
		for _, q := range overrun {
			w.fail(q, ib.CauseCQOverrun)
		}
	}
}

func (w *worker) publishIndices() {
	for i := 0; i < len(w.touched); i++ {
		q := w.touched[i]
		if q.send.corrupt || q.recv.corrupt {
			w.fail(q, ib.CauseCorruptQueue)
		}
		q.send.publish()
		q.recv.publish()
		q.touched = false
	}
	w.touched = w.touched[:0]
}

// publishCompletions returns the QPs whose completions found no room.
func (w *worker) publishCompletions() (overrun []*qp) {
	for rest := w.completions; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].cq == rest[0].cq {
			n++
		}
		for _, lost := range rest[rest[0].cq.add(rest[:n], int64(w.now)):n] {
			w.counters[dropCQOverrun]++
			overrun = append(overrun, lost.qp)
		}
		rest, w.completed = rest[n:], true
	}
	w.completions = w.completions[:0]
	return overrun
}

func (w *worker) fail(q *qp, cause ib.Cause) {
	q.engine.Fail(cause)
	q.flow.Update()
	w.follow(q)
}
