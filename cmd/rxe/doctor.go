package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/rxed/rxed/cmd/rxe/internal/doctor"
)

func init() { moreCommands = append(moreCommands, doctorCommand) }

func doctorCommand(socket *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check whether rxed can run well here, and say what to do if not",
		Long: `Check whether rxed can run well here, and say what to do if not. It changes nothing.
Run it as the user that starts rxed. The exit status is 1 if a check fails; warnings do not count.`,
		Args: cobra.NoArgs,
	}
	interfaces := cmd.Flags().StringSlice("iface", nil, "check the interface `NAME` (default the daemon's, else all Ethernet interfaces that are up)")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		findings, err := doctor.Examine(*socket, *interfaces)
		if err != nil {
			return err
		}
		if *asJSON {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			err = encoder.Encode(findings)
		} else {
			err = printFindings(cmd.OutOrStdout(), findings)
		}
		if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Fail }) {
			return errors.New("a check has failed; follow its remedy")
		}
		return err
	}
	return cmd
}

func printFindings(out io.Writer, findings []doctor.Finding) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, f := range findings {
		fmt.Fprintf(w, "%s\t%s\t%s\n", f.Status, strings.TrimSpace(f.Interface+" "+f.Check), f.Detail)
		if f.Remedy != "" {
			fmt.Fprintf(w, "\t\tremedy: %s\n", f.Remedy)
		}
	}
	return w.Flush()
}
