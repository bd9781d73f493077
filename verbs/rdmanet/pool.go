package rdmanet

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/rxed/rxed/verbs"
)

// A pool holds the sessions that dials can share.
type pool struct {
	mu      sync.Mutex
	byRoute map[route]*pooled
}

// A pooled is a session, or the attempt to make one.
type pooled struct {
	ready   chan struct{} // Closed when the rest is set.
	session *session
	err     error // Nil too if the attempt was given up.
}

var sessions = pool{byRoute: map[route]*pooled{}}

func (p *pool) dial(ctx context.Context, r route) (*Conn, error) {
	for ctx.Err() == nil {
		entry, isNew := p.find(r)
		if isNew {
			return p.fill(ctx, r, entry)
		}
		select {
		case <-entry.ready:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		switch s := entry.session; {
		case entry.err != nil:
			return nil, entry.err
		case s == nil:
		case !s.shared(): // Each dial needs a session, and none need wait for another's.
			return p.fill(ctx, r, &pooled{ready: make(chan struct{})})
		default:
			c, err := s.open(ctx, true)
			if err == nil || isBusy(err) || ctx.Err() != nil {
				return c, err
			}
			p.remove(r, entry)
		}
	}
	return nil, ctx.Err()
}

func isBusy(err error) bool {
	refusal, ok := errors.AsType[*verbs.RejectError](err)
	return ok && refusal.Reason == verbs.RejectBusy
}

func (p *pool) find(r route) (entry *pooled, isNew bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byRoute[r] == nil {
		p.byRoute[r], isNew = &pooled{ready: make(chan struct{})}, true
	}
	return p.byRoute[r], isNew
}

func (p *pool) remove(r route, entry *pooled) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byRoute[r] == entry {
		delete(p.byRoute, r)
	}
}

// fill makes the session of an entry, and returns its first connection.
func (p *pool) fill(ctx context.Context, r route, entry *pooled) (*Conn, error) {
	s, err := r.connect(ctx)
	if err != nil || !s.shared() {
		p.remove(r, entry)
	}
	entry.session = s
	if ctx.Err() == nil {
		entry.err = err
	}
	if err != nil {
		close(entry.ready)
		return nil, err
	}
	s.run(func() { p.remove(r, entry) })
	close(entry.ready)
	if !s.shared() {
		return s.only, nil
	}
	return s.open(ctx, false)
}

// open asks the listener for a connection. A reused session is retired if it stalls, since the
// peer's host may have restarted without a word. The time that earlier dials have waited counts.
func (s *session) open(ctx context.Context, reused bool) (*Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil || s.lastID == math.MaxUint32 {
		s.retire()
		return nil, syscall.ECONNRESET
	}
	s.lastID++
	c := s.newConn(s.lastID)
	s.tell(header{id: c.id, kind: frameOpen})
	s.push()

	var patience deadline
	if reused {
		patience.set(c, s.stallsAt())
	}
	defer patience.set(c, time.Time{})
	defer context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		c.changed.Broadcast()
	})()
	for c.opening && s.failure == nil && !patience.passed && ctx.Err() == nil {
		c.changed.Wait()
	}
	var err error
	switch {
	case c.refusal != 0:
		err, s.retired = &verbs.RejectError{Reason: c.refusal}, s.retired || c.refusal != verbs.RejectBusy
	case !c.opening:
		s.tell(header{id: c.id, kind: frameConfirm})
		s.push()
		return c, nil
	case s.failure != nil:
		err = s.failure
	case ctx.Err() != nil:
		err = ctx.Err()
	default:
		err, s.retired = syscall.ETIMEDOUT, true
	}
	c.abandon()
	return nil, err
}

// answered takes a frameAccept or a frameRefuse.
func (c *Conn) answered(h header) {
	c.opening = false
	if h.kind == frameAccept {
		c.local = netip.AddrPortFrom(c.local.Addr(), uint16(h.value))
	} else {
		c.refusal, c.peerClosed = max(verbs.RejectReason(h.value), 1), true
	}
}
