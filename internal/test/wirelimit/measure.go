package main

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rxed/rxed/internal/cpu"
	"github.com/rxed/rxed/internal/netlab"
)

const (
	batch       = 32  // frames the kernel takes per sendto in copy mode
	window      = 128 // frames in flight; fewer than the fill ring holds, so none drop
	wideWindow  = 224 // the same behind a NAPI thread, for which veth holds 256
	lossTimeout = 5 * time.Second

	nearCPU, farCPU = 0, 1
)

var errLost = errors.New("a frame was lost")

// A result has the field names of rxeperf --json.
type result struct {
	Gbps float64 `json:"gbps,omitempty"`
	Mpps float64 `json:"mpps,omitempty"`
	P50  float64 `json:"p50_us,omitempty"`
	P99  float64 `json:"p99_us,omitempty"`
}

// An end is a socket of either kind. It sends frames of a size, and counts those that it receives.
type end interface {
	send(frames, size int) error
	receive() int
}

// A pair is two ends, and how to stream from a to b.
type pair struct {
	a, b          end
	batch, window int
	sharesCPU     bool // b yields to a NAPI thread.
}

type measurement func(p pair, payload int, d time.Duration) (result, error)

// stream measures the rate at which b receives from a.
func stream(p pair, payload int, d time.Duration) (r result, err error) {
	var received atomic.Int64
	err = p.onTwoCPUs(func(frames int) error {
		received.Add(int64(frames))
		return nil
	}, func() error {
		start, sent := time.Now(), int64(0)
		for time.Since(start) < d {
			if sent-received.Load() > int64(p.window-p.batch) {
				continue
			}
			if err := p.a.send(p.batch, payload+overhead); err != nil {
				return err
			}
			sent += int64(p.batch)
		}
		rate := float64(received.Load()) / time.Since(start).Seconds()
		r = result{Mpps: rate / 1e6, Gbps: rate * float64(payload) * 8 / 1e9}

		// Lost frames would have narrowed the window, and so understated the ceiling.
		for received.Load() < sent {
			if time.Since(start) > d+lossTimeout {
				return errLost
			}
		}
		return nil
	})
	return r, err
}

// pingPong measures half of each round trip from a to b.
func pingPong(p pair, payload int, d time.Duration) (result, error) {
	var halves []float64
	err := p.onTwoCPUs(func(frames int) error {
		return p.b.send(frames, payload+overhead)
	}, func() error {
		for start := time.Now(); len(halves) == 0 || time.Since(start) < d; {
			sent := time.Now()
			if err := p.a.send(1, payload+overhead); err != nil {
				return err
			}
			for spins := 1; p.a.receive() == 0; spins++ {
				if spins%(1<<20) == 0 && time.Since(sent) > lossTimeout {
					return errLost
				}
			}
			halves = append(halves, float64(time.Since(sent))/2e3)
		}
		return nil
	})
	if err != nil {
		return result{}, err
	}
	slices.Sort(halves)
	return result{P50: halves[len(halves)/2], P99: halves[len(halves)*99/100]}, nil
}

// onTwoCPUs runs drive on CPU 0, while CPU 1 spins on b and reports what arrives there.
func (p pair) onTwoCPUs(arrived func(frames int) error, drive func() error) error {
	var stop atomic.Bool
	farErr := make(chan error)
	go func() {
		farErr <- netlab.Pinned([]int{farCPU}, func() (err error) {
			for err == nil && !stop.Load() {
				if n := p.b.receive(); n > 0 {
					err = arrived(n)
				} else if p.sharesCPU {
					cpu.Yield()
				}
			}
			return err
		})
	}()
	nearErr := netlab.Pinned([]int{nearCPU}, drive)
	stop.Store(true)
	if err := <-farErr; err != nil {
		return err // It is the cause of whatever the near end saw.
	}
	return nearErr
}
