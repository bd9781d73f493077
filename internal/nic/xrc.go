package nic

import (
	"fmt"
	"maps"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/internal/nic/memory"
	"github.com/rxed/rxed/internal/nic/queue"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A fileID identifies the file that names an XRC domain.
type fileID struct{ device, inode uint64 }

// An XRCD is an XRC domain. Whoever can open its file can share it.
type XRCD struct {
	id    fileID
	fd    int // Kept so that the inode is not reused; -1 for a private domain.
	users int // The device's lock guards it.
}

// NewPrivateXRCD returns a domain that no file names.
func NewPrivateXRCD() *XRCD { return &XRCD{fd: -1, users: 1} }

// OpenXRCD returns the domain that a file names, and reports whether it has taken over the descriptor.
func (d *Device) OpenXRCD(fd int, r abi.XRCDRequest) (x *XRCD, kept bool, err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, false, fmt.Errorf("identify the domain's file: %w", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	id := fileID{stat.Dev, stat.Ino}
	x = d.xrcds[id]
	switch {
	case stat.Mode&unix.S_IFMT == unix.S_IFSOCK:
		// Keeping the client's own socket would keep its session alive for ever.
		return nil, false, abi.Refuse(unix.EINVAL, "a socket cannot name an XRC domain; pass a file")
	case x != nil && r.Exclusive:
		return nil, false, abi.Refuse(unix.EEXIST, "this file names an XRC domain already; open it without O_EXCL")
	case x == nil && !r.Create:
		return nil, false, abi.Refuse(unix.ENOENT, "this file names no XRC domain yet; open it with O_CREAT")
	case x == nil:
		x, kept = &XRCD{id: id, fd: fd}, true
		d.xrcds[id] = x
	}
	x.users++
	return x, kept, nil
}

// CloseXRCD ends one use of a domain.
func (d *Device) CloseXRCD(x *XRCD) {
	d.mu.Lock()
	x.users--
	last := x.users == 0 && x.fd >= 0
	if last {
		delete(d.xrcds, x.id)
	}
	d.mu.Unlock()
	if last {
		abi.CloseAll(x.fd) // Its file system may be slow.
	}
}

// OpenQP makes the client one more owner of an XRC target, whose events name it by a handle.
func (c *Client) OpenQP(x *XRCD, n ib.QPN, h abi.Handle) (_ *QP, err error) {
	unknown := abi.Refuse(unix.EINVAL, "this XRC domain has no target QP %d; check the number and the domain's file", n)
	q, _ := c.dev.findQP(n)
	if q == nil || q.xrcd != x {
		return nil, unknown
	}
	q.shard.Do(func(*engine.Shard) {
		c.dev.mu.Lock()
		defer c.dev.mu.Unlock()
		if len(q.owners) == 0 {
			err = unknown
		} else if _, err = c.enter(q.shard); err == nil {
			q.owners = append(q.owners, c)
			q.queues.Subscribe(queue.Subscriber{Channel: c.Events, Handle: h})
		}
	})
	return q, err
}

// An xrcTarget remembers the SRQs that one QP has been asked for. It belongs to that QP's shard.
type xrcTarget struct {
	qp     *QP
	copier *memory.Copier
	srqs   map[ib.SRQN]*xrcPort
}

// An xrcPort is an SRQ as one target sees it.
type xrcPort struct {
	srq   *SRQ
	queue transport.ReceiveQueue
	view  *memory.View
}

// findSRQ is [transport.Config.FindSRQ].
func (t *xrcTarget) findSRQ(n ib.SRQN) (transport.ReceiveQueue, transport.Memory, ib.Cause) {
	p := t.srqs[n]
	if p == nil || p.srq.Closed() {
		d := t.qp.dev
		d.mu.Lock()
		s := d.srqs[n]
		d.mu.Unlock()
		switch {
		case s == nil:
			return nil, nil, ib.CauseXRCNoSRQ
		case s.xrcd != t.qp.xrcd:
			return nil, nil, ib.CauseXRCDomain
		}
		maps.DeleteFunc(t.srqs, func(_ ib.SRQN, p *xrcPort) bool { return p.srq.Closed() })
		p = &xrcPort{s, t.qp.queues.XRC(s.SRQ, s.cq), t.copier.NewView(s.domain)}
		t.srqs[n] = p
	}
	if p.srq.Failed() || p.srq.cq.Overrun() {
		return nil, nil, ib.CauseXRCSRQState
	}
	return p.queue, p.view, ib.CauseNone
}
