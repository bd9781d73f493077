package rdmanet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/rxed/rxed/verbs"
)

// A session is a QP with the connections that it carries. It is shared by any number of them, or if
// the peer cannot do that, it is plain and carries one without frames.
type session struct {
	link     *link
	listener *listener // Nil at the dialer's end.
	buffer   int       // What both ends have agreed on; 0 if it is plain.
	stop     context.CancelFunc
	done     chan struct{} // Closed when the link is.

	mu       sync.Mutex // Guards all below, and the connections. A listener's lock comes after it.
	failure  error
	in       inflow
	out      outflow
	owed     fifo[header] // Those that wait for room in the ring.
	payload  payload
	holders  fifo[holder] // In the order of the ring.
	readable fifo[*Conn]  // Those whose readers are yet to be woken.
	conns    map[connID]*Conn
	only     *Conn // Of a plain session.
	lastID   connID
	retired  bool // It gets no more connections, and ends with the last.
	idle     idleState
	polling  bool // The pump is about to run, whether or not anything completes.
}

// newSession takes over a link that is connected. Nothing happens on it until run.
func newSession(l *link, peer hello, own *settings, at *listener) *session {
	s := &session{link: l, listener: at, buffer: min(own.buffer, peer.buffer), done: make(chan struct{}), conns: map[connID]*Conn{}}
	size := ringFor(s.buffer)
	l.peer, l.in, l.out = peer.ring, l.in[:size], l.out[:size]
	s.idle.keepAlive = own.keepAlive
	if !s.shared() {
		s.only, s.retired = s.newConn(0), true
	}
	return s
}

func (s *session) shared() bool { return s.buffer > 0 }

// run starts the session, and calls ended once it is over.
func (s *session) run(ended func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.startTimers()
	go func() {
		s.pump(ctx)
		_ = s.link.close() // What cannot be closed goes with the device.
		ended()
		close(s.done)
	}()
}

func (s *session) complete(batch []verbs.Completion) {
	used := 0
	for i := 0; i < len(batch) && s.failure == nil; i++ {
		switch done := &batch[i]; {
		case done.Status != verbs.StatusSuccess:
			s.fail(done.Err())
		case done.Op == verbs.CompletedWrite:
			s.acknowledge(signal(done.ID))
		default:
			used++
			s.fail(s.hear(signal(done.Imm)))
		}
	}
	if used > 0 && s.failure == nil {
		s.fail(s.link.postReceives(used))
	}
	s.push()
}

// leaveLink makes the connections of a failed session independent of its rings.
func (s *session) leaveLink() {
	s.evict(0)
	s.stopTimers()
	for _, c := range s.conns {
		if c.opening {
			s.forget(c)
		}
	}
}

// fail records the first error, if err is one, in the terms of TCP.
func (s *session) fail(err error) {
	switch {
	case err == nil || s.failure != nil:
		return
	case errors.Is(err, verbs.StatusFlushed):
		err = syscall.ECONNRESET
	case errors.Is(err, verbs.StatusRetryExceeded):
		err = fmt.Errorf("%w: %w: %w", syscall.ECONNABORTED, syscall.ETIMEDOUT, err)
	}
	s.failure = err
	s.stop()
	for _, c := range s.conns {
		c.changed.Broadcast()
	}
}

// forget ends the session's part in a connection.
func (s *session) forget(c *Conn) {
	if s.conns[c.id] != c {
		return
	}
	delete(s.conns, c.id)
	*c.unread = unread{}
	if s.listener != nil {
		s.listener.release(c)
	}
	if len(s.conns) == 0 {
		s.idle.emptied = time.Now()
		s.tidySoon()
	}
	s.endIfUnused()
}

func (s *session) retire() {
	s.retired = true
	s.endIfUnused()
}

// endIfUnused leaves a session running while it has something to deliver, even if Close has stopped waiting for that.
func (s *session) endIfUnused() {
	if s.retired && len(s.conns) == 0 && s.out.pieces.len() == 0 {
		s.fail(net.ErrClosed)
	}
}
