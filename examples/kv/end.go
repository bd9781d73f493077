package main

import (
	"context"
	"io"
	"slices"

	"github.com/rxed/rxed/verbs"
)

// An end is either side of a connection.
type end struct {
	cq     *verbs.CQ
	qp     *verbs.QP
	buffer *verbs.MR // Where messages and the results of READs arrive.
	owned  []io.Closer
}

// open makes the queues. The caller closes the end, also after an error.
func (e *end) open(dev *verbs.Device, pd *verbs.PD) (err error) {
	if e.buffer, err = pd.AllocMR(bucketSize, verbs.AccessLocalWrite); err != nil {
		return err
	}
	e.owned = append(e.owned, e.buffer)
	if e.cq, err = dev.CreateCQ(4); err != nil {
		return err
	}
	e.owned = append(e.owned, e.cq)
	if e.qp, err = pd.CreateQP(verbs.QPConfig{SendCQ: e.cq, SendDepth: 2, RecvDepth: 2, MaxInline: slotSize, SignalAll: true}); err != nil {
		return err
	}
	e.owned = append(e.owned, e.qp)
	return nil
}

// expect posts a receive for the next message.
func (e *end) expect() error {
	return e.qp.PostRecv(verbs.RecvWR{SGEs: []verbs.SGE{e.buffer.SGE(0, slotSize)}})
}

// await waits for n requests to succeed.
func (e *end) await(ctx context.Context, n int) error {
	var done [1]verbs.Completion
	for range n {
		if _, err := e.cq.Wait(ctx, done[:]); err != nil {
			return err
		}
		if err := done[0].Err(); err != nil {
			return err
		}
	}
	return nil
}

// exchange sends a message, and waits for the peer's next one.
func (e *end) exchange(ctx context.Context, message []byte) error {
	if err := e.expect(); err != nil {
		return err
	}
	if err := e.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: message}); err != nil {
		return err
	}
	return e.await(ctx, 2)
}

func (e *end) close() {
	for _, o := range slices.Backward(e.owned) {
		o.Close()
	}
}
