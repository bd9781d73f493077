package main

import (
	"github.com/spf13/cobra"

	"github.com/rxed/rxed/cmd/rxe/internal/launch"
)

func init() { moreCommands = append(moreCommands, copyCommand) }

func copyCommand(*string) *cobra.Command {
	return &cobra.Command{
		Use:   "copy FOLDER",
		Short: "Copy the programs and libraries to a folder, such as a pod's volume",
		Long: `Copy rxe, rxed and rxeperf to FOLDER/bin, and the drop-in libraries to FOLDER/lib/rxed. They run from there.
That is how rxed's image, which has no cp, hands them to another container.`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return launch.CopyInstallation(args[0]) },
	}
}
