package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/rxed/rxed/cmd/rxe/internal/lab"
	"github.com/rxed/rxed/cmd/rxe/internal/launch"
)

func init() { moreCommands = append(moreCommands, labCommand, sweepCommand) }

func labCommand(socket *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lab N -- COMMAND [ARGUMENT...]",
		Short: "Run a command with N RDMA hosts on this machine, without root",
		Long: fmt.Sprintf(`Run a command with 1 to %d hosts, each with its own device and loopback address. $RXED_HOSTS lists
the addresses, and --host K picks a host, counting from 0. When the command ends, so does all that it started.`, lab.MaxHosts),
		Example: `  rxe lab 2 -- bash
  rxe lab 8 -- mpirun -n 8 rxe run --host rank -- ./program`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 && (args[1] == "-h" || args[1] == "--help") {
				return cmd.Help()
			}
			if len(args) > 1 && args[1] == "--" {
				args = append(args[:1], args[2:]...)
			}
			if len(args) < 2 {
				return errors.New("lab needs a number of hosts and a command; try rxe lab 2 -- bash")
			}
			hosts, err := strconv.Atoi(args[0])
			if err != nil || hosts < 1 || hosts > lab.MaxHosts {
				return fmt.Errorf("a lab cannot have %q hosts; use 1 to %d", args[0], lab.MaxHosts)
			}
			if *socket != "" {
				return errors.New("a lab starts daemons of its own; leave out --socket and --host")
			}
			status, err := runLab(hosts, args[1:])
			if err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "rxe:", err)
			}
			os.Exit(status)
			return nil
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { // A negative number looks like a flag.
		return fmt.Errorf("%w; write rxe lab N -- COMMAND, and use 1 to %d for N", err, lab.MaxHosts)
	})
	cmd.Flags().SetInterspersed(false) // The command's flags are its own, with or without --.
	return cmd
}

func runLab(hosts int, command []string) (status int, err error) {
	l, end, err := lab.Start(hosts)
	if err != nil {
		return launch.StatusFailed, err
	}
	defer func() { err = errors.Join(err, end()) }()
	var settings []string
	if os.Getenv("RXED_ROOT") != "" { // Under rxe run or rxe env, /sys/class/infiniband would still show the outer daemon.
		if settings, err = launch.Settings(l.Dir, l.Hosts[0].Socket); err != nil {
			return launch.StatusFailed, err
		}
	}
	return launch.Plain(command, append(l.Environment(), settings...))
}

func sweepCommand(*string) *cobra.Command {
	return &cobra.Command{
		Use: lab.SweepCommand + " FOLDER", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return lab.Sweep(args[0], cmd.InOrStdin()) },
	}
}
