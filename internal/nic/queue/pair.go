package queue

import (
	"slices"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A QP is what takes work from a [Pair].
type QP interface {
	// Posted asks for another turn.
	Posted()
	// Fail moves it to the error state.
	Fail(ib.Cause)
	// Failed reports whether it is in that state.
	Failed() bool
}

// Memory is a QP's memory, if that lets its client copy the data of requests.
type Memory interface {
	transport.Memory
	// Staged returns the list for the copy of another, which is at an offset of the client's lanes.
	Staged(list []ib.SGE, offset uint64) []ib.SGE
}

// A PairConfig describes the queues of a QP. An XRC target has none, and takes the zero value.
type PairConfig struct {
	Mapping                  []byte
	Send, Recv               abi.RingLayout
	SendSGE, RecvSGE, Inline uint32
	SendCQ, RecvCQ           *CQ // RecvCQ is nil for an XRC initiator.
	SRQ                      *SRQ
}

// A Pair is the two work queues of a QP, and those who hear of its events. It belongs to one shard.
type Pair struct {
	batch   *Batch
	qp      QP
	touched bool
	shared  bool // The rings are mapped.

	send sendQueue
	recv receiveQueue

	subscribers []Subscriber
	onStop      func()
}

// NewPair returns queues whose effects go into the batch.
func (b *Batch) NewPair(c PairConfig) *Pair {
	p := &Pair{batch: b, shared: c.Mapping != nil}
	p.send = sendQueue{workQueue: workQueue{maxSGE: c.SendSGE}, pair: p, cq: c.SendCQ, maxInline: c.Inline}
	p.recv = receiveQueue{workQueue: workQueue{maxSGE: c.RecvSGE}, pair: p, cq: c.RecvCQ, srq: c.SRQ}
	if c.Send.Slots != 0 {
		p.send.ring = c.Send.In(c.Mapping)
	}
	if c.Recv.Slots != 0 {
		p.recv.ring = c.Recv.In(c.Mapping)
	}
	return p
}

// Configure puts the queues into the configuration of a QP.
func (p *Pair) Configure(c *transport.Config) {
	c.Observer, c.Shared = p, p.recv.srq != nil
	if p.send.cq != nil {
		c.Send = &p.send
		p.send.memory, _ = c.Memory.(Memory)
	}
	if p.recv.cq != nil {
		c.Recv = &p.recv
	}
}

// Serve names the QP that was made from that configuration. On UD, route is called with the address
// handle of each request as it is taken, and reports whether that exists.
func (p *Pair) Serve(qp QP, route func(abi.Handle) bool) { p.qp, p.send.route = qp, route }

// XRC returns the receive queue through which an XRC target takes from an SRQ.
func (p *Pair) XRC(srq *SRQ, cq *CQ) transport.ReceiveQueue {
	return &receiveQueue{pair: p, cq: cq, srq: srq}
}

// Subscribe has the QP's events sent to a client too.
func (p *Pair) Subscribe(s Subscriber) { p.subscribers = append(p.subscribers, s) }

// Unsubscribe undoes Subscribe.
func (p *Pair) Unsubscribe(s Subscriber) {
	p.subscribers = slices.DeleteFunc(p.subscribers, func(other Subscriber) bool { return other == s })
}

// OnStop has f called once, when the QP next goes to ERROR or RESET. It must not block.
func (p *Pair) OnStop(f func()) { p.onStop = f }

// Outstanding reports whether a send request has been taken and has not ended.
func (p *Pair) Outstanding() bool { return p.send.taken != p.send.freed }

// Detach comes before the last reset of a QP, which a client that is still posting must not see.
func (p *Pair) Detach() { p.shared = false }

// touch has the queue indices published at the end of the batch.
func (p *Pair) touch() {
	if !p.touched {
		p.touched = true
		p.batch.touched = append(p.batch.touched, p)
	}
}

func (p *Pair) complete(cq *CQ, c *transport.Completion, delivery uint64) {
	p.batch.completions = append(p.batch.completions, completion{*c, cq, p, delivery})
}

// StateChanged implements [transport.Observer].
func (p *Pair) StateChanged(s ib.QPState) {
	if p.onStop != nil && (s == ib.StateError || s == ib.StateReset) {
		p.onStop()
		p.onStop = nil
	}
	if !p.shared {
		return
	}
	if s == ib.StateReset {
		p.send.discard()
		p.recv.discard()
	}
	p.send.ring.State.Store(uint32(s))
}

// Event implements [transport.Observer].
func (p *Pair) Event(t ib.EventType, cause ib.Cause) {
	p.batch.events = append(p.batch.events, event{p, t, cause})
}

// Unanswered implements [transport.Observer]. A client does not hear of it.
func (*Pair) Unanswered() {}
