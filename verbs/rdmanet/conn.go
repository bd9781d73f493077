package rdmanet

import (
	"cmp"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"github.com/rxed/rxed/verbs"
)

const network = "rdma"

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
	blocked int // Reads and Writes that wait.

	unread                *unread // The pointer keeps Conn comparable.
	listed                bool    // It is among the session's readable.
	granted, uncredited   int     // Bytes that the peer may send, and that have been read without telling it.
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
		unread: new(unread), opening: s.shared(), granted: s.buffer, credit: cmp.Or(s.buffer, math.MaxInt),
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
	for ; ; c.block() {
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

func (c *Conn) block() {
	c.blocked++
	c.changed.Wait()
	c.blocked--
}

// grant lets the peer send as many bytes as have been read, once they are worth a frame, which wakes the peer.
func (c *Conn) grant(read int) {
	s := c.session
	c.uncredited += read
	for s.shared() && !c.peerEnded && c.uncredited >= s.buffer/2 {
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
		total += n
		if err != nil || total == len(p) {
			return total, c.opError("write", err)
		}
	}
}

func (c *Conn) writeSome(p []byte) (int, error) {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ; c.block() {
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
