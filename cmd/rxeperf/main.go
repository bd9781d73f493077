// Rxeperf measures RDMA bandwidth and latency between two hosts, as perftest does.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rxed/rxed/bench"
	"github.com/rxed/rxed/internal/setting"
	"github.com/rxed/rxed/internal/version"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := command().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "rxeperf:", err)
		os.Exit(1)
	}
}

func command() *cobra.Command {
	var names []string
	root := &cobra.Command{
		Use:     "rxeperf",
		Short:   "Measure RDMA bandwidth and latency between two hosts",
		Version: version.String(),
		Example: `  rxeperf write-bw -D 5             on the server
  rxeperf write-bw -D 5 192.0.2.1   on the client`,
		SilenceUsage:       true,
		SilenceErrors:      true,
		DisableSuggestions: true,
		CompletionOptions:  cobra.CompletionOptions{HiddenDefaultCmd: true},
		Args:               cobra.ArbitraryArgs,
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE: func(*cobra.Command, []string) error {
			return errors.New("name a test: " + strings.Join(names, ", "))
		},
	}
	for _, test := range bench.Tests() {
		names = append(names, string(test))
		root.AddCommand(testCommand(test))
	}
	return setting.AsTyped(root)
}

func testCommand(test bench.Test) *cobra.Command {
	o := options{Config: bench.Defaults(test)}
	verb, kind, _ := strings.Cut(string(test), "-")
	cmd := &cobra.Command{
		Use:   string(test) + " [flags] [SERVER]",
		Short: fmt.Sprintf("Measure %s %s; without SERVER, serve one run", verb, map[string]string{"bw": "bandwidth", "lat": "latency"}[kind]),
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.finish(cmd.Flags()); err != nil {
				return err
			}
			return run(cmd.Context(), &o, args)
		},
	}
	o.define(cmd.Flags())
	return cmd
}

func run(ctx context.Context, o *options, args []string) error {
	dev, err := open(o)
	if err != nil {
		return err
	}
	defer dev.Close()

	var conn net.Conn
	end := bench.Server
	if len(args) == 0 {
		if !o.json {
			fmt.Fprintf(os.Stderr, "Waiting for a client on TCP port %d\n", o.port)
		}
		conn, err = acceptClient(ctx, o.port)
	} else {
		end = bench.Client
		conn, err = dialServer(ctx, args[0], o.port)
	}
	if err != nil {
		return err
	}
	p := printer{options: o, out: os.Stdout, notes: os.Stderr}
	err = end(ctx, dev, conn, o.Config, bench.Output{Result: p.result, Progress: p.progress})
	if err != nil {
		return err
	}
	return p.err
}

func open(o *options) (*verbs.Device, error) {
	if o.embedded != "" {
		return embedded.Open(o.embedded, embedded.WithLink(embedded.Link(o.link.String())))
	}
	return verbs.Open(verbs.WithSocket(o.socket), verbs.WithDevice(o.device))
}
