package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/report"
)

// listing makes a command that fetches rows from the daemon and prints them as a table or as JSON.
func listing[T report.Row](use, short string, socket *string, fetch func(*abi.Conn) ([]T, error), table func(io.Writer, []T)) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		conn, _, err := dial.Connect(dial.Options{Socket: *socket})
		if err != nil {
			return err
		}
		defer conn.Close()
		rows, err := fetch(conn)
		if err != nil {
			return err
		}
		if *asJSON {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return encoder.Encode(rows)
		}
		w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		table(w, rows)
		return w.Flush()
	}
	return cmd
}

func devicesCommand(socket *string) *cobra.Command {
	return listing("devices", "List the devices and their GIDs", socket, report.Devices, func(w io.Writer, devices []report.Device) {
		fmt.Fprintln(w, "DEVICE\tINTERFACE\tSTATE\tMTU\tWORKERS\tLINK\tMODE\tGIDS")
		for _, d := range devices {
			state := "down"
			if d.Up {
				state = "up"
			}
			gids := make([]string, len(d.GIDs))
			for i, g := range d.GIDs {
				gids[i] = fmt.Sprintf("%d: %v", g.Index, g.Address)
				if g.VLAN != 0 {
					gids[i] += fmt.Sprintf(" (VLAN %d)", g.VLAN)
				}
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%d\t%s\t%s\t%s\n", d.Name, cmp.Or(d.Interface, "-"), state, d.MTU, d.Workers, cmp.Or(d.Link, "-"), d.Mode,
				strings.Join(gids, "\n\t\t\t\t\t\t\t"))
		}
		for _, d := range devices {
			if kind := link.Kind(d.Link); kind == link.XDP || kind == link.UDP {
				fmt.Fprintf(w, "%s takes packets from %s\n", d.Name, allowed(d))
			}
		}
	})
}

func allowed(d report.Device) string {
	networks := make([]string, len(d.Allow))
	for i, n := range d.Allow {
		networks[i] = n.String()
	}
	return cmp.Or(strings.Join(networks, ","), "all sources")
}

func qpsCommand(socket *string) *cobra.Command {
	return listing("qps", "List the queue pairs", socket, report.QPs, func(w io.Writer, qps []report.QP) {
		fmt.Fprintln(w, "DEVICE\tQPN\tTYPE\tSTATE\tPID\tWORKER\tPEER\tPEER QPN\tSEND PSN\tRECV PSN\tMSN\tRESENT\tMEMORY\tLAST ERROR")
		for _, q := range qps {
			peer := "-\t-"
			if q.Peer.IsValid() {
				peer = fmt.Sprintf("%v\t%d", q.Peer, q.PeerQPN)
			}
			fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%d\t%d\t%s\t%d\t%d\t%d\t%d\t%s\t%s\n",
				q.Device, q.QPN, q.Type, q.State, q.PID, q.Worker, peer, q.SendPSN, q.RecvPSN, q.MSN, q.Resent, cmp.Or(q.Memory, "-"),
				cmp.Or(q.LastError, "-"))
		}
	})
}

func statsCommand(socket *string) *cobra.Command {
	var all *bool
	cmd := listing("stats", "Show the counters", socket, report.AllStats, func(w io.Writer, devices []report.Stats) {
		for _, d := range devices {
			fmt.Fprintf(w, "%s\n  messages_per_ack\t%.1f\n", d.Device, d.MessagesPerACK)
			printSorted(w, d.Counters, *all)
			fmt.Fprintln(w, "in use on", d.Device)
			printSorted(w, d.Objects, *all)
		}
	})
	all = cmd.Flags().BoolP("all", "a", false, "show those that are 0 too")
	return cmd
}

func printSorted[T uint64 | int64](w io.Writer, values map[string]T, all bool) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if values[name] != 0 || all {
			fmt.Fprintf(w, "  %s\t%d\n", name, values[name])
		}
	}
}
