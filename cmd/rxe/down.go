package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/cmd/rxe/internal/background"
)

func init() { moreCommands = append(moreCommands, downCommand, watchCommand) }

func downCommand(*string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Stop your own rxed, or a lab's host",
		Example: `  rxe down
  rxe down --host 3 --kill`,
		Args: cobra.NoArgs,
	}
	kill := cmd.Flags().Bool("kill", false, "use SIGKILL, so that peers are told nothing, as in a crash")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		daemon, name, err := daemonToStop(cmd)
		if err != nil {
			return err
		}
		signal := unix.SIGTERM
		if *kill {
			signal = unix.SIGKILL
		}
		stopped, err := daemon.Down(signal)
		switch {
		case err != nil:
			return err
		case stopped:
			fmt.Fprintln(cmd.OutOrStdout(), name, "is down")
		default:
			fmt.Fprintln(cmd.OutOrStdout(), name, "was not up")
		}
		return nil
	}
	return cmd
}

func daemonToStop(cmd *cobra.Command) (d background.Daemon, name string, err error) {
	if cmd.Flags().Changed("socket") {
		return d, "", errOwnSocket
	}
	if flag := cmd.Flag("host"); flag.Changed {
		host, err := labHost(flag.Value.String())
		return host.Daemon, fmt.Sprint("host ", host.Number), err
	}
	d, err = background.Own()
	return d, "rxed", err
}

func watchCommand(*string) *cobra.Command {
	return &cobra.Command{
		Use: background.WatchCommand + " SOCKET", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return background.Daemon{Socket: args[0]}.Watch() },
	}
}
