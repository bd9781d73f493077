package nic

import (
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// maxBacklog is how many events wait, on all channels together, for a user who does not read them.
// It is above what that user's objects can raise before they have to be attended to.
const maxBacklog = 1 << 18

// A channel carries events to a client. Sending never blocks: what the socket has no room for
// waits in a backlog, which a goroutine of its own writes out.
type channel struct {
	header
	dev   *Device
	owner *account
	conn  *net.UnixConn
	fd    int // Of conn. The client has the other end, so it cannot make this one block.

	mu      sync.Mutex
	backlog [][]byte
	closed  bool
}

// newChannel makes a channel and adds the client's end to the reply.
func (s *session) newChannel() (*channel, error) {
	c := &channel{dev: s.dev}
	return c, c.open(s)
}

func (c *channel) open(s *session) error {
	conn, theirs, err := abi.SocketPair()
	if err != nil {
		c.closed = true
		return err
	}
	s.returned = append(s.returned, theirs)
	c.conn, c.owner = conn, s.account
	_ = conn.CloseRead() // Nothing is to pile up in the other direction.
	var raw syscall.RawConn
	if raw, err = conn.SyscallConn(); err == nil {
		err = raw.Control(func(fd uintptr) { c.fd = int(fd) })
	}
	return err
}

func (s *session) createChannel(abi.Empty) (abi.Object, error) {
	c := &channel{dev: s.dev}
	err := s.create(c, resourceChannels, 0, func() error { return c.open(s) })
	return abi.Object{Handle: c.handle}, err
}

func (c *channel) release(*session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.owner.backlog.Add(-int64(len(c.backlog)))
		c.closed, c.backlog = true, nil
		_ = c.conn.Close()
	}
}

// raise sends an asynchronous event.
func (c *channel) raise(t ib.EventType, cause ib.Cause, h abi.Handle) {
	c.send(abi.Encode(abi.Event{Kind: abi.EventAsync, Type: t, Cause: cause, Handle: h}))
}

// notify sends a completion event. It is on the data path, so it spells out the abi.Event.
func (c *channel) notify(cq abi.Handle) {
	message := [8]byte{byte(abi.EventCompletion)}
	binary.NativeEndian.PutUint32(message[4:], uint32(cq))
	c.send(message[:])
}

func (c *channel) send(message []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	if len(c.backlog) == 0 {
		err := unix.Sendto(c.fd, message, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, nil)
		if err == nil || errors.Is(err, unix.EPIPE) { // Sent, or the client wants no more.
			return
		}
	}
	if c.owner.backlog.Load() >= maxBacklog {
		c.dev.lostEvents.Add(1)
		return
	}
	c.owner.backlog.Add(1)
	if c.backlog = append(c.backlog, slices.Clone(message)); len(c.backlog) == 1 {
		go c.drain()
	}
}

// drain writes the backlog out, and ends when it is empty.
func (c *channel) drain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.backlog) > 0 {
		message := c.backlog[0]
		c.mu.Unlock()
		_, err := c.conn.Write(message)
		c.mu.Lock()
		if c.closed {
			return
		}
		c.owner.backlog.Add(-1)
		c.backlog[0] = nil
		if c.backlog = c.backlog[1:]; err != nil {
			c.dev.lostEvents.Add(1)
		}
	}
	c.backlog = nil // Its array may be large.
}
