package rdmanet

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/rxed/rxed/verbs"
)

const network = "rdma"

// linger is how long Close and CloseWrite wait for a peer that does not take what has been written.
const linger = 10 * time.Second

var errLingered = fmt.Errorf("%w: %w", syscall.ECONNABORTED, os.ErrDeadlineExceeded)

// An Addr is the address of one end of a connection. Its ports are not the kernel's.
type Addr struct{ netip.AddrPort }

// Network returns "rdma".
func (Addr) Network() string { return network }

// A Conn is a stream of bytes over an RC queue pair. It implements [net.Conn].
type Conn struct {
	session       *session
	id            connID
	local, remote netip.AddrPort
	writing       sync.Mutex // Keeps each Write in one piece.

	// The session's lock guards the rest.
	changed sync.Cond
	opening bool               // The handshake is under way.
	refusal verbs.RejectReason // How it has ended, if not well.
	closed  bool

	unread                unread
	listed                bool // It is among the session's readable.
	granted, uncredited   int  // Bytes that the peer may send, and that have been read without telling it.
	peerEnded, peerClosed bool

	credit, undelivered int // Bytes that may be written, and that the peer's device has not acknowledged.
	starved             bool
	ended, endDelivered bool

	readDeadline, writeDeadline deadline
}

var _ net.Conn = (*Conn)(nil)

func (s *session) newConn(id connID) *Conn {
	c := &Conn{
		session: s, id: id, local: s.link.conn.LocalAddr(), remote: s.link.conn.RemoteAddr(),
		opening: s.shared(), granted: s.buffer, credit: cmp.Or(s.buffer, math.MaxInt),
	}
	c.changed.L = &s.mu
	s.conns[id] = c
	return c
}

// Read returns [io.EOF] after the peer's Close or CloseWrite. If the connection ends in any other
// way, the bytes that have arrived are followed by an error: ECONNRESET if the peer died, and
// ETIMEDOUT if its host has stopped answering.
func (c *Conn) Read(p []byte) (int, error) {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ; c.changed.Wait() {
		switch {
		case c.closed:
			return 0, c.opError("read", net.ErrClosed)
		case c.readDeadline.passed:
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		case !c.unread.empty() || len(p) == 0:
			n := c.unread.read(s.link.in, p)
			c.grant(n)
			s.pushSoon()
			return n, nil
		case c.peerEnded:
			return 0, io.EOF
		case s.failure != nil:
			return 0, c.opError("read", s.failure)
		}
	}
}

// grant lets the peer send as many bytes as have been read, once they are worth a frame.
func (c *Conn) grant(read int) {
	s := c.session
	for c.uncredited += read; s.shared() && !c.peerEnded && c.uncredited >= s.buffer/4; {
		n := min(c.uncredited, maxValue)
		s.tell(header{c.id, frameCredit, n})
		c.granted, c.uncredited = c.granted+n, c.uncredited-n
	}
}

// Write returns when p has been copied, which may be before it has been sent.
func (c *Conn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for total := 0; ; {
		n, err := c.writeSome(p[total:])
		if total += n; err != nil || total == len(p) {
			return total, c.opError("write", err)
		}
	}
}

func (c *Conn) writeSome(p []byte) (int, error) {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ; c.changed.Wait() {
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case c.writeDeadline.passed:
			return 0, os.ErrDeadlineExceeded
		case c.ended:
			return 0, syscall.EPIPE
		case c.peerClosed:
			return 0, syscall.ECONNRESET
		case s.failure != nil:
			return 0, s.failure
		case len(p) == 0:
			return 0, nil
		case c.credit > 0:
			if n := s.write(c, p[:min(len(p), c.credit)]); n > 0 {
				c.credit -= n
				return n, nil
			}
			s.awaitRoom(c)
		}
	}
}

// CloseWrite ends the stream to the peer, which reads [io.EOF] after all that has been written.
// Reading goes on. It waits for the peer's device, and fails, as Close does.
func (c *Conn) CloseWrite() error {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	if c.closed {
		return c.opError("close", net.ErrClosed)
	}
	if !c.ended {
		c.end(frameEnd)
	}
	return c.opError("close", c.awaitDelivery())
}

// end sends a frameEnd or a frameClose, or what a plain session has for both.
func (c *Conn) end(kind frameKind) {
	s := c.session
	switch {
	case c.peerClosed || s.failure != nil:
	case s.shared():
		s.out.pieces.push(piece{conn: c, end: s.tell(header{id: c.id, kind: kind})})
	case !c.ended:
		s.out.ended = true
		s.out.pieces.push(piece{conn: c, end: s.out.written + 1})
	}
	c.ended = true
	c.changed.Broadcast()
	s.push()
}

// awaitDelivery waits until the peer's device has all of a stream that has been ended.
func (c *Conn) awaitDelivery() error {
	s := c.session
	var patience deadline
	defer patience.set(c, time.Time{})
	for ; s.failure == nil && !c.endDelivered && !c.peerClosed && !patience.passed; c.changed.Wait() {
		if patience.timer == nil {
			patience.set(c, time.Now().Add(linger))
		}
	}
	switch cause := cmp.Or(s.failure, errLingered); {
	case c.endDelivered, c.peerClosed:
		return nil
	case c.undelivered > 0:
		return fmt.Errorf("the last %d bytes may not have arrived: %w", c.undelivered, cause)
	case errors.Is(cause, syscall.ECONNABORTED):
		return fmt.Errorf("the end of the stream may not have arrived: %w", cause)
	}
	return nil // The peer has every byte, and the connection has ended before it could be told more.
}

// Close waits until the peer's device has all that has been written, so that the process may exit.
// That takes a round trip, whether or not the peer reads, and at most 10 s. It returns an error if
// some of those bytes may not have arrived. The connection is closed all the same.
func (c *Conn) Close() error {
	s := c.session
	s.mu.Lock()
	if c.closed {
		s.mu.Unlock()
		return c.opError("close", net.ErrClosed)
	}
	c.shut()
	err := c.awaitDelivery()
	s.forget(c)
	over := s.failure != nil
	s.mu.Unlock()
	if over {
		<-s.done
	}
	return c.opError("close", err)
}

// shut is the part of Close that does not wait.
func (c *Conn) shut() {
	c.closed, c.unread = true, unread{}
	c.readDeadline.set(c, time.Time{})
	c.writeDeadline.set(c, time.Time{})
	c.end(frameClose)
}

// abandon closes a connection that the program has never seen.
func (c *Conn) abandon() {
	c.shut()
	c.session.forget(c)
}

// LocalAddr returns an [Addr].
func (c *Conn) LocalAddr() net.Addr { return Addr{c.local} }

// RemoteAddr returns an [Addr].
func (c *Conn) RemoteAddr() net.Addr { return Addr{c.remote} }

func (c *Conn) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: network, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}
