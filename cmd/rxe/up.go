package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rxed/rxed/cmd/rxe/internal/background"
	"github.com/rxed/rxed/internal/dial"
)

func init() { moreCommands = append(moreCommands, upCommand) }

var errOwnSocket = errors.New("your own rxed has its socket where it is looked for; leave out --socket, or run rxed yourself")

func upCommand(*string) *cobra.Command {
	return &cobra.Command{
		Use:   "up [rxed's flags]",
		Short: "Start your own rxed in the background",
		Long: `Start your own rxed in the background, with a loopback device unless the flags say otherwise.
Your commands use it when the system has none. With --host, start a lab's host again.`,
		Example: `  rxe up
  rxe up --iface eth0
  rxe up --host 3`,
		DisableFlagParsing: true, // They are rxed's.
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case hasFlag(args, "-h", "--help", "-v", "--version"):
				return cmd.Help()
			case hasFlag(args, "--socket"):
				return errOwnSocket
			case hasFlag(args, "--host"):
				return hostUp(cmd.OutOrStdout(), strings.Fields(strings.Replace(strings.Join(args, " "), "=", " ", 1)))
			case !hasFlag(args, "--iface", "--loopback") && os.Getenv("RXED_IFACE") == "":
				args = append(args, "--loopback")
			}
			return ownUp(cmd, args)
		},
	}
}

func hasFlag(args []string, names ...string) bool {
	return slices.ContainsFunc(args, func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return slices.Contains(names, name)
	})
}

func ownUp(cmd *cobra.Command, flags []string) error {
	own, err := background.Own()
	if err != nil {
		return err
	}
	started, err := own.Up(flags)
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "rxed is %s; its log is %s\n", upState(started), own.Log())
	if first := dial.Find(""); first != own.Socket {
		fmt.Fprintf(cmd.ErrOrStderr(), "rxe: programs look at %s first; to use this one, export RXED_SOCKET=%s\n", first, own.Socket)
	}
	return nil
}

func hostUp(w io.Writer, words []string) error {
	if len(words) != 2 || words[0] != "--host" {
		return errors.New("a lab's host takes its number and no other flags; write rxe up --host K")
	}
	host, err := labHost(words[1])
	if err != nil {
		return err
	}
	started, err := host.Start()
	if err == nil {
		fmt.Fprintf(w, "host %d is %s\n", host.Number, upState(started))
	}
	return err
}

func upState(started bool) string {
	if started {
		return "up"
	}
	return "up already"
}
