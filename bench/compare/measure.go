package main

import (
	"cmp"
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
	name     string
	trials   []trial
	goals    []goal
	featured []quantity // The ratios that the page opens with.
	chart    *chart
	stretch  time.Duration // Its samples are this many times longer than others. 0 is 1.
	slow     bool          // A round takes long, so it has half as many.
	precise  bool          // Its figures are nearer to their goals than one sample is to the next, so it has thrice as many.
}

// A trial is one kind of work done by one peer.
type trial struct {
	key
	shown metric  // In the table and the plot.
	x     float64 // In the plot.
	once  bool    // Its figure hardly varies, and takes long.
	probe probe
	bin   string // Where its programs are, if not in the usual folder.
}

// A probe takes one sample on a rig of its own.
type probe func(*rig) (reading, error)

// measure takes the samples. It fails only if it cannot go on; a trial's failure is in its figure.
func (s section) measure(ctx context.Context, o options) (record, error) {
	if s.slow {
		o.rounds = (o.rounds + 1) / 2
	} else if s.precise {
		o.rounds *= 3
	}
	length := time.Duration(o.seconds*float64(time.Second)) * max(1, s.stretch)
	rec := record{
		Machine: describeMachine(ctx), Date: time.Now().Format(time.DateOnly), Rounds: o.rounds, Seconds: length.Seconds(),
		Figures: make([]figure, len(s.trials)),
	}
	guests := map[string]*guest{}
	for _, t := range s.trials {
		if bin := cmp.Or(t.bin, o.bin); guests[bin] == nil {
			guests[bin] = &guest{script: o.guest, bin: bin}
			defer guests[bin].stop()
		}
	}
	for round := range o.rounds {
		fmt.Fprintf(os.Stderr, "%s: round %d of %d\n", s.name, round+1, o.rounds)
		for i, t := range s.trials {
			f := &rec.Figures[i]
			f.key = t.key
			if f.Missing != "" || t.once && round > 0 {
				continue
			}
			bin := cmp.Or(t.bin, o.bin)
			f.add(t.sample(ctx, &rig{bin: bin, length: length, guest: guests[bin]}))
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
	if value, ok := got[t.shown]; !ok || value == 0 && t.shown != idleShare {
		return nil, fmt.Errorf("it gave no %s", t.shown)
	}
	for m, value := range got {
		if math.IsNaN(value) || math.IsInf(value, 0) || value < 0 {
			return nil, fmt.Errorf("it gave %v %s", value, m)
		}
	}
	return got, nil
}

// counted makes a probe of a program that runs for a number of messages and not for a time. Each
// run sets the number for the next. One that is less than half as long as a sample should be is
// not reported, since its start and its end would weigh too much.
func counted(least int, run func(r *rig, messages int) (reading, error)) probe {
	messages := least
	return func(r *rig) (reading, error) {
		for {
			got, err := run(r, messages)
			if err != nil {
				return nil, err
			}
			perSecond := got[mpps] * 1e6
			if got[latency] > 0 {
				perSecond = 1e6 / (2 * got[latency])
			}
			ran := messages
			messages = max(least, int(perSecond*r.length.Seconds()))
			if 2*ran >= messages {
				return got, nil
			}
			r.close()
		}
	}
}

// pilotFor returns a number of messages that takes some tens of milliseconds at most.
func pilotFor(size int) int { return min(2000, 32<<20/size) }

// rates returns the reading of a stream of messages of one size.
func rates(perSecond float64, size int) reading {
	return reading{mpps: perSecond / 1e6, gbps: perSecond * float64(size) * 8 / 1e9}
}
