package nic

import (
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// A workerSet has a bit for each worker.
type workerSet uint64

func (s *session) attachMulticast(r abi.MulticastRequest) (abi.Empty, error) {
	h, err := lookup[*qpHandle](s, r.QP, "QP")
	if err != nil {
		return abi.Empty{}, err
	}
	q, w, group, members := h.qp, h.qp.worker, r.Group.Addr(), *s.dev.members.Load()
	switch {
	case q.typ != ib.UD:
		return abi.Empty{}, abi.Refuse(unix.EINVAL, "a QP of type %v cannot join a group; use UD", q.typ)
	case !group.IsMulticast():
		return abi.Empty{}, abi.Refuse(unix.EINVAL, "%v is not a multicast address; use one in 224.0.0.0/4 or ff00::/8", group)
	case q.groups[group] != nil:
		return abi.Empty{}, nil
	case members[group] == 0 && len(members) == abi.MaxGroups, len(w.groups[group]) == abi.MaxGroupMembers:
		return abi.Empty{}, abi.Refuse(unix.ENOMEM, "the device has %d groups of %d QPs at most; detach some", abi.MaxGroups, abi.MaxGroupMembers)
	}
	leave, err := s.dev.link.Join(group)
	if err != nil {
		return abi.Empty{}, err
	}
	if q.groups == nil {
		q.groups = map[netip.Addr]func(){}
	}
	q.groups[group] = leave
	h.users++
	w.setMembers(group, append(slices.Clone(w.groups[group]), q))
	return abi.Empty{}, nil
}

func (s *session) detachMulticast(r abi.MulticastRequest) (abi.Empty, error) {
	h, err := lookup[*qpHandle](s, r.QP, "QP")
	if err != nil {
		return abi.Empty{}, err
	}
	if h.qp.groups[r.Group.Addr()] == nil {
		return abi.Empty{}, abi.Refuse(unix.EINVAL, "the QP is not attached to %v; check the address", r.Group.Addr())
	}
	h.leaveGroup(r.Group.Addr())
	return abi.Empty{}, nil
}

func (h *qpHandle) leaveGroup(group netip.Addr) {
	q, w := h.qp, h.qp.worker
	w.setMembers(group, slices.DeleteFunc(slices.Clone(w.groups[group]), func(other *qp) bool { return other == q }))
	q.groups[group]()
	delete(q.groups, group)
	h.users--
}

// setMembers replaces a worker's QPs in a group. The device is locked.
func (w *worker) setMembers(group netip.Addr, qps []*qp) {
	members := maps.Clone(*w.dev.members.Load())
	w.do(func() {
		w.groups[group] = qps
		if members[group] |= 1 << w.index; len(qps) == 0 {
			delete(w.groups, group)
			members[group] &^= 1 << w.index
		}
	})
	if members[group] == 0 {
		delete(members, group)
	}
	w.dev.members.Store(&members)
}

// receiveMulticast delivers a frame to this worker's members. The worker that has it from the
// wire passes it on to the others.
func (w *worker) receiveMulticast(frame []byte, fromWire bool) {
	_, group := w.envelope.Addresses()
	members := (*w.dev.members.Load())[group]
	if members == 0 {
		w.counters[dropNoQP]++
	}
	if fromWire {
		w.forward(frame, members&^(1<<w.index))
	}
	for _, q := range w.groups[group] {
		w.deliver(q, len(frame))
	}
}
