package queue

import (
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/backlog"
	"github.com/rxed/rxed/transport/ib"
)

// writeRetry is how soon an event is written again that the kernel had no memory for.
const writeRetry = 10 * time.Millisecond

// A Channel carries events to a client. Sending never blocks and loses nothing: what the socket has
// no room for waits in a backlog, which a goroutine of its own writes out. The channel's objects
// bound the backlog: it counts events that repeat, and [Channel.Waiting] lets a sender limit the others.
type Channel struct {
	conn *net.UnixConn
	fd   int // Of conn. The client has the other end, so it cannot make this one block.
	lost *atomic.Uint64

	mu       sync.Mutex
	backlog  backlog.Queue[string]
	draining bool
	closed   bool
}

// NewChannel returns a channel and the client's end of it. lost counts the events that were waiting
// when the client closed that end.
func NewChannel(lost *atomic.Uint64) (c *Channel, theirs int, err error) {
	conn, theirs, err := abi.SocketPair()
	if err != nil {
		return nil, -1, err
	}
	c = &Channel{conn: conn, lost: lost}
	_ = conn.CloseRead()         // Nothing is to pile up in the other direction.
	raw, _ := conn.SyscallConn() // This and Control fail only on a socket that is closed.
	_ = raw.Control(func(fd uintptr) { c.fd = int(fd) })
	return c, theirs, nil
}

// Close ends the stream of events.
func (c *Channel) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed, c.backlog = true, backlog.Queue[string]{}
	_ = c.conn.Close()
}

// A Subscriber is where the asynchronous events of an object go, and the name that it has there.
type Subscriber struct {
	Channel *Channel
	Handle  abi.Handle
}

func (s Subscriber) raise(t ib.EventType, cause ib.Cause) { s.Channel.Raise(t, cause, s.Handle) }

// Raise sends an asynchronous event.
func (c *Channel) Raise(t ib.EventType, cause ib.Cause, h abi.Handle) {
	c.Send(abi.Encode(abi.Event{Kind: abi.EventAsync, Type: t, Cause: cause, Handle: h}))
}

// notify sends a completion event. It is on the data path, so it spells out the abi.Event.
func (c *Channel) notify(cq abi.Handle) {
	message := [8]byte{byte(abi.EventCompletion)}
	binary.NativeEndian.PutUint32(message[4:], uint32(cq))
	c.Send(message[:])
}

// Send sends a message that starts like an [abi.Event].
func (c *Channel) Send(message []byte) {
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
func (c *Channel) drain() {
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
func (c *Channel) write(message []byte) {
	_, err := c.conn.Write(message)
	for errors.Is(err, unix.ENOBUFS) || errors.Is(err, unix.ENOMEM) {
		time.Sleep(writeRetry)
		_, err = c.conn.Write(message)
	}
	if err != nil && !errors.Is(err, net.ErrClosed) {
		c.lost.Add(1)
	}
}

// Forget drops the waiting events of an object that has left the channel. The client would skip them.
func (c *Channel) Forget(h abi.Handle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.backlog.Forget(h)
}

// Waiting returns how many distinct events of an object wait for room in the socket.
func (c *Channel) Waiting(h abi.Handle) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.backlog.Stored(h)
}
