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
	"github.com/rxed/rxed/internal/link"
)

const (
	verifiedMessages = 200
	measureTime      = 300 * time.Millisecond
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
func Run(ctx context.Context, out io.Writer) error {
	err := showLinks(ctx, out)
	if errors.Is(err, errNoNamespaces) {
		err = showUnprivileged(ctx, out, err)
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	_, err = fmt.Fprintln(out, "Latency is half a round trip for send and write, and a whole one for read and atomic.")
	return err
}

func showLinks(ctx context.Context, out io.Writer) error {
	for _, kind := range []link.Kind{link.XDP, link.UDP} {
		hosts, err := startNamespaces(ctx, kind)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "Two network namespaces on a veth pair with MTU %d, each with its own rxed --link %s%s.\n", mtu, kind, hosts.placement())
		if err := cmp.Or(show(ctx, hosts, out), hosts.close()); err != nil {
			return err
		}
	}
	return nil
}

func showUnprivileged(ctx context.Context, out io.Writer, reason error) error {
	setting := "Two devices of this process on the UDP link, at two loopback addresses."
	hosts, err := startOnLoopback()
	if err != nil {
		setting, reason = "Running on the in-memory link, so these figures say nothing of a network.", err
		hosts, err = startInMemory()
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s\nReason: %v\n", setting, reason)
	return cmp.Or(show(ctx, hosts, out), hosts.close())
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
	_, err := fmt.Fprintln(out)
	return err
}
