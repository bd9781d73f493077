package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/cmd/rxe/internal/top"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/report"
)

// minInterval spares the workers, which pause for each listing.
const minInterval = 10 * time.Millisecond

func init() { moreCommands = append(moreCommands, topCommand) }

func topCommand(socket *string) *cobra.Command {
	cmd := &cobra.Command{Use: "top", Short: "Show live rates for each process and queue pair", Args: cobra.NoArgs}
	interval := cmd.Flags().DurationP("interval", "i", time.Second, "`TIME` between updates")
	count := cmd.Flags().UintP("count", "n", 0, "stop after `N` updates, or with 0 never (default 0 on a terminal, else 1)")
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object for each update")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *interval < minInterval {
			return fmt.Errorf("--interval is %v; use %v or more", *interval, minInterval)
		}
		show := redraw
		if _, err := unix.IoctlGetWinsize(unix.Stdout, unix.TIOCGWINSZ); err != nil {
			show = printView
			if !cmd.Flags().Changed("count") {
				*count = 1
			}
		}
		if *asJSON {
			show = func(v top.View) error { return json.NewEncoder(os.Stdout).Encode(v) }
		}
		return watch(*socket, *interval, *count, show)
	}
	return cmd
}

func watch(socket string, interval time.Duration, count uint, show func(top.View) error) error {
	conn, _, err := dial.Connect(dial.Options{Socket: socket})
	if err != nil {
		return err
	}
	defer conn.Close()
	before, err := report.QPs(conn)
	for shown, then := uint(0), time.Now(); err == nil && (count == 0 || shown < count); shown++ {
		time.Sleep(interval)
		var after []report.QP
		if after, err = report.QPs(conn); err != nil {
			break
		}
		now := time.Now()
		err = show(top.Between(before, after, now.Sub(then)))
		before, then = after, now
	}
	return err
}

func printView(v top.View) error {
	_, err := fmt.Println(formatView(v))
	return err
}

// redraw replaces what the terminal shows with as much of a view as fits.
func redraw(v top.View) error {
	const homeAndClear = "\x1b[H\x1b[J"
	lines := strings.SplitAfter(formatView(v), "\n")
	if size, err := unix.IoctlGetWinsize(unix.Stdout, unix.TIOCGWINSZ); err == nil && size.Row > 1 {
		lines = lines[:min(len(lines), int(size.Row)-1)]
	}
	_, err := fmt.Print(homeAndClear, strings.Join(lines, ""))
	return err
}

func formatView(v top.View) string {
	const rateTitles = "TX Gb/s\tRX Gb/s\tTX pkt/s\tRX pkt/s\tRESENT/s"
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "PID\tCOMMAND\tQPS\t"+rateTitles)
	for _, p := range v.Processes {
		fmt.Fprintf(w, "%d\t%s\t%d\t", p.PID, cmp.Or(p.Command, "-"), p.QPs)
		printRates(w, p.Rates)
	}
	fmt.Fprintln(w, "\nDEVICE\tQPN\tTYPE\tSTATE\tPID\tPEER\t"+rateTitles)
	for _, q := range v.QPs {
		peer := "-"
		if q.Peer.IsValid() {
			peer = q.Peer.String()
		}
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%d\t%s\t", q.Device, q.QPN, q.Type, q.State, q.PID, peer)
		printRates(w, q.Rates)
	}
	w.Flush()
	return text.String()
}

func printRates(w io.Writer, r top.Rates) {
	fmt.Fprintf(w, "%.3f\t%.3f\t%.0f\t%.0f\t%.0f\n", r.SentGbps, r.ReceivedGbps, r.SentPackets, r.ReceivedPackets, r.Resent)
}
