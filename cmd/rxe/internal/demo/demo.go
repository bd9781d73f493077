// Package demo shows rxed at work between two hosts that it makes and removes.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/rxed/rxed/bench"
)

const (
	verifiedMessages = 200
	measureTime      = 500 * time.Millisecond
	small, large     = 64, 64 << 10
	word             = 8
)

// A trial is one run of a test: verified and counted, or else timed.
type trial struct {
	test   bench.Test
	size   int
	verify bool
}

var (
	checks = []trial{
		{bench.SendBandwidth, large, true}, {bench.WriteBandwidth, large, true},
		{bench.ReadBandwidth, large, true}, {bench.AtomicBandwidth, word, true},
	}
	measurements = []trial{
		{test: bench.SendLatency, size: small}, {test: bench.WriteLatency, size: small},
		{test: bench.ReadLatency, size: small}, {test: bench.AtomicLatency, size: word},
		{test: bench.SendBandwidth, size: large}, {test: bench.WriteBandwidth, size: large},
		{test: bench.ReadBandwidth, size: large}, {test: bench.WriteBandwidth, size: small},
	}
)

// A pair is two hosts that can run trials.
type pair interface {
	run(context.Context, trial) (bench.Result, error)
	close() error
}

// Run runs the demo and prints to out. It leaves nothing behind, also if the context ends.
func Run(ctx context.Context, out io.Writer) (err error) {
	hosts, err := start(ctx, out)
	if err == nil {
		err = show(ctx, hosts, out)
		err = cmp.Or(err, hosts.close())
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func start(ctx context.Context, out io.Writer) (pair, error) {
	hosts, err := startNamespaces(ctx)
	if errors.Is(err, errNoNamespaces) {
		fmt.Fprintf(out, "Running on the in-memory link, so these figures say nothing of a network.\nReason: %v\n", err)
		return startInMemory()
	}
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(out, "Two network namespaces on a veth pair with MTU %d, each with its own rxed%s.\n", mtu, hosts.placement())
	return hosts, nil
}

func show(ctx context.Context, hosts pair, out io.Writer) error {
	fmt.Fprintln(out)
	for _, t := range checks {
		r, err := hosts.run(ctx, t)
		if err != nil {
			return fmt.Errorf("%s: %w", t.test, err)
		}
		fmt.Fprintf(out, "%-7s %d messages of %d bytes, every byte verified\n", strings.TrimSuffix(string(r.Test), "-bw"), r.Iterations, r.Bytes)
	}
	const row = "%-11s %6v %10s %10s %8s %8s"
	fmt.Fprintf(out, "\n"+row+"\n", "test", "bytes", "median us", "99% us", "Gb/s", "Mmsg/s")
	for _, t := range measurements {
		r, err := hosts.run(ctx, t)
		if err != nil {
			return fmt.Errorf("%s: %w", t.test, err)
		}
		median, tail, gbps, mpps := "-", "-", "-", "-"
		if r.Test.IsLatency() {
			median, tail = fmt.Sprintf("%.1f", r.P50), fmt.Sprintf("%.1f", r.P99)
		} else {
			gbps, mpps = fmt.Sprintf("%.2f", r.Gbps), fmt.Sprintf("%.3f", r.Mpps)
		}
		fmt.Fprintf(out, row+"\n", r.Test, r.Bytes, median, tail, gbps, mpps)
	}
	_, err := fmt.Fprintln(out, "\nLatency is half a round trip for send and write, and a whole one for read and atomic.")
	return err
}
