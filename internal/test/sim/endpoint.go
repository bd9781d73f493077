package sim

import (
	"cmp"
	"maps"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/internal/nic/queue"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A Spec describes a connected QP.
type Spec struct {
	Type  ib.QPType
	Depth uint32                    // Of each of its queues, or 0 for a few hundred.
	SRQ   *ReceiveQueue             // Where it takes receives from, if not from a queue of its own.
	XRCD  map[ib.SRQN]*ReceiveQueue // The SRQs that requests to an XRC target may name.
}

// An Event is an asynchronous event of a QP.
type Event struct {
	Type  ib.EventType
	Cause ib.Cause
}

// An Endpoint is a QP of a host's shard, and the client's end of its queues. The IDs of its
// requests must fit 32 bits.
type Endpoint struct {
	*transport.QP // For looking at.
	Type          ib.QPType
	QPN           ib.QPN
	Memory        *Memory
	Sends         SendQueue
	Receives      ReceiveQueue
	Events        []Event

	host     *Host
	engine   *engine.QP
	view     *meter
	counters transport.Counters // Its own, in place of the shard's.
}

// NewEndpoint adds a QP in RESET, whose number is unique on the network. See [Connect].
func (h *Host) NewEndpoint(spec Spec) *Endpoint {
	h.net.lastQPN++
	e := &Endpoint{Type: spec.Type, QPN: h.net.lastQPN, Memory: &h.Memory, host: h}
	h.control(func() { e.build(spec) })
	return e
}

func (e *Endpoint) build(spec Spec) {
	h, client := e.host, e.host.client
	e.view = &meter{h.shard.Copier().NewView(e.Memory.domain), e.Memory}
	config := transport.Config{Type: e.Type, QPN: e.QPN, Memory: e.view}
	pair := h.shard.Batch().NewPair(e.openQueues(spec))
	pair.Configure(&config)
	h.shard.Configure(&config)
	config.Observer, config.Counters = &eventLog{config.Observer, e}, &e.counters
	if e.Type == ib.XRCTarget {
		client, config.FindSRQ = nil, e.srqFinder(pair, spec.XRCD)
	}
	if h.net.Configure != nil {
		h.net.Configure(h, &config)
	}
	e.engine = h.shard.Add(config, client, e.doorbell())
	e.QP = e.engine.Transport()
	pair.Serve(e.engine, nil)
}

func (e *Endpoint) doorbell() uint32 { return uint32(e.QPN) }

// openQueues makes the rings and CQs that the QP's type has.
func (e *Endpoint) openQueues(spec Spec) (c queue.PairConfig) {
	if e.Type == ib.XRCTarget {
		return c
	}
	depth := cmp.Or(spec.Depth, defaultDepth)
	send, recv, err := queue.PairLayout(&abi.QPRequest{
		Type: e.Type, SendDepth: depth, RecvDepth: depth, SendSGE: maxSGE, RecvSGE: maxSGE, Inline: maxInline,
	})
	must(err)
	c = queue.PairConfig{
		Mapping: make([]byte, max(send.End(), recv.End())), Send: send, Recv: recv, SendSGE: maxSGE, RecvSGE: maxSGE, Inline: maxInline,
	}
	cq := &e.host.cq
	cq.serve(&e.Sends.Completions)
	e.Sends.work, c.SendCQ = send.In(c.Mapping), cq.device
	switch {
	case spec.SRQ != nil:
		c.Recv, c.SRQ, c.RecvCQ = abi.RingLayout{}, spec.SRQ.shared, cq.device
	case e.Type != ib.XRCInitiator:
		cq.serve(&e.Receives.Completions)
		e.Receives.work, c.RecvCQ = recv.In(c.Mapping), cq.device
	}
	return c
}

func (e *Endpoint) srqFinder(pair *queue.Pair, srqs map[ib.SRQN]*ReceiveQueue) func(ib.SRQN) (transport.ReceiveQueue, transport.Memory, ib.Cause) {
	queues := map[ib.SRQN]transport.ReceiveQueue{}
	for n, q := range srqs {
		queues[n] = pair.XRC(q.shared, e.host.cq.device)
	}
	return func(n ib.SRQN) (transport.ReceiveQueue, transport.Memory, ib.Cause) {
		if queues[n] == nil {
			return nil, nil, ib.CauseXRCNoSRQ
		}
		return queues[n], e.view, ib.CauseNone
	}
}

// Connect starts two endpoints as each other's peer. The attributes are a's, and b gets their mirror image.
func Connect(a, b *Endpoint, attr transport.Attr) error {
	attr.DestQP = b.QPN
	return cmp.Or(a.start(b, attr), b.start(a, Mirror(attr, a.QPN)))
}

func (e *Endpoint) start(peer *Endpoint, attr transport.Attr) error {
	const ecnCapable = 2
	h, to := e.host, peer.host.Addr
	path := &link.Path{Dest: to, Hop: link.FixedHop{}, Route: wire.NewRoute(wire.Path{
		Src: h.Addr, Dst: to, TrafficClass: ecnCapable, HopLimit: 64, FlowLabel: wire.FlowLabel(e.QPN, peer.QPN),
	})}
	h.port.senders[path] = e
	return Start(e.Type, ib.StateReset, attr, func(a *transport.Attr, mask ib.AttrMask) (err error) {
		var newPath *link.Path
		if mask&ib.AttrPath != 0 {
			newPath = path
		}
		h.control(func() { _, err = e.engine.Modify(a, mask, newPath) })
		return err
	})
}

// PostSend adds requests to the send queue, and rings the doorbell.
func (e *Endpoint) PostSend(requests ...transport.SendRequest) {
	for i := range requests {
		e.Sends.post(&requests[i])
	}
	e.host.bell.Ring(e.doorbell())
	e.host.wake(e.host.net.now)
}

// BindWindow returns the key of a new type 2 window that is bound through the QP, which its peer
// may invalidate.
func (e *Endpoint) BindWindow() ib.Key {
	bind := e.Memory.NewBind()
	if !e.view.Bind(&bind) {
		panic("sim: a new window cannot be bound")
	}
	return bind.RKey
}

// Counters returns the QP's counters by name.
func (e *Endpoint) Counters() map[string]uint64 { return maps.Collect(e.counters.All()) }

// An eventLog records a QP's events, which a real client would read from a socket.
type eventLog struct {
	transport.Observer
	endpoint *Endpoint
}

func (l *eventLog) Event(t ib.EventType, c ib.Cause) {
	l.endpoint.Events = append(l.endpoint.Events, Event{t, c})
	l.Observer.Event(t, c)
}
