package sim

import (
	"maps"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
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

	// The rest is used only on a network.
	host, peer *Host
	route      wire.Route
	ready      bool           // It is in the host's line.
	alarm      transport.Time // When its timers are next looked at.
}

// NewEndpoint returns a QP in RESET that belongs to no host: the caller moves its packets and
// runs its timers.
func NewEndpoint(t ib.QPType, n ib.QPN, m *Memory, options ...Option) *Endpoint {
	e := &Endpoint{Type: t, QPN: n, Memory: m, alarm: transport.Never}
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

// DefaultAttr returns attributes that allow everything and retry as often as can be.
func DefaultAttr() transport.Attr {
	return transport.Attr{
		State: ib.StateRTS, MTU: 1024, Access: ib.AccessRemote, MaxReads: 16, MaxPeerReads: 16,
		Timeout: 10, RetryCount: 7, RNRRetry: 7, MinRNRTimer: 12,
	}
}

// Start takes the QP step by step up to a.State, which is at most RTS, with the attributes that
// each step requires.
func (e *Endpoint) Start(a transport.Attr) error {
	for a, goal := a, a.State; e.State < goal; {
		a.State = e.State + 1
		if err := e.Modify(&a, ib.AttrState|required(e.Type, a.State)); err != nil {
			return err
		}
	}
	return nil
}

func required(t ib.QPType, to ib.QPState) ib.AttrMask {
	const (
		port      = ib.AttrPKeyIndex | ib.AttrPort
		path      = ib.AttrPath | ib.AttrMTU | ib.AttrDestQPN | ib.AttrRecvPSN
		responder = ib.AttrMaxPeerReads | ib.AttrMinRNRTimer
		requester = ib.AttrSendPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads
	)
	return map[ib.QPType][3]ib.AttrMask{
		ib.RC:           {port | ib.AttrAccess, path | responder, requester},
		ib.XRCInitiator: {port | ib.AttrAccess, path, requester},
		ib.XRCTarget:    {port | ib.AttrAccess, path | responder, ib.AttrSendPSN | ib.AttrTimeout},
		ib.UC:           {port | ib.AttrAccess, path, ib.AttrSendPSN},
		ib.UD:           {port | ib.AttrQKey, 0, ib.AttrSendPSN},
	}[t][to-ib.StateInit]
}

// Connect starts two endpoints as each other's peer. The attributes are a's, and b gets their
// mirror image. Endpoints on hosts also get the route to each other.
func Connect(a, b *Endpoint, attr transport.Attr) error {
	if a.host != nil {
		a.routeTo(b)
		b.routeTo(a)
	}
	attr.DestQP = b.QPN
	if err := a.Start(attr); err != nil {
		return err
	}
	attr.DestQP, attr.SendPSN, attr.RecvPSN = a.QPN, attr.RecvPSN, attr.SendPSN
	attr.MaxReads, attr.MaxPeerReads = attr.MaxPeerReads, attr.MaxReads
	return b.Start(attr)
}

// PostSend adds requests to the send queue. Their slices must not change until they end.
func (e *Endpoint) PostSend(r ...transport.SendRequest) {
	e.Sends.posted.push(r...)
	e.ring()
}

// PostReceive adds receives to the QP's own queue.
func (e *Endpoint) PostReceive(r ...transport.ReceiveRequest) {
	e.Receives.Post(r...)
	e.ring()
}

// ring is the doorbell. A host answers it in an action of its own, since the QP may be running.
func (e *Endpoint) ring() {
	if e.host == nil {
		e.Posted()
		return
	}
	e.host.net.After(0, func() {
		e.Posted()
		e.host.enqueue(e)
	})
}

// Counters returns the QP's counters by name.
func (e *Endpoint) Counters() map[string]uint64 { return maps.Collect(e.counters.All()) }

type observer Endpoint

func (o *observer) StateChanged(s ib.QPState)        { o.State = s }
func (o *observer) Event(t ib.EventType, c ib.Cause) { o.Events = append(o.Events, Event{t, c}) }
func (o *observer) Unanswered()                      { o.Timeouts++ }
