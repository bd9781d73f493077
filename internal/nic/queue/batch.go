package queue

import (
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A Batch collects what one shard's QPs have done to their queues, so that clients are shown it at
// one go and each CQ is locked once for many completions. The zero value is empty.
type Batch struct {
	number      uint64
	touched     []*Pair
	completions []completion
	events      []event // They must not overtake the completions before them.

	// TakeDelivery, if it is set, gives the abi.CQEntry.Delivery of the receive that is completing.
	TakeDelivery func() uint64

	// Overruns counts the completions that found their CQ full.
	Overruns uint64
}

type completion struct {
	transport.Completion
	cq       *CQ
	pair     *Pair
	delivery uint64
}

type event struct {
	pair  *Pair
	typ   ib.EventType
	cause ib.Cause
}

// Publish shows clients the batch and starts the next. It reports whether there was a completion.
// Queue slots are freed first: whoever sees a completion may post again at once.
func (b *Batch) Publish(now transport.Time) (completed bool) {
	for len(b.touched)+len(b.completions)+len(b.events) > 0 { // Failing a QP here adds to the lists.
		b.publishIndices()
		completed = completed || len(b.completions) > 0
		overrun := b.publishCompletions(now)
		for _, e := range b.events {
			for _, s := range e.pair.subscribers {
				s.raise(e.typ, e.cause)
			}
		}
		b.events = b.events[:0]
		for _, p := range overrun {
			p.qp.Fail(ib.CauseCQOverrun)
		}
	}
	b.number++
	return completed
}

func (b *Batch) publishIndices() {
	for i := 0; i < len(b.touched); i++ {
		p := b.touched[i]
		if p.send.corrupt || p.recv.corrupt {
			p.qp.Fail(ib.CauseCorruptQueue)
		}
		p.send.publish()
		p.recv.publish()
		p.touched = false
	}
	b.touched = b.touched[:0]
}

// publishCompletions returns the pairs whose completions found no room.
func (b *Batch) publishCompletions(now transport.Time) (overrun []*Pair) {
	for rest := b.completions; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].cq == rest[0].cq {
			n++
		}
		for _, lost := range rest[rest[0].cq.add(rest[:n], now):n] {
			b.Overruns++
			overrun = append(overrun, lost.pair)
		}
		rest = rest[n:]
	}
	b.completions = b.completions[:0]
	return overrun
}
