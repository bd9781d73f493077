package main

import (
	"cmp"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rxed/rxed/cmd/rxe/internal/inspect"
)

func init() { moreCommands = append(moreCommands, captureCommand) }

func captureCommand(socket *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "capture -w FILE",
		Short: "Record a device's frames as pcapng, which tcpdump cannot see",
		Example: `  rxe capture -w roce.pcapng -c 1000
  rxe capture -w - | wireshark -k -i -`,
		Args: cobra.NoArgs,
	}
	path := cmd.Flags().StringP("write", "w", "", "write to `FILE`, or with - to standard output")
	count := cmd.Flags().Uint64P("count", "c", 0, "stop after `N` frames (default at Ctrl-C)")
	name := deviceFlag(cmd)
	_ = cmd.MarkFlagRequired("write") // The flag exists.
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		device, err := inspect.Open(*socket, *name)
		if err != nil {
			return err
		}
		defer device.Close()
		capture, err := device.Capture()
		if err != nil {
			return err
		}
		out := os.Stdout
		if *path != "-" {
			// It will hold other people's data.
			if out, err = os.OpenFile(*path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err != nil {
				return fmt.Errorf("%w; choose another file with -w", err)
			}
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "capturing on %s\n", device.Name)
		frames, missed, err := capture.WritePcapng(ctx, out, *count)
		fmt.Fprintf(cmd.ErrOrStderr(), "%d frames captured, %d missed\n", frames, missed)
		return cmp.Or(err, out.Close())
	}
	return cmd
}

func deviceFlag(cmd *cobra.Command) *string {
	return cmd.Flags().StringP("device", "d", "", "`NAME` of the device or of its interface (default the first)")
}
