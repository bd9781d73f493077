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
	cmd := &cobra.Command{
		Use:   "run -- COMMAND [ARGUMENT...]",
		Short: "Run an unmodified RDMA program on rxed",
		Long: `Run a program, and all that it starts, with rxed's libibverbs and librdmacm in place of the system's.
If no rxed is running and none is named, the command gets a private loopback device.`,
		Example: `  rxe run -- ibv_devinfo
  rxe run -- ib_write_bw 192.0.2.1`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("run needs a command; try rxe run -- ibv_devinfo")
			}
			status, err := launch.Run(launch.Config{Command: args, Socket: *socket, Notes: cmd.ErrOrStderr()})
			if err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "rxe:", err)
			}
			os.Exit(status)
			return nil
		},
	}
	cmd.Flags().SetInterspersed(false) // The command's flags are its own, with or without --.
	return cmd
}
