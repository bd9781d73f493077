// Package fakenic puts fake queues and memory around one QP of the transport, for tests that pass
// each packet by hand.
package fakenic

import (
	"maps"

	"github.com/rxed/rxed/internal/test/sim"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// An Option adjusts the configuration of a QP before it is made.
type Option func(*transport.Config)

// WithSRQ makes a QP take its receives from a shared queue.
func WithSRQ(q *ReceiveQueue) Option {
	return func(c *transport.Config) { c.Recv, c.Shared = q, true }
}

// WithXRCDomain gives an XRC target the SRQs that requests may name.
func WithXRCDomain(srqs map[ib.SRQN]*ReceiveQueue) Option {
	return func(c *transport.Config) {
		memory := c.Memory
		c.FindSRQ = func(n ib.SRQN) (transport.ReceiveQueue, transport.Memory, ib.Cause) {
			if q := srqs[n]; q != nil {
				return q, memory, ib.CauseNone
			}
			return nil, nil, ib.CauseXRCNoSRQ
		}
	}
}

// An Event is an asynchronous event of a QP.
type Event struct {
	Type  ib.EventType
	Cause ib.Cause
}

// An Endpoint is a QP with all that a device would put around it.
type Endpoint struct {
	*transport.QP
	Type     ib.QPType
	QPN      ib.QPN
	Memory   *Memory
	Sends    SendQueue
	Receives ReceiveQueue

	// What the QP has told its observer.
	State    ib.QPState
	Events   []Event
	Timeouts int

	counters transport.Counters
}

// NewEndpoint returns a QP in RESET. The caller moves its packets and runs its timers.
func NewEndpoint(t ib.QPType, n ib.QPN, m *Memory, options ...Option) *Endpoint {
	e := &Endpoint{Type: t, QPN: n, Memory: m}
	cfg := transport.Config{
		Type: t, QPN: n, Memory: m, Observer: (*observer)(e), Counters: &e.counters,
		PortMTU: func() ib.MTU { return 4096 },
	}
	if t != ib.XRCTarget {
		cfg.Send = &e.Sends
	}
	if t != ib.XRCTarget && t != ib.XRCInitiator {
		cfg.Recv = &e.Receives
	}
	for _, adjust := range options {
		adjust(&cfg)
	}
	e.QP = transport.New(cfg)
	return e
}

// Start takes the QP step by step up to a.State, which is at most RTS, with the attributes that
// each step requires.
func (e *Endpoint) Start(a transport.Attr) error {
	return sim.Start(e.Type, e.State, a, e.Modify)
}

// Connect starts two endpoints as each other's peer. The attributes are a's, and b gets their
// mirror image.
func Connect(a, b *Endpoint, attr transport.Attr) error {
	attr.DestQP = b.QPN
	if err := a.Start(attr); err != nil {
		return err
	}
	return b.Start(sim.Mirror(attr, a.QPN))
}

// PostSend adds requests to the send queue. Their slices must not change until they end.
func (e *Endpoint) PostSend(r ...transport.SendRequest) {
	e.Sends.posted.push(r...)
	e.Posted()
}

// PostReceive adds receives to the QP's own queue.
func (e *Endpoint) PostReceive(r ...transport.ReceiveRequest) {
	e.Receives.Post(r...)
	e.Posted()
}

// Counters returns the QP's counters by name.
func (e *Endpoint) Counters() map[string]uint64 { return maps.Collect(e.counters.All()) }

type observer Endpoint

func (o *observer) StateChanged(s ib.QPState)        { o.State = s }
func (o *observer) Event(t ib.EventType, c ib.Cause) { o.Events = append(o.Events, Event{t, c}) }
func (o *observer) Unanswered()                      { o.Timeouts++ }
