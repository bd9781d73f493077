package nic

import (
	"fmt"
	"maps"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A fileID identifies the file that names an XRC domain.
type fileID struct{ device, inode uint64 }

// An xrcd is an XRC domain. Whoever can open its file can share it.
type xrcd struct {
	id      fileID
	fd      int // Held so that the inode is not reused; -1 for a private domain.
	handles int
}

// An xrcdHandle is one client's use of a domain.
type xrcdHandle struct {
	header
	xrcd *xrcd
}

func (s *session) openXRCD(r abi.XRCDRequest) (abi.Object, error) {
	h := &xrcdHandle{}
	err := s.create(h, resourceXRCDs, 0, func() (err error) {
		if h.xrcd, err = s.findDomain(r); err == nil {
			h.xrcd.handles++
		}
		return err
	})
	return abi.Object{Handle: h.handle}, err
}

func (s *session) findDomain(r abi.XRCDRequest) (*xrcd, error) {
	if len(s.received) == 0 {
		if !r.Create {
			return nil, abi.Refuse(unix.EINVAL, "a domain without a file can only be created; pass a file or O_CREAT")
		}
		return &xrcd{fd: -1}, nil
	}
	var stat unix.Stat_t
	var err error
	s.unlocked(func() { err = unix.Fstat(s.received[0], &stat) }) // The file system may be slow.
	if err != nil {
		return nil, fmt.Errorf("identify the domain's file: %w", err)
	}
	id := fileID{stat.Dev, stat.Ino}
	x := s.dev.xrcds[id]
	switch {
	case stat.Mode&unix.S_IFMT == unix.S_IFSOCK:
		// Holding the client's own socket would keep its session alive for ever.
		return nil, abi.Refuse(unix.EINVAL, "a socket cannot name an XRC domain; pass a file")
	case x != nil && r.Exclusive:
		return nil, abi.Refuse(unix.EEXIST, "this file names an XRC domain already; open it without O_EXCL")
	case x == nil && !r.Create:
		return nil, abi.Refuse(unix.ENOENT, "this file names no XRC domain yet; open it with O_CREAT")
	case x == nil:
		x = &xrcd{id: id, fd: s.keep()}
		s.dev.xrcds[id] = x
	}
	return x, nil
}

func (h *xrcdHandle) release(s *session) {
	x := h.xrcd
	if x.handles--; x.handles == 0 && x.fd >= 0 {
		delete(s.dev.xrcds, x.id)
		s.unlocked(func() { abi.CloseAll(x.fd) })
	}
}

func (s *session) openQP(r abi.OpenQPRequest) (abi.Object, error) {
	domain, err := lookup[*xrcdHandle](s, r.XRCD, "XRC domain")
	if err != nil {
		return abi.Object{}, err
	}
	q := s.dev.qps[r.QPN]
	if q == nil || q.xrcd != domain.xrcd {
		return abi.Object{}, abi.Refuse(unix.EINVAL, "this XRC domain has no target QP %d; check the number and the domain's file", r.QPN)
	}
	h := &qpHandle{qp: q, session: s}
	err = s.create(h, resourceQPs, 0, func() error {
		h.use(domain)
		q.worker.do(func() { q.handles = append(q.handles, h) })
		return nil
	})
	return abi.Object{Handle: h.handle}, err
}

// An xrcPort is an SRQ as one XRC target sees it.
type xrcPort struct {
	queue receiveQueue
	view  memoryView
}

// findSRQ is transport.Config.FindSRQ.
func (q *qp) findSRQ(n ib.SRQN) (transport.ReceiveQueue, transport.Memory, ib.Cause) {
	p := q.ports[n]
	if p == nil || p.queue.srq.destroyed.Load() {
		s := q.worker.dev.srqs.find(n)
		switch {
		case s == nil:
			return nil, nil, ib.CauseXRCNoSRQ
		case s.xrcd != q.xrcd:
			return nil, nil, ib.CauseXRCDomain
		}
		maps.DeleteFunc(q.ports, func(_ ib.SRQN, p *xrcPort) bool { return p.queue.srq.destroyed.Load() })
		p = &xrcPort{receiveQueue{qp: q, cq: s.cq, srq: s}, memoryView{qp: q, pd: s.pd}}
		q.ports[n] = p
	}
	if s := p.queue.srq; s.failed.Load() || s.cq.overrun.Load() {
		return nil, nil, ib.CauseXRCSRQState
	}
	return &p.queue, &p.view, ib.CauseNone
}
