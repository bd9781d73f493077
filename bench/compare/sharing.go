package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"time"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/verbs"
)

const slowPortGbps = 0.1

// slowRead times one long READ whose responses pass a slow port.
func slowRead(r *rig) (reading, error) {
	const size = 32 << 20
	sw, hosts, err := r.bridged(1)
	if err != nil {
		return nil, err
	}
	b, err := r.connect(hosts[0], hosts[1], 1, size)
	if err := cmp.Or(err, r.slowDown(sw, slowPortGbps, "1mb")); err != nil {
		return nil, err
	}
	rand.Read(b.far.mr.Bytes())
	return withCores(func() (reading, error) {
		start := time.Now()
		if err := b.do(r.ctx, verbs.OpRead, verbs.StatusSuccess); err != nil {
			return nil, err
		}
		got := rates(1/time.Since(start).Seconds(), size)
		if !bytes.Equal(b.near.mr.Bytes(), b.far.mr.Bytes()) {
			return nil, errors.New("the READ brought wrong bytes")
		}
		return got, nil
	})
}

// delayedPair has an MTU of 1500, and daemons that delay what they receive.
func delayedPair(delay time.Duration) network {
	return func(r *rig) (client, server *host, err error) {
		a, b, err := r.lab.Pair(netlab.Wire{})
		if err != nil {
			return nil, nil, err
		}
		client, server = &host{Host: a, cpu: clientCPU}, &host{Host: b, cpu: serverCPU}
		if err := r.serve(client, server); err != nil {
			return nil, nil, err
		}
		_, errA := r.output(client, r.program("rxe"), "fault", "--delay", delay.String())
		_, errB := r.output(server, r.program("rxe"), "fault", "--delay", delay.String())
		return client, server, cmp.Or(errA, errB)
	}
}

func besideLongReads(r *rig) (reading, error) {
	return r.beside(16, 512<<20, func(b bundle) error { return r.sustain(b, verbs.OpRead) })
}

func besideRNR(r *rig) (reading, error) {
	return r.beside(1000, bulk, func(b bundle) error { return r.sustain(b, verbs.OpSend) })
}

// sustain posts requests that outlast the sample.
func (r *rig) sustain(b bundle, op verbs.Op) error {
	return cmp.Or(b.post(op), r.pause(r.length), b.expectNoFailure())
}

func besideDeadQPs(r *rig) (reading, error) {
	var took time.Duration
	got, err := r.beside(3000, bulk, func(b bundle) error {
		if err := b.killFarEnd(); err != nil {
			return err
		}
		start := time.Now()
		err := b.do(r.ctx, verbs.OpWrite, verbs.StatusRetryExceeded)
		took = time.Since(start)
		return err
	})
	if err != nil {
		return nil, err
	}
	got[toFail] = took.Seconds()
	return got, nil
}

// beside measures the longest wait of one client's small WRITEs, for as long as another client runs
// a load on count QPs to the same host.
func (r *rig) beside(count, size int, load func(bundle) error) (reading, error) {
	client, server, err := daemonPair(r)
	if err != nil {
		return nil, err
	}
	crowd, errA := r.connect(client, server, count, size)
	lone, errB := r.connect(client, server, 1, 8)
	if err := cmp.Or(errA, errB); err != nil {
		return nil, err
	}
	return withCores(func() (reading, error) {
		ended := make(chan error, 1)
		go func() { ended <- load(crowd) }()
		var worst time.Duration
		for {
			start := time.Now()
			if err := lone.do(r.ctx, verbs.OpWrite, verbs.StatusSuccess); err != nil {
				return nil, errors.Join(err, <-ended)
			}
			worst = max(worst, time.Since(start))
			select {
			case err := <-ended:
				return reading{longest: worst.Seconds() * 1000}, err
			case <-time.After(time.Millisecond):
			}
		}
	})
}
