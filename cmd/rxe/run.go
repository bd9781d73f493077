package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/rxed/rxed/cmd/rxe/internal/launch"
)

func init() { moreCommands = append(moreCommands, runCommand) }

func runCommand(socket *string) *cobra.Command {
	var config launch.Config
	var keeper int
	var interfaces []string
	cmd := &cobra.Command{
		Use:   "run -- COMMAND [ARGUMENT...]",
		Short: "Run an unmodified RDMA program on rxed",
		Long: `Run a program, and all that it starts, with rxed's libibverbs and librdmacm in place of the system's.
If no rxed is running and none is named, the command gets a private loopback device.`,
		Example: `  rxe run -- ibv_devinfo
  rxe run --iface eth0 -- ib_write_bw 192.0.2.1
  rxe run --expect-traffic -- make check`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("run needs a command; try rxe run -- ibv_devinfo")
			}
			if cmd.Flags().Changed("iface") && len(interfaces) == 0 {
				return errors.New("--iface is empty; name an interface, or leave the flag out")
			}
			config.Command, config.Socket = args, *socket
			run := launch.Run
			if cmd.Flags().Changed(launch.KeeperFlag) {
				run = func(c launch.Config) (int, error) { return launch.Keep(c, keeper) }
			}
			status, err := runOnDaemon(config, interfaces, run)
			if err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "rxe:", err)
			}
			os.Exit(status)
			return nil
		},
	}
	cmd.Flags().BoolVar(&config.ExpectTraffic, "expect-traffic", false, "fail if the command sent no RDMA packet")
	cmd.Flags().StringSliceVar(&interfaces, "iface", nil, "start your own rxed on the interface `NAME` if none serves it, until its last command ends")
	cmd.Flags().IntVar(&keeper, launch.KeeperFlag, 0, "")
	cmd.Flags().Lookup(launch.KeeperFlag).Hidden = true
	cmd.Flags().SetInterspersed(false) // The command's flags are its own, with or without --.
	return cmd
}
