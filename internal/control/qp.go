package control

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic"
	"github.com/rxed/rxed/internal/nic/queue"
	"github.com/rxed/rxed/transport/ib"
)

// controlledQKey marks the Q_Keys of management, such as that of QP 1.
const controlledQKey = 1 << 31

// A qp is one client's handle of a QP.
type qp struct {
	header
	*nic.QP
	mapping []byte
	tally   *tally
	groups  map[netip.Addr]func() // Each with the way to leave it.
}

func (s *session) createQP(r abi.QPRequest) (reply abi.QPReply, err error) {
	if reply.Send, reply.Recv, err = queue.PairLayout(&r); err != nil {
		return reply, err
	}
	q, size := &qp{}, max(reply.Send.End(), reply.Recv.End())
	spec := nic.QPSpec{Type: r.Type, SignalAll: r.SignalAll}
	err = s.create(q, resourceQPs, size, func() (err error) {
		if r.Type == ib.XRCTarget {
			spec.XRCD, err = s.useXRCD(&q.header, r.XRCD)
		} else if err = s.useQueues(q, r, &spec); err == nil {
			q.mapping, err = s.share("qp", size)
		}
		if err != nil {
			return err
		}
		spec.Queues.Mapping, spec.Queues.Send, spec.Queues.Recv = q.mapping, reply.Send, reply.Recv
		if q.QP, err = s.client.NewQP(spec, q.handle); err != nil {
			abi.Unmap(q.mapping)
		}
		return err
	})
	if err == nil {
		reply.Handle = q.handle
		reply.QPN, reply.Worker, reply.Doorbell = q.Identity()
		q.tally = s.tally
		q.tally.add(q.QP)
	}
	return reply, err
}

// useQueues ties a QP to the objects that its request names.
func (s *session) useQueues(q *qp, r abi.QPRequest, spec *nic.QPSpec) (err error) {
	spec.Queues = queue.PairConfig{SendSGE: r.SendSGE, RecvSGE: r.RecvSGE, Inline: r.Inline}
	if spec.Domain, err = s.usePD(&q.header, r.PD); err != nil {
		return err
	}
	spec.Queues.SendCQ, err = s.useCQ(&q.header, r.SendCQ, "send CQ")
	if err != nil || r.Type == ib.XRCInitiator {
		return err
	}
	spec.Queues.RecvCQ, err = s.useCQ(&q.header, r.RecvCQ, "receive CQ")
	if err != nil || r.SRQ == 0 {
		return err
	}
	shared, err := lookup[*srq](s, r.SRQ, "SRQ")
	if err != nil {
		return err
	}
	if shared.Number != 0 {
		return abi.Refuse(unix.EINVAL, "an XRC SRQ is reached only through XRC targets; pass a plain SRQ")
	}
	q.use(shared)
	spec.SRQ = shared.SRQ
	return nil
}

func (q *qp) release(s *session) error {
	for _, leave := range q.groups {
		leave()
	}
	s.client.CloseQP(q.QP, q.handle)
	q.tally.retire(q.QP)
	abi.Unmap(q.mapping)
	return nil
}

func (s *session) modifyQP(r abi.ModifyRequest) (abi.Empty, error) {
	if r.Mask&ib.AttrQKey != 0 && r.Attr.QKey&controlledQKey != 0 && !s.privileged() {
		return abi.Empty{}, abi.Refuse(unix.EPERM, "%v %#x is for root; pick one with the top bit clear", ib.AttrQKey, uint32(r.Attr.QKey))
	}
	q, err := lookup[*qp](s, r.QP, "QP")
	if err != nil {
		return abi.Empty{}, err
	}
	return abi.Empty{}, q.Modify(r.Attr, r.Mask)
}

func (s *session) queryQP(r abi.Object) (abi.QPAttr, error) {
	q, err := lookup[*qp](s, r.Handle, "QP")
	if err != nil {
		return abi.QPAttr{}, err
	}
	return q.Query(), nil
}

func (s *session) attachMulticast(r abi.MulticastRequest) (abi.Empty, error) {
	q, err := lookup[*qp](s, r.QP, "QP")
	group := r.Group.Addr()
	if err != nil || q.groups[group] != nil {
		return abi.Empty{}, err
	}
	leave, err := q.Join(group)
	if err != nil {
		return abi.Empty{}, err
	}
	if q.groups == nil {
		q.groups = map[netip.Addr]func(){}
	}
	q.groups[group] = leave
	q.users++
	return abi.Empty{}, nil
}

func (s *session) detachMulticast(r abi.MulticastRequest) (abi.Empty, error) {
	q, err := lookup[*qp](s, r.QP, "QP")
	if err != nil {
		return abi.Empty{}, err
	}
	group := r.Group.Addr()
	if q.groups[group] == nil {
		return abi.Empty{}, abi.Refuse(unix.EINVAL, "the QP is not attached to %v; check the address", group)
	}
	q.groups[group]()
	delete(q.groups, group)
	q.users--
	return abi.Empty{}, nil
}

// An ah is an address handle: where datagrams go.
type ah struct{ header }

func (s *session) createAH(r abi.AHRequest) (abi.Object, error) {
	a := &ah{}
	err := s.create(a, resourceAHs, 0, func() error {
		domain, err := s.usePD(&a.header, r.PD)
		if err != nil {
			return err
		}
		return s.client.AddAH(a.handle, domain, r.Path)
	})
	return abi.Object{Handle: a.handle}, err
}

func (a *ah) release(s *session) error {
	s.client.RemoveAH(a.handle)
	return nil
}
