package verbs

import (
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/rxed/rxed/internal/abi"
)

// A Completion reports the end of a work request. ID, Status, Op and QPN are valid in every one,
// failed and flushed ones too.
type Completion struct {
	ID     uint64
	Status Status
	Cause  Cause // The exact reason for a failure.
	Op     CompletionOp
	Flags  CompletionFlags
	QPN    QPN
	Length int           // Of the message. On UD it includes the header area.
	Imm    uint32        // With WithImm the immediate data; with WithInvalidate the key.
	SrcQP  QPN           // The sender's QP; on XRC, the number of the SRQ.
	Time   time.Duration // When the device made it, as CLOCK_MONOTONIC.
}

// Err returns nil for a success, and otherwise an error that wraps the [Status].
func (c *Completion) Err() error {
	if c.Status == StatusSuccess {
		return nil
	}
	return fmt.Errorf("%v %d on QP %d: %w: %v", c.Op, c.ID, c.QPN, c.Status, c.Cause)
}

// A CQ is a completion queue.
type CQ struct {
	ref
	waiters waiters

	mu      sync.Mutex
	mapping []byte // Nil once it is closed.
	ring    abi.Ring
	head    uint32
}

// CreateCQ makes a queue for at least depth completions. It must have room for all that its QPs
// can produce between two polls: one that overflows fails, and its QPs with it.
func (d *Device) CreateCQ(depth int) (*CQ, error) {
	reply, fds, err := abi.CreateCQ.Exchange(d.conn, abi.CQRequest{Depth: count(depth)})
	cq := &CQ{ref: ref{dev: d, handle: reply.Handle}}
	if cq.mapping, err = d.mapQueue(reply.Handle, fds, reply.Ring.End(), err); err != nil {
		return nil, d.wrap("create CQ", err)
	}
	cq.ring = reply.Ring.In(cq.mapping)
	return adopt(d, reply.Handle, cq)
}

// Depth returns how many completions the queue holds.
func (cq *CQ) Depth() int {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	return int(cq.ring.Slots)
}

// Resize changes the depth, and keeps the completions that wait.
func (cq *CQ) Resize(depth int) error {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	return cq.explain("resize CQ", cq.resize(abi.ResizeCQ, depth, abi.MaxCQDepth, &cq.mapping, &cq.ring))
}

// Poll moves the oldest completions into the slice and returns their number, which may be 0.
// It does not wait, but on the core of one of the device's workers an empty poll yields to it.
// A failed request is not an error of Poll: see [Completion.Err].
func (cq *CQ) Poll(into []Completion) (int, error) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.mapping == nil {
		return 0, ErrClosed
	}
	waiting, err := cq.waiting()
	if waiting == 0 && err == nil && cq.dev.giveWay() {
		waiting, err = cq.waiting()
	}
	if err != nil {
		return 0, err
	}
	n := min(len(into), waiting)
	for i := range into[:n] {
		from, to := abi.At[abi.CQEntry](cq.ring.Slot(cq.head)), &into[i]
		to.ID, to.Status, to.Cause, to.Op, to.Flags = from.ID, from.Status, from.Cause, from.Op, from.Flags
		to.QPN, to.Length, to.Imm, to.SrcQP, to.Time = from.QPN, int(from.Length), from.Imm, from.SrcQP, time.Duration(from.Time)
		if end := from.Delivery; end != 0 {
			cq.dev.deliver(to, end)
		}
		cq.head++
	}
	if n > 0 {
		cq.ring.Head.Store(cq.head)
	}
	return n, nil
}

// waiting returns how many completions the ring holds, or if there are none, why no more will come.
// It is the only reader of the tail, which the device may move between any two reads.
func (cq *CQ) waiting() (int, error) {
	// These are set after the last completion, so they are read before the tail.
	overrun, gone := cq.ring.State.Load() != 0, cq.dev.failed.Load()
	switch n := cq.ring.Tail.Load() - cq.head; {
	case n > cq.ring.Slots:
		return 0, errOverwritten
	case n > 0:
		return int(n), nil
	case overrun:
		return 0, ErrOverrun
	case gone:
		return 0, cq.dev.whyGone()
	}
	return 0, nil
}

var errOverwritten = &abi.Error{Errno: syscall.EIO, Text: "poll: the CQ's memory has been overwritten; look for a stray pointer"}

// Close destroys the queue. Goroutines that wait on it return [ErrClosed].
func (cq *CQ) Close() error { return cq.destroy("close CQ") }

func (cq *CQ) free() {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	abi.Unmap(cq.mapping)
	cq.mapping = nil
	cq.waiters.wakeAll()
}
