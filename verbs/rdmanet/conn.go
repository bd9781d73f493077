package rdmanet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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

// An Addr is an address of the connection manager. Its ports are not the kernel's.
type Addr struct{ netip.AddrPort }

// Network returns "rdma".
func (Addr) Network() string { return network }

// A Conn is a stream of bytes over an RC queue pair. It implements [net.Conn].
type Conn struct {
	link    *link
	pumped  chan struct{} // Closed when the pump has ended.
	writing sync.Mutex    // Keeps each Write in one piece.

	mu      sync.Mutex
	changed sync.Cond // Anything below has.
	in      inflow
	out     outflow
	failure error
	closed  bool

	readDeadline, writeDeadline deadline
}

var _ net.Conn = (*Conn)(nil)

// Dial connects to the listener at "host:port". The context bounds only the connecting.
func Dial(ctx context.Context, dev *verbs.Device, address string) (*Conn, error) {
	l, err := newLink(dev)
	if err != nil {
		return nil, err
	}
	if l.conn, err = l.qp.Dial(ctx, address, l.config()); err == nil {
		l.peer, err = ringOf(l.conn.PrivateData())
	}
	if err != nil {
		return nil, errors.Join(err, l.close())
	}
	return newConn(l), nil
}

func newConn(l *link) *Conn {
	c := &Conn{link: l, pumped: make(chan struct{})}
	c.changed.L = &c.mu
	go c.pump()
	return c
}

// Read returns [io.EOF] after the peer's Close or CloseWrite. If the connection ends in any other
// way, the bytes that have arrived are followed by an error, which is ECONNRESET if the peer died.
func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; ; c.changed.Wait() {
		switch {
		case c.closed:
			return 0, c.opError("read", net.ErrClosed)
		case c.readDeadline.passed:
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		case c.in.read < c.in.arrived || len(p) == 0:
			offset, length := span(c.in.read, int(c.in.arrived-c.in.read))
			n := copy(p, c.link.in[offset:][:length])
			c.in.read += int64(n)
			c.push()
			return n, nil
		case c.in.ended:
			return 0, io.EOF
		case c.failure != nil:
			return 0, c.opError("read", c.failure)
		}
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
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; ; c.changed.Wait() {
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case c.writeDeadline.passed:
			return 0, os.ErrDeadlineExceeded
		case c.out.ended:
			return 0, syscall.EPIPE
		case c.failure != nil:
			return 0, c.failure
		case c.out.room() > 0 || len(p) == 0:
			offset, length := span(c.out.written, c.out.room())
			n := copy(c.link.out[offset:][:length], p)
			c.out.written += int64(n)
			c.push()
			return n, nil
		}
	}
}

// CloseWrite ends the stream to the peer, which reads [io.EOF] after all that has been written.
// Reading goes on. It waits for the peer's device, and fails, as Close does.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("close", net.ErrClosed)
	}
	return c.opError("close", c.endWriting())
}

// endWriting ends the stream, and waits until the peer's device has all of it.
func (c *Conn) endWriting() error {
	c.out.ended = true
	c.push()
	c.changed.Broadcast()
	var patience deadline
	patience.set(c, time.Now().Add(linger))
	defer patience.set(c, time.Time{})
	for c.failure == nil && !c.out.endDelivered && !patience.passed {
		c.changed.Wait()
	}
	cause := cmp.Or(c.failure, os.ErrDeadlineExceeded)
	switch missing := c.out.written - c.out.delivered; {
	case c.out.endDelivered:
		return nil
	case missing > 0:
		return fmt.Errorf("the last %d bytes may not have arrived: %w", missing, cause)
	case c.failure == nil, errors.Is(cause, syscall.ECONNABORTED):
		return fmt.Errorf("the end of the stream may not have arrived: %w", cause)
	}
	return nil // The peer has every byte, and the connection has ended before it could be told more.
}

// Close waits until the peer's device has all that has been written, so that the process may exit,
// and then disconnects. That takes a round trip, whether or not the peer reads, and at most 10 s.
// It returns an error if some of those bytes may not have arrived. The connection is closed all the same.
func (c *Conn) Close() error {
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return c.opError("close", net.ErrClosed)
	}
	c.closed = true
	c.readDeadline.set(c, time.Time{})
	c.writeDeadline.set(c, time.Time{})
	err := c.endWriting()
	c.fail(net.ErrClosed)
	c.mu.Unlock()

	err = errors.Join(err, c.link.close())
	<-c.pumped
	return c.opError("close", err)
}

// LocalAddr returns an [Addr].
func (c *Conn) LocalAddr() net.Addr { return Addr{c.link.conn.LocalAddr()} }

// RemoteAddr returns an [Addr].
func (c *Conn) RemoteAddr() net.Addr { return Addr{c.link.conn.RemoteAddr()} }

func (c *Conn) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: network, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}
