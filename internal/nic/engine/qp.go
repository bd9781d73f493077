package engine

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/budget"
	"github.com/rxed/rxed/internal/nic/queue"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A QP is a queue pair as its shard sees it.
type QP struct {
	transport *transport.QP
	shard     *Shard
	client    *Client
	number    ib.QPN
	doorbell  uint32
	datagrams bool

	// Where it sends: nowhere before RTR, and on UD to where its last datagram went.
	path   *link.Path
	destQP ib.QPN

	// Its places in the shard's lists.
	nextReady  *QP
	ready      bool
	posted     bool // Its queues may have new entries, which a QP that has failed must flush.
	delaysACK  bool
	owesACK    bool // Shard.HurryACK is waiting for its next turn.
	timerIndex int  // In the heap, or -1.
	flow       budget.Flow

	// What it has missed in a pause of its client.
	awaitsResume bool
	held         []link.Train

	traffic report.Traffic
}

// Configure puts what the shard's QPs have in common into the configuration of one.
func (s *Shard) Configure(c *transport.Config) {
	c.Counters, c.Recovery = &s.counters.transport, s.pool
	c.PortMTU = func() ib.MTU { return s.config.State().PathMTU() }
}

// Add makes a QP in RESET, which a client names by a doorbell number. An XRC target has no client.
func (s *Shard) Add(c transport.Config, client *Client, doorbell uint32) *QP {
	q := &QP{
		shard: s, client: cmp.Or(client, &s.clients.nobody), number: c.QPN, doorbell: doorbell,
		datagrams: c.Type == ib.UD, timerIndex: -1,
	}
	c.Observer = &observer{c.Observer, q}
	q.transport = transport.New(c)
	s.qps[q.number] = q
	if client != nil {
		client.qps[doorbell], client.limit = q, max(client.limit, doorbell+1)
	}
	return q
}

// An observer has a QP's path checked when its packets go unanswered.
type observer struct {
	transport.Observer
	qp *QP
}

func (o *observer) Unanswered() {
	o.qp.path.Hop.Suspect()
	o.Observer.Unanswered()
}

// Transport returns the QP's state machine, for looking at.
func (q *QP) Transport() *transport.QP { return q.transport }

// Traffic returns what the QP has sent and received.
func (q *QP) Traffic() report.Traffic { return q.traffic }

// Posted gives a turn to a QP whose queues have new entries.
func (q *QP) Posted() {
	q.posted = true
	q.shard.tx.ready.pushWoken(q)
}

// Route says where the datagram goes that a UD QP is taking from its queue.
func (q *QP) Route(path *link.Path) { q.path = path }

// Modify is [transport.QP.Modify] with a new path, or nil. It returns the path that the QP does not use
// afterwards, for the caller to release.
func (q *QP) Modify(attr *transport.Attr, mask ib.AttrMask, path *link.Path) (unused *link.Path, err error) {
	if err := q.transport.Check(attr, mask); err != nil {
		return path, err
	}
	if mask&ib.AttrState != 0 && attr.State == ib.StateReset {
		return q.reset(), nil
	}
	if path != nil {
		unused, q.path = q.path, path
		q.shard.budget.Join(&q.flow, q.transport, q.client, path.Dest, func() { q.shard.tx.ready.pushWoken(q) })
	}
	err = q.transport.Modify(attr, mask)
	if mask&ib.AttrDestQPN != 0 {
		q.destQP = attr.DestQP
	}
	q.flow.Update()
	q.FlushQueues()
	q.shard.tx.ready.pushWoken(q)
	return unused, err
}

// Fail moves a QP that is in use to the error state.
func (q *QP) Fail(cause ib.Cause) {
	q.transport.Fail(cause)
	q.flow.Update()
	q.shard.follow(q)
}

// Failed reports whether the QP is in the error state.
func (q *QP) Failed() bool { return q.transport.Snapshot().State == ib.StateError }

// FlushQueues lets a QP that has failed flush all that its queues hold now, which a pass does only
// in portions.
func (q *QP) FlushQueues() {
	for range transport.MaxQueueDepth / queue.MaxTakes {
		if !q.posted {
			return
		}
		q.posted = false
		q.shard.batch.Publish(q.shard.now)
		q.transport.Posted()
	}
}

// reset takes the QP out of all lists, and returns the path that it owned. What it has delivered is
// still acknowledged: a program may well destroy a QP as soon as it has the last message.
func (q *QP) reset() (unused *link.Path) {
	s := q.shard
	if q.path != nil && !q.datagrams {
		unused = q.path
		q.transport.Quiesce()
		if s.sendRun(q, 1) > 0 {
			s.flush()
		}
	}
	_ = q.transport.Modify(&transport.Attr{}, ib.AttrState) // Any state can go to RESET.
	q.flow.Leave()
	q.path, q.destQP, q.owesACK, q.held = nil, 0, false, nil
	s.timers.remove(q)
	// The other lists drop a QP in RESET when they next come to it, and touch no shared memory.
	return unused
}

// Remove resets the QP and ends its life. It returns a path as Modify does.
func (q *QP) Remove() (unused *link.Path) {
	s := q.shard
	unused = q.reset()
	delete(s.qps, q.number)
	delete(q.client.qps, q.doorbell)
	if s.rx.last == q {
		s.rx.last = nil
	}
	return unused
}

// Join makes a UD QP a member of a multicast group.
func (q *QP) Join(group netip.Addr) { q.shard.groups[group] = append(q.shard.groups[group], q) }

// Leave undoes Join.
func (q *QP) Leave(group netip.Addr) {
	groups := q.shard.groups
	groups[group] = slices.DeleteFunc(groups[group], func(other *QP) bool { return other == q })
	if len(groups[group]) == 0 {
		delete(groups, group)
	}
}
