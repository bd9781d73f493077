// Rxe inspects and tries out rxed.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/setting"
	"github.com/rxed/rxed/internal/version"
)

func main() {
	if err := command().ExecuteContext(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "rxe:", err)
		os.Exit(1)
	}
}

// moreCommands holds the commands that have a file of their own, which adds them.
var moreCommands []func(socket *string) *cobra.Command

func command() *cobra.Command {
	root := &cobra.Command{Use: "rxe", Short: "Inspect and try out rxed", Version: version.String(), SilenceUsage: true, SilenceErrors: true}
	socket := root.PersistentFlags().String("socket", "", "`PATH` of rxed's control socket (default $RXED_SOCKET, else "+dial.DefaultSocket+", else that of rxe up)")
	addHostFlag(root, socket)
	root.AddCommand(
		devicesCommand(socket),
		qpsCommand(socket),
		statsCommand(socket),
	)
	for _, build := range moreCommands {
		root.AddCommand(build(socket))
	}
	return setting.AsTyped(root)
}
