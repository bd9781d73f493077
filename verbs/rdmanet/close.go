package rdmanet

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"
)

// linger is how long Close and CloseWrite wait for a peer that does not take what has been written.
const linger = 10 * time.Second

var (
	errLingered = fmt.Errorf("%w: %w", syscall.ECONNABORTED, os.ErrDeadlineExceeded)
	errStalled  = fmt.Errorf("the peer has been silent for %v: %w", stallTime, errLingered)
)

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
	return c.opError("close", c.awaitDelivery(false))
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

// awaitDelivery waits until the peer's device has all of a stream that has been ended. In a hurry it
// waits only while the peer answers.
func (c *Conn) awaitDelivery(hurried bool) error {
	s, start := c.session, time.Now()
	var alarm deadline
	defer alarm.set(c, time.Time{})
	var gaveUp error
	for s.failure == nil && !c.endDelivered && !c.peerClosed {
		by, why := start.Add(linger), errLingered
		if hurried && s.stallsAt().Before(by) {
			by, why = s.stallsAt(), errStalled
		}
		alarm.set(c, by)
		if alarm.passed {
			gaveUp = why
			break
		}
		c.changed.Wait()
	}
	switch cause := cmp.Or(s.failure, gaveUp); {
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
//
// A Close that interrupts a Read or Write, as when net/http gives up a request, also stops waiting
// once the peer has been silent for 1 s. Delivery goes on while the process lives.
func (c *Conn) Close() error {
	s := c.session
	s.mu.Lock()
	if c.closed {
		s.mu.Unlock()
		return c.opError("close", net.ErrClosed)
	}
	c.shut()
	err := c.awaitDelivery(c.blocked > 0)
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
	c.closed, *c.unread = true, unread{}
	c.readDeadline.set(c, time.Time{})
	c.writeDeadline.set(c, time.Time{})
	c.end(frameClose)
}

// abandon closes a connection that the program has never seen.
func (c *Conn) abandon() {
	c.shut()
	c.session.forget(c)
}
