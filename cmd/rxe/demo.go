package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rxed/rxed/cmd/rxe/internal/demo"
)

func init() { moreCommands = append(moreCommands, demoCommand) }

func demoCommand(*string) *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Run verified transfers between two temporary hosts, and measure them",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// With SIGPIPE, a reader that leaves early does not prevent the cleaning up either.
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
			defer stop()
			return demo.Run(ctx, cmd.OutOrStdout())
		},
	}
}
