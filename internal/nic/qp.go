package nic

import (
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/internal/nic/memory"
	"github.com/rxed/rxed/internal/nic/queue"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A QPSpec describes a QP. An XRC target has only a type and an XRC domain.
type QPSpec struct {
	Type      ib.QPType
	SignalAll bool
	Domain    *memory.Domain
	Queues    queue.PairConfig // Without its SRQ.
	SRQ       *SRQ
	XRCD      *XRCD
}

// A QP is a queue pair. Its owner is the client that made it, but an XRC target may get more, and
// lives until the last has closed it.
type QP struct {
	dev      *Device
	shard    *shard
	number   ib.QPN
	typ      ib.QPType
	doorbell uint32
	xrcd     *XRCD
	address  atomic.Pointer[abi.Path] // As its owner gave it; nil before RTR.

	// These are used only inside the shard's Do.
	engine *engine.QP
	queues *queue.Pair
	view   *memory.View

	owners []*Client // The device's lock guards it. It is empty until the QP has been made.
}

// NewQP makes a QP in RESET, whose events name it by a handle.
func (c *Client) NewQP(spec QPSpec, h abi.Handle) (q *QP, err error) {
	d := c.dev
	q = &QP{dev: d, typ: spec.Type, xrcd: spec.XRCD}
	if spec.Type != ib.XRCTarget {
		var ok bool
		q.doorbell, ok = c.numbers.get(abi.MaxQPs)
		if !ok {
			return nil, abi.Refuse(unix.ENOMEM, "this connection has %d QPs; destroy some, or open the device again", abi.MaxQPs)
		}
	}
	build := func(e *engine.Shard) { err = q.build(e, c, &spec, h) }
	for untried := len(d.shards) - 1; ; untried-- { // The next number names the next shard.
		d.renumber(q)
		if untried == 0 {
			q.shard.Do(build)
			break
		}
		if q.shard.Try(build) {
			break
		}
	}
	if err != nil {
		q.forget(c)
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	q.owners = []*Client{c}
	return q, nil
}

// renumber gives a QP the next free number. Numbers count up, so shards take turns and a number is
// not soon used again.
func (d *Device) renumber(q *QP) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.qps, q.number)
	for {
		d.lastQPN = (d.lastQPN + 1) % ib.MulticastQPN
		if d.lastQPN > link.ManagementQPN && d.qps[d.lastQPN] == nil {
			break
		}
	}
	q.number, q.shard, d.qps[d.lastQPN] = d.lastQPN, d.shardOf(d.lastQPN), q
}

// build gives the QP to its shard, which is locked.
func (q *QP) build(e *engine.Shard, c *Client, spec *QPSpec, h abi.Handle) error {
	client, err := c.enter(q.shard)
	if err != nil {
		return err
	}
	q.view = e.Copier().NewView(spec.Domain)
	config := transport.Config{Type: q.typ, QPN: q.number, SignalAll: spec.SignalAll, Memory: q.view}
	if spec.SRQ != nil {
		spec.Queues.SRQ, config.RecvMemory = spec.SRQ.SRQ, e.Copier().NewView(spec.SRQ.domain)
	}
	q.queues = e.Batch().NewPair(spec.Queues)
	q.queues.Subscribe(queue.Subscriber{Channel: c.Events, Handle: h})
	q.queues.Configure(&config)
	e.Configure(&config)
	if q.typ == ib.XRCTarget {
		client, config.FindSRQ = nil, (&xrcTarget{qp: q, copier: e.Copier(), srqs: map[ib.SRQN]*xrcPort{}}).findSRQ
	}
	q.engine = e.Add(config, client, q.doorbell)
	var route func(abi.Handle) bool
	if domain := spec.Domain; q.typ == ib.UD {
		route = func(ah abi.Handle) bool {
			path := c.addresses.find(ah, domain)
			q.engine.Route(path)
			return path != nil
		}
	}
	q.queues.Serve(q.engine, route)
	return nil
}

// Identity returns the QP's number, the worker that runs it, and its number at that worker's doorbell.
func (q *QP) Identity() (n ib.QPN, worker, doorbell uint32) {
	return q.number, uint32(q.shard.index), q.doorbell
}

// CloseQP ends the client's use of a QP. Once it returns, the QP's rings are not touched any more.
func (c *Client) CloseQP(q *QP, h abi.Handle) {
	q.dev.mu.Lock()
	i := slices.Index(q.owners, c)
	q.owners = slices.Delete(q.owners, i, i+1)
	last := len(q.owners) == 0
	q.dev.mu.Unlock()
	var path *link.Path
	q.shard.Do(func(*engine.Shard) {
		q.queues.Unsubscribe(queue.Subscriber{Channel: c.Events, Handle: h})
		if last {
			q.queues.Detach()
			path = q.engine.Remove()
			q.view.InvalidateAll()
		}
		c.leave(q.shard)
	})
	if last {
		path.Release()
		q.forget(c)
	}
}

// forget frees the QP's numbers.
func (q *QP) forget(c *Client) {
	if q.typ != ib.XRCTarget {
		c.numbers.put(q.doorbell)
	}
	q.dev.mu.Lock()
	defer q.dev.mu.Unlock()
	delete(q.dev.qps, q.number)
}
