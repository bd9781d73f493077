package nic

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// firstQPN is the lowest number that a client's QP gets. Those below are for management.
const firstQPN = 2

// controlledQKey marks the Q_Keys of management, such as that of QP 1.
const controlledQKey = 1 << 31

// A connected QP answers congestion marks, and says so in the low bits of its traffic class.
const (
	ecnBits    = 0b11
	ecnCapable = 0b10
)

// A qpHandle is one client's hold on a QP.
type qpHandle struct {
	header
	qp      *qp
	session *session
}

func (s *session) createQP(r abi.QPRequest) (abi.QPReply, error) {
	reply, err := qpLayout(&r)
	if err != nil {
		return reply, err
	}
	q := &qp{typ: r.Type, timerIndex: -1}
	h := &qpHandle{qp: q, session: s}
	q.handles = []*qpHandle{h}
	size := max(reply.Send.End(), reply.Recv.End())
	err = s.create(h, resourceQPs, size, func() error {
		config := transport.Config{Type: r.Type, SignalAll: r.SignalAll, Memory: &q.view, Observer: q}
		var err error
		if r.Type == ib.XRCTarget {
			err = s.equipTarget(h, r, &config)
		} else if err = s.equip(h, r, &config); err == nil {
			err = s.mapQueues(q, reply, size)
		}
		if err == nil {
			s.dev.addQP(q, config)
		}
		return err
	})
	if err != nil {
		return reply, err
	}
	reply.Handle, reply.QPN, reply.Worker, reply.Doorbell = h.handle, q.number, uint32(q.worker.index), q.doorbell
	return reply, nil
}

// qpLayout checks the sizes that a request asks for, and lays out the rings that the type has.
func qpLayout(r *abi.QPRequest) (reply abi.QPReply, err error) {
	switch r.Type {
	case ib.XRCTarget:
		return reply, nil
	case ib.RC, ib.UC, ib.UD, ib.XRCInitiator:
	default:
		return reply, abi.Refuse(unix.EOPNOTSUPP, "there is no QP type %d; use RC, UC, UD or XRC", r.Type)
	}
	if err := checkBounds(
		bound{"max_send_wr", r.SendDepth, abi.MaxQueueDepth}, bound{"max_send_sge", r.SendSGE, abi.MaxSGE},
		bound{"max_inline_data", r.Inline, abi.MaxInline},
	); err != nil {
		return reply, err
	}
	reply.Send = ringLayout(0, r.SendDepth, abi.SendEntrySize+max(r.SendSGE*abi.SGESize, r.Inline))
	if r.SRQ != 0 || r.Type == ib.XRCInitiator {
		return reply, nil
	}
	reply.Recv = ringLayout(reply.Send.End(), r.RecvDepth, abi.RecvEntrySize+r.RecvSGE*abi.SGESize)
	return reply, checkBounds(bound{"max_recv_wr", r.RecvDepth, abi.MaxQueueDepth}, bound{"max_recv_sge", r.RecvSGE, abi.MaxSGE})
}

func (s *session) equipTarget(h *qpHandle, r abi.QPRequest, config *transport.Config) error {
	domain, err := lookup[*xrcdHandle](s, r.XRCD, "XRC domain")
	if err != nil {
		return err
	}
	h.use(domain)
	q := h.qp
	q.xrcd, q.ports, q.view.qp, config.FindSRQ = domain.xrcd, map[ib.SRQN]*xrcPort{}, q, q.findSRQ
	return nil
}

// equip ties a QP to the objects that its request names.
func (s *session) equip(h *qpHandle, r abi.QPRequest, config *transport.Config) (err error) {
	q := h.qp
	q.session, q.view.qp = s, q
	q.send = sendQueue{workQueue: workQueue{maxSGE: r.SendSGE}, qp: q, maxInline: r.Inline}
	if q.view.pd, err = lookup[*pd](s, r.PD, "protection domain"); err != nil {
		return err
	}
	if q.send.cq, err = lookup[*cq](s, r.SendCQ, "send CQ"); err != nil {
		return err
	}
	h.use(q.view.pd, q.send.cq)
	config.Send = &q.send
	if r.Type == ib.XRCInitiator {
		return nil
	}
	q.recv = receiveQueue{workQueue: workQueue{maxSGE: r.RecvSGE}, qp: q}
	if q.recv.cq, err = lookup[*cq](s, r.RecvCQ, "receive CQ"); err != nil {
		return err
	}
	h.use(q.recv.cq)
	config.Recv = &q.recv
	if r.SRQ == 0 {
		return nil
	}
	if q.recv.srq, err = lookup[*srq](s, r.SRQ, "SRQ"); err != nil {
		return err
	}
	if q.recv.srq.xrcd != nil {
		return abi.Refuse(unix.EINVAL, "an XRC SRQ is reached only through XRC targets; pass a plain SRQ")
	}
	h.use(q.recv.srq)
	config.RecvMemory, config.Shared = &memoryView{qp: q, pd: q.recv.srq.pd}, true
	return nil
}

func (s *session) mapQueues(q *qp, layout abi.QPReply, size int) (err error) {
	var ok bool
	if q.doorbell, ok = s.bellSlots.get(abi.MaxQPs); !ok {
		return abi.Refuse(unix.ENOMEM, "this connection has %d QPs; destroy some, or open the device again", abi.MaxQPs)
	}
	if q.mapping, err = s.share("qp", size); err != nil {
		s.bellSlots.put(q.doorbell)
		return err
	}
	q.send.ring = layout.Send.In(q.mapping)
	if layout.Recv.Slots != 0 {
		q.recv.ring = layout.Recv.In(q.mapping)
	}
	return nil
}

// addQP numbers a QP and hands it to the worker that the number names. Numbers count up, so
// workers take turns and a number is not soon used again.
func (d *Device) addQP(q *qp, config transport.Config) {
	for q.number < firstQPN || d.qps[q.number] != nil {
		d.lastQPN = (d.lastQPN + 1) % ib.MulticastQPN
		q.number = d.lastQPN
	}
	w := d.workers[d.workerOf(q.number)]
	config.QPN, config.Counters, config.PortMTU = q.number, &w.transportCounters, w.portMTU
	config.Recovery = w.pool
	q.worker, q.engine = w, transport.New(config)
	d.qps[q.number] = q
	w.do(func() {
		w.qps[q.number], q.lanes = q, &w.ready.unowned
		if q.session != nil {
			b := q.session.bells[w.index]
			b.qps[q.doorbell], b.limit = q, max(b.limit, q.doorbell+1)
			q.lanes = &b.lanes
		}
	})
}

func (h *qpHandle) release(s *session) {
	q, w := h.qp, h.qp.worker
	for group := range q.groups {
		h.leaveGroup(group)
	}
	var mapping []byte
	w.do(func() {
		if q.handles = slices.DeleteFunc(q.handles, func(other *qpHandle) bool { return other == h }); len(q.handles) > 0 {
			return
		}
		// Without its mapping the QP shows no RESET to a client that is still posting.
		mapping, q.mapping = q.mapping, nil
		w.silence(q)
		delete(w.qps, q.number)
		if q.session != nil {
			delete(q.session.bells[w.index].qps, q.doorbell)
		}
	})
	if len(q.handles) > 0 {
		return
	}
	delete(s.dev.qps, q.number)
	s.dev.keys.invalidateAll(q)
	if q.session != nil {
		s.bellSlots.put(q.doorbell)
		abi.Unmap(mapping)
	}
}

func (s *session) modifyQP(r abi.ModifyRequest) (abi.Empty, error) {
	if r.Mask&ib.AttrQKey != 0 && r.Attr.QKey&controlledQKey != 0 && !s.privileged() {
		return abi.Empty{}, abi.Refuse(unix.EPERM, "%v %#x is for root; pick one with the top bit clear", ib.AttrQKey, uint32(r.Attr.QKey))
	}
	h, err := lookup[*qpHandle](s, r.QP, "QP")
	if err == nil {
		s.unlocked(func() { err = h.qp.modify(r.Attr, r.Mask) })
	}
	return abi.Empty{}, err
}

// modify changes a QP's attributes, or nothing. A new path is resolved only after all else has
// been checked, since that may take seconds. The caller must keep the QP from being destroyed.
func (q *qp) modify(a abi.QPAttr, mask ib.AttrMask) (err error) {
	w, attr := q.worker, transportAttr(a)
	var next *route
	if mask&ib.AttrPath != 0 {
		var peer ib.QPN
		w.do(func() { peer, err = q.peer, q.check(&a, &attr, mask) })
		if err != nil {
			return err
		}
		if mask&ib.AttrDestQPN != 0 {
			peer = a.DestQP
		}
		path := a.Path
		path.TrafficClass = path.TrafficClass&^ecnBits | ecnCapable
		if next, err = w.dev.resolve(path, wire.FlowLabel(q.number, peer)); err != nil {
			return err
		}
	}
	w.do(func() {
		if err = q.check(&a, &attr, mask); err != nil {
			return
		}
		if mask&ib.AttrState != 0 && a.State == ib.StateReset {
			w.silence(q)
			return
		}
		if next != nil {
			q.route, next, q.path = next, q.route, a.Path
			w.budget.Join(&q.flow, q.engine, q.session, q.route.dest, func() { w.enqueue(q) })
		}
		err = q.engine.Modify(&attr, mask)
		q.peer = q.engine.Snapshot().DestQP
		q.flow.Update()
		w.enqueue(q)
	})
	next.release() // The one that was replaced, or was not needed after all.
	return err
}

func (q *qp) check(a *abi.QPAttr, attr *transport.Attr, mask ib.AttrMask) error {
	if err := q.engine.Check(attr, mask); err != nil {
		return abi.Refuse(unix.EINVAL, "%v", err)
	}
	state := q.worker.dev.link.State()
	switch dest := a.Path.Dest.Addr(); {
	case mask&ib.AttrPort != 0 && a.Port != 1:
		return abi.Refuse(unix.EINVAL, "%v is %d; the device has only port 1", ib.AttrPort, a.Port)
	case mask&ib.AttrPKeyIndex != 0 && a.PKeyIndex != 0:
		return abi.Refuse(unix.EINVAL, "%v is %d; the device has only index 0", ib.AttrPKeyIndex, a.PKeyIndex)
	case mask&ib.AttrPath != 0 && dest.IsMulticast():
		return abi.Refuse(unix.EINVAL, "%v leads to the multicast group %v; use a UD QP for that", ib.AttrPath, dest)
	case mask&ib.AttrMTU != 0 && int(a.MTU)+maxOverhead > state.MTU && !state.IsLocal(dest):
		return abi.Refuse(unix.EINVAL, "%v %d does not fit the link, which carries packets of %d bytes; use %d, or raise the interface's MTU to %d",
			ib.AttrMTU, a.MTU, state.MTU, pathMTU(state), int(a.MTU)+maxOverhead)
	}
	return nil
}

func transportAttr(a abi.QPAttr) transport.Attr {
	return transport.Attr{
		State: a.State, CurrentState: a.CurrentState, NotifyDrained: a.NotifyDrained,
		Timeout: a.Timeout, RetryCount: a.RetryCount, RNRRetry: a.RNRRetry, MinRNRTimer: a.MinRNRTimer,
		MaxReads: a.MaxReads, MaxPeerReads: a.MaxPeerReads, Access: a.Access, MTU: a.MTU,
		DestQP: a.DestQP, SendPSN: a.SendPSN, RecvPSN: a.RecvPSN, QKey: a.QKey,
	}
}

func (s *session) queryQP(r abi.Object) (a abi.QPAttr, err error) {
	h, err := lookup[*qpHandle](s, r.Handle, "QP")
	if err != nil {
		return a, err
	}
	q := h.qp
	q.worker.do(func() {
		t := q.engine.Snapshot()
		a = abi.QPAttr{
			Path: q.path, Port: 1, State: t.State, CurrentState: t.State, NotifyDrained: t.NotifyDrained,
			Timeout: t.Timeout, RetryCount: t.RetryCount, RNRRetry: t.RNRRetry, MinRNRTimer: t.MinRNRTimer,
			MaxReads: t.MaxReads, MaxPeerReads: t.MaxPeerReads, Access: t.Access, MTU: t.MTU,
			DestQP: t.DestQP, SendPSN: t.SendPSN, RecvPSN: t.RecvPSN, QKey: t.QKey, Draining: t.Draining, Cause: t.Cause,
		}
	})
	return a, nil
}
