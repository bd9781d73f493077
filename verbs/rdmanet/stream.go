package rdmanet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"syscall"

	"github.com/rxed/rxed/verbs"
)

// A signal is the immediate data of a WRITE: one of these kinds, and a number of bytes.
type signal uint32

const (
	signalData signal = iota << 30 // So many more are in the ring.
	signalRoom                     // So many have been read.
	signalEnd                      // No more will come.

	signalBytes signal = 1<<30 - 1
)

// roomStep is how much is read before the peer is told.
const roomStep = ringSize / 4

var errBrokenPeer = fmt.Errorf("the peer has broken the rules of the stream: %w", syscall.EPROTO)

// An outflow counts bytes from the start of the stream. Each count is at most the one before it.
type outflow struct {
	written, posted, freed int64
	ended, endPosted       bool
	delivered              int64 // What the peer's device has acknowledged. At most posted.
	endDelivered           bool
	sends                  int // WRITEs of any kind that have not completed.
}

func (o *outflow) room() int { return ringSize - int(o.written-o.freed) }

// complete notes that the WRITE with a signal has been acknowledged.
func (o *outflow) complete(s signal) {
	o.sends--
	if s&^signalBytes == signalData {
		o.delivered += int64(s & signalBytes)
	}
	o.endDelivered = o.endDelivered || s == signalEnd
}

// An inflow counts likewise.
type inflow struct {
	arrived, read, freed int64
	ended                bool
}

// span returns where in a ring up to n bytes at a position are, without wrapping.
func span(position int64, n int) (offset, length int) {
	offset = int(position % ringSize)
	return offset, min(n, ringSize-offset, maxMessage)
}

// push posts what is due, as far as the send queue has room. The connection is locked.
func (c *Conn) push() {
	for c.failure == nil && c.out.sends < maxSends {
		var err error
		switch in, out := &c.in, &c.out; {
		case in.read-in.freed >= roomStep:
			err = c.link.send(signalRoom|signal(in.read-in.freed), 0, 0)
			in.freed = in.read
		case out.posted < out.written:
			offset, length := span(out.posted, int(out.written-out.posted))
			err = c.link.send(signalData|signal(length), offset, length)
			out.posted += int64(length)
		case out.ended && !out.endPosted:
			err = c.link.send(signalEnd, 0, 0)
			out.endPosted = true
		default:
			return
		}
		c.out.sends++
		c.fail(err)
	}
}

// pump follows the completions until the connection fails or is closed. It goes on meanwhile
// whatever the program does, so a peer is never kept from sending what it has room for.
func (c *Conn) pump() {
	defer close(c.pumped)
	var batch [maxSends + receives]verbs.Completion
	for running := true; running; {
		n, err := c.link.cq.Wait(context.Background(), batch[:])
		c.mu.Lock()
		c.fail(err)
		if c.failure == nil {
			c.complete(batch[:n])
		}
		running = c.failure == nil
		c.mu.Unlock()
		c.changed.Broadcast()
		runtime.Gosched() // Those just woken are queued on this thread, which Wait would keep spinning.
	}
}

func (c *Conn) complete(batch []verbs.Completion) {
	used := 0
	for i := range batch {
		switch done := &batch[i]; {
		case done.Status != verbs.StatusSuccess:
			c.fail(done.Err())
		case done.Op == verbs.CompletedWrite:
			c.out.complete(signal(done.ID))
		default:
			used++
			c.fail(c.hear(signal(done.Imm)))
		}
	}
	if used > 0 && c.failure == nil {
		c.fail(c.link.postReceives(used))
	}
	c.push()
}

func (c *Conn) hear(s signal) error {
	switch kind, n := s&^signalBytes, int64(s&signalBytes); {
	case kind == signalData && !c.in.ended && c.in.arrived+n <= c.in.freed+ringSize:
		c.in.arrived += n
	case kind == signalRoom && c.out.freed+n <= c.out.posted:
		c.out.freed += n
	case kind == signalEnd:
		c.in.ended = true
	default:
		return errBrokenPeer
	}
	return nil
}

// fail records the first error, if err is one, in the terms of TCP.
func (c *Conn) fail(err error) {
	switch {
	case err == nil:
		return
	case errors.Is(err, verbs.StatusFlushed):
		err = syscall.ECONNRESET
	case errors.Is(err, verbs.StatusRetryExceeded):
		err = fmt.Errorf("%w: %w", syscall.ECONNABORTED, err)
	}
	c.failure = cmp.Or(c.failure, err)
	c.changed.Broadcast()
}
