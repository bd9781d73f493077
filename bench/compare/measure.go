package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"time"
)

// samplePatience is how much longer than asked for a sample may take. A guest boots within it.
const samplePatience = 3 * time.Minute

// A section is a table of the page, and perhaps a plot.
type section struct {
	name    string
	trials  []trial
	goals   []goal
	chart   *chart
	stretch time.Duration // Its samples are this many times longer than others. 0 is 1.
	slow    bool          // A round takes long, so it has half as many.
}

// A trial is one kind of work done by one peer.
type trial struct {
	key
	shown metric  // In the table and the plot.
	x     float64 // In the plot.
	probe probe
}

// A probe takes one sample on a rig of its own.
type probe func(*rig) (reading, error)

// measure takes the samples. It fails only if it cannot go on; a trial's failure is in its figure.
func (s section) measure(ctx context.Context, o options) (record, error) {
	if s.slow {
		o.rounds = (o.rounds + 1) / 2
	}
	length := time.Duration(o.seconds*float64(time.Second)) * max(1, s.stretch)
	rec := record{
		Machine: describeMachine(ctx), Date: time.Now().Format(time.DateOnly), Rounds: o.rounds, Seconds: length.Seconds(),
		Figures: make([]figure, len(s.trials)),
	}
	g := &guest{script: o.guest, bin: o.bin}
	defer g.stop()
	for round := range o.rounds {
		fmt.Fprintf(os.Stderr, "%s: round %d of %d\n", s.name, round+1, o.rounds)
		for i, t := range s.trials {
			f := &rec.Figures[i]
			if f.key = t.key; f.Missing != "" {
				continue
			}
			f.add(t.sample(ctx, &rig{bin: o.bin, length: length, guest: g}))
			if ctx.Err() != nil {
				return record{}, fmt.Errorf("%w; nothing was written", context.Cause(ctx))
			}
		}
	}
	return rec, nil
}

func (t trial) sample(ctx context.Context, r *rig) (reading, error) {
	limit := 10*r.length + samplePatience
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no result after %v", limit))
	defer cancel()
	r.ctx = ctx
	defer r.close()
	got, err := t.probe(r)
	if err != nil {
		return nil, err
	}
	if _, ok := got[t.shown]; !ok {
		return nil, fmt.Errorf("it gave no %s", t.shown)
	}
	for m, value := range got {
		if math.IsNaN(value) || math.IsInf(value, 0) || value < 0 {
			return nil, fmt.Errorf("it gave %v %s", value, m)
		}
	}
	return got, nil
}

// counted makes a probe of a program that runs for a number of messages and not for a time. A
// pilot run, which is not reported, finds the number that fills a sample.
func counted(pilot int, run func(r *rig, messages int) (reading, error)) probe {
	var perSecond float64
	return func(r *rig) (reading, error) {
		if perSecond == 0 {
			got, err := run(r, pilot)
			if err != nil {
				return nil, err
			}
			r.close()
			if perSecond = got[mpps] * 1e6; got[latency] > 0 {
				perSecond = 1e6 / (2 * got[latency])
			}
		}
		return run(r, max(pilot, int(perSecond*r.length.Seconds())))
	}
}

// pilotFor returns a number of messages that takes some tens of milliseconds at most.
func pilotFor(size int) int { return min(2000, 32<<20/size) }

// rates returns the reading of a stream of messages of one size.
func rates(perSecond float64, size int) reading {
	return reading{mpps: perSecond / 1e6, gbps: perSecond * float64(size) * 8 / 1e9}
}
