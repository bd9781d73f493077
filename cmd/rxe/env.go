package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rxed/rxed/cmd/rxe/internal/background"
	"github.com/rxed/rxed/cmd/rxe/internal/lab"
	"github.com/rxed/rxed/cmd/rxe/internal/launch"
	"github.com/rxed/rxed/internal/dial"
)

func init() { moreCommands = append(moreCommands, envCommand) }

func envCommand(socket *string) *cobra.Command {
	return &cobra.Command{
		Use:   "env",
		Short: "Print the variables of rxe run, as NAME=VALUE lines",
		Long: `Print the variables that put programs on the running rxed without rxe run, as NAME=VALUE lines.
With them, /sys/class/infiniband shows the devices as they are now.`,
		Example: `  rxe env >>"$GITHUB_ENV"
  export $(rxe env)`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := lastingFolder()
			if err != nil {
				return err
			}
			settings, err := launch.Settings(dir, dial.Find(*socket))
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(settings, "\n"))
			}
			return err
		},
	}
}

// lastingFolder returns a folder for files that must outlast this command.
func lastingFolder() (string, error) {
	if l, err := lab.Current(); err == nil {
		return l.Dir, nil
	}
	own, err := background.Own()
	return filepath.Dir(own.Socket), err
}
