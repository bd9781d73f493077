// Rxed is a RoCEv2 NIC in software. It serves RDMA devices to the programs of one host.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/rxed/rxed/internal/daemon"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/setting"
	"github.com/rxed/rxed/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := command().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "rxed:", err)
		os.Exit(1)
	}
}

func command() *cobra.Command {
	var config daemon.Config
	var allow networkList
	var reload reloader
	level := levelFlag{zap.InfoLevel}
	cmd := &cobra.Command{
		Use:   "rxed (--iface NAME | --loopback)",
		Short: "A RoCEv2 NIC in software",
		Long: `A RoCEv2 NIC in software.
Each flag can also be set in the environment: --xdp-mode as RXED_XDP_MODE, and so on. The flag wins.`,
		Version: version.String(),
		Example: `  sudo rxed --iface eth0
  rxed --iface eth0 --link udp --socket /tmp/rxed.sock
  rxed --loopback --socket /tmp/rxed.sock`,
		Args:          noArguments,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			flags := cmd.Flags()
			reload.flags, reload.fixed = flags, flags.Changed("allow")
			if err := readEnvironment(flags, &config); err != nil {
				return err
			}
			if err := settleLink(&config); err != nil {
				return err
			}
			log := newLogger(level.Level)
			warnOfUnknown(log, flags, environment())
			reload.log = log
			if len(allow) == 0 && !config.Loopback {
				if err := reload.readAtStart(&allow); err != nil {
					return err
				}
			}
			config.Socket, config.Allow, config.Log = dial.Socket(config.Socket), allow.networks(log), log
			return daemon.Run(cmd.Context(), config, reload.allowed)
		},
	}
	f := cmd.Flags()
	f.StringSliceVar(&config.Interfaces, "iface", nil, "serve RDMA on the interface `NAME`; repeat it for more devices")
	f.Var(&config.Link, "link", "xdp, udp, or auto for xdp where it can be had and udp elsewhere")
	f.Var((*addressList)(&config.Addresses), "address", "serve only these addresses of the interfaces")
	f.BoolVar(&config.Wait, "wait", false, "wait for interfaces that are missing or down, and serve those that are made anew")
	f.BoolVar(&config.Loopback, "loopback", false, "serve one device for local connections, with no interface and no privilege")
	f.StringVar(&config.Socket, "socket", "", "`PATH` of the control socket (default $RXED_SOCKET, else "+dial.DefaultSocket+")")
	f.StringVar(&config.Group, "group", "", "let the members of `GROUP`, a name or a number, use the socket too")
	f.Var(&allow, "allow", "take packets only from these networks, such as 192.0.2.0/24,2001:db8::/32")
	f.StringVar(&reload.file, "settings", "", "read RXED_ALLOW from `FILE`, and again on SIGHUP")
	f.IntVar(&config.Workers, "workers", 1, "worker threads for each device")
	f.Var((*cpuList)(&config.CPUs), "cpus", "pin the workers to these CPUs, such as 2,4-7")
	f.Var(&config.XDPMode, "xdp-mode", "auto, native or generic; the last two insist on XDP")
	f.BoolVar(&config.ZeroCopy, "zero-copy", false, "use zero-copy AF_XDP, which needs the driver's support")
	f.BoolVar(&config.BusyPoll, "busy-poll", false, "let busy workers poll the NIC's queues themselves; it insists on XDP")
	f.StringVar(&config.Metrics, "metrics", "", "serve /metrics and /healthz over HTTP at `ADDR`, such as localhost:9479")
	f.BoolVar(&config.Profiling, "pprof", false, "serve /debug/pprof/ at the --metrics address too")
	f.Var(&level, "log-level", "debug, info, warn or error")
	return setting.AsTyped(cmd)
}

func noArguments(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%q follows no flag; write --iface eth0,eth1 for a list, and --zero-copy=false for a switch", args[0])
	}
	return nil
}

func newLogger(level zapcore.Level) *zap.Logger {
	encoder := zap.NewDevelopmentEncoderConfig()
	return zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(encoder), zapcore.Lock(os.Stderr), level))
}
