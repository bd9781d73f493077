package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/rxed/rxed/verbs"
)

// A bundle is QPs that this process has connected between two hosts, as one client of each. It
// lasts until the rig is closed.
type bundle struct {
	near, far *end
	remote    verbs.Remote // The far region.
}

// An end is one client's QPs, which share a CQ and a region.
type end struct {
	cq  *verbs.CQ
	mr  *verbs.MR
	qps []*verbs.QP
}

// connect returns a bundle of count QPs with regions of size bytes. Idle QPs need none.
func (r *rig) connect(a, b *host, count, size int) (bundle, error) {
	near, errA := r.openEnd(a, count, size)
	far, errB := r.openEnd(b, count, size)
	if err := cmp.Or(errA, errB); err != nil {
		return bundle{}, err
	}
	for i, qp := range near.qps {
		here, errA := qp.Endpoint()
		there, errB := far.qps[i].Endpoint()
		if err := cmp.Or(errA, errB, qp.Connect(here, there), far.qps[i].Connect(there, here), context.Cause(r.ctx)); err != nil {
			return bundle{}, fmt.Errorf("connect QP %d: %w", i, err)
		}
	}
	made := bundle{near: near, far: far}
	if size > 0 {
		made.remote = far.mr.Remote()
	}
	return made, nil
}

func (r *rig) openEnd(h *host, count, size int) (*end, error) {
	dev, err := verbs.Open(verbs.WithSocket(h.socket))
	if err != nil {
		return nil, err
	}
	r.devices = append(r.devices, dev)
	pd, errA := dev.AllocPD()
	cq, errB := dev.CreateCQ(count)
	if err := cmp.Or(errA, errB); err != nil {
		return nil, err
	}
	e := &end{cq: cq, qps: make([]*verbs.QP, count)}
	if size > 0 {
		e.mr, err = pd.AllocMR(size, verbs.AccessLocalWrite|verbs.AccessRemote)
	}
	for i := 0; i < count && err == nil; i++ {
		e.qps[i], err = pd.CreateQP(verbs.QPConfig{SendCQ: cq, SignalAll: true})
	}
	return e, err
}

// post gives each near QP one request for the whole region.
func (b bundle) post(op verbs.Op) error {
	request := verbs.SendWR{Op: op, SGEs: []verbs.SGE{b.near.mr.SGE(0, len(b.near.mr.Bytes()))}, Remote: b.remote}
	for _, qp := range b.near.qps {
		if err := qp.PostSend(request); err != nil {
			return err
		}
	}
	return nil
}

// do posts them, and waits until each has ended as it should.
func (b bundle) do(ctx context.Context, op verbs.Op, want verbs.Status) error {
	if err := b.post(op); err != nil {
		return err
	}
	completions := make([]verbs.Completion, len(b.near.qps))
	for len(completions) > 0 {
		n, err := b.near.cq.Wait(ctx, completions)
		if err != nil {
			return err
		}
		for _, c := range completions[:n] {
			if c.Status != want {
				return fmt.Errorf("a request ended in %w, not in %w", c.Status, want)
			}
		}
		completions = completions[n:]
	}
	return nil
}

// killFarEnd destroys the far QPs, as the death of their process would.
func (b bundle) killFarEnd() (err error) {
	for _, qp := range b.far.qps {
		err = cmp.Or(err, qp.Close())
	}
	return err
}

// expectNoFailure returns the error of a request that has failed, if one has.
func (b bundle) expectNoFailure() error {
	completions := make([]verbs.Completion, len(b.near.qps))
	n, err := b.near.cq.Poll(completions)
	for _, c := range completions[:n] {
		err = cmp.Or(err, c.Err())
	}
	return err
}
