package nic

import (
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/backlog"
	"github.com/rxed/rxed/transport/ib"
)

// writeRetry is how soon an event is written again that the kernel had no memory for.
const writeRetry = 10 * time.Millisecond

// A channel carries events to a client. Sending never blocks and loses nothing: what the socket has
// no room for waits in a backlog, which a goroutine of its own writes out. The channel's objects
// bound the backlog. It counts events that repeat, and see cmID.checkUnread for those that do not.
type channel struct {
	header
	dev  *Device
	conn *net.UnixConn
	fd   int // Of conn. The client has the other end, so it cannot make this one block.

	mu       sync.Mutex
	backlog  backlog.Queue[string]
	draining bool
	closed   bool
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
	c.conn = conn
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
		c.closed, c.backlog = true, backlog.Queue[string]{}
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
	if !c.draining {
		err := unix.Sendto(c.fd, message, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, nil)
		if err == nil || errors.Is(err, unix.EPIPE) { // Sent, or the client wants no more.
			return
		}
	}
	c.backlog.Push(abi.ParseEvent(message).Handle, string(message))
	if !c.draining {
		c.draining = true
		go c.drain()
	}
}

// drain writes the backlog out, and ends when it is empty.
func (c *channel) drain() {
	for {
		c.mu.Lock()
		message, ok := c.backlog.Pop()
		c.draining = ok
		c.mu.Unlock()
		if !ok {
			return
		}
		c.write([]byte(message))
	}
}

// write waits for room. It gives up only on a channel that one side has closed.
func (c *channel) write(message []byte) {
	_, err := c.conn.Write(message)
	for errors.Is(err, unix.ENOBUFS) || errors.Is(err, unix.ENOMEM) {
		time.Sleep(writeRetry)
		_, err = c.conn.Write(message)
	}
	if err != nil && !errors.Is(err, net.ErrClosed) {
		c.dev.lostEvents.Add(1)
	}
}

// forget drops the waiting events of an object that has left the channel. The client would skip them.
func (c *channel) forget(h abi.Handle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.backlog.Forget(h)
}

// waiting returns how many distinct events of an object wait for room in the socket.
func (c *channel) waiting(h abi.Handle) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.backlog.Stored(h)
}
