package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rxed/rxed/cmd/rxe/internal/inspect"
	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/transport/ib"
)

func init() { moreCommands = append(moreCommands, faultCommand) }

func faultCommand(socket *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fault",
		Short: "Make a device lose, delay, reorder or duplicate what it receives, or fail a QP",
		Long: `Make a device lose, delay, reorder or duplicate the frames that it receives, from the
network or from itself. Each call replaces the earlier settings for the same frames. Without flags,
show them. In a lab it acts on every host, unless --host or --between says which.`,
		Example: `  rxe fault --loss 1% --delay 200us --seed 7
  rxe fault --from 192.0.2.2 --loss 100%
  rxe fault --between 0-3:4-7 --loss 100%
  rxe fault --clear
  rxe fault --fail-qp 4711`,
		Args: cobra.NoArgs,
	}
	var faults abi.Faults
	f := cmd.Flags()
	f.Var((*chance)(&faults.Loss), "loss", "drop this share of the frames, such as 0.5%")
	f.Var((*chance)(&faults.Duplicate), "duplicate", "deliver this share twice")
	f.Var((*chance)(&faults.Reorder), "reorder", "deliver this share 200 us late")
	f.DurationVar((*time.Duration)(&faults.Delay), "delay", 0, "delay every frame")
	f.Uint64Var(&faults.Seed, "seed", 0, "pick the same frames as an earlier run (default random)")
	reset := f.Bool("clear", false, "end all faults, or those of --from or --between")
	f.String("from", "", "only the frames from this `ADDRESS`")
	f.String("between", "", "only the frames between two `GROUPS` of a lab's hosts, both ways, such as 0:1 or 0-3:4,5")
	qpn := f.Uint32("fail-qp", 0, "move the QP with this `NUMBER` to the error state, with a fatal event")
	name := deviceFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		setting := slices.ContainsFunc([]string{"loss", "duplicate", "reorder", "delay"}, f.Changed)
		switch {
		case setting && *reset, (setting || *reset) && f.Changed("fail-qp"):
			return errors.New("setting faults, --clear and --fail-qp exclude each other; run one at a time")
		case f.Changed("seed") && !setting:
			return errors.New("--seed alone does nothing; add --loss, --duplicate or --reorder")
		case (f.Changed("from") || f.Changed("between")) && !setting && !*reset:
			return errors.New("--from and --between say only where; add a fault such as --loss 100%, or --clear")
		case setting && !f.Changed("seed"):
			faults.Seed = uint64(rand.Uint32())
		}
		targets, err := faultTargets(f, *socket)
		if err != nil {
			return err
		}
		act := func(t faultTarget) error {
			device, err := inspect.Open(t.socket, *name)
			if err != nil {
				return err
			}
			defer device.Close()
			if f.Changed("fail-qp") {
				return device.FailQP(ib.QPN(*qpn))
			}
			if setting || *reset {
				if err := t.set(device, faults); err != nil {
					return err
				}
			}
			return showFaults(cmd.OutOrStdout(), cmp.Or(t.label, device.Name), device)
		}
		for _, t := range targets {
			if err := act(t); t.label != "" && errors.Is(err, dial.ErrNoDaemon) {
				fmt.Fprintf(cmd.OutOrStdout(), "%s: down\n", t.label)
			} else if err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}

func showFaults(w io.Writer, label string, device *inspect.Device) error {
	general, err := device.Faults()
	if err != nil {
		return err
	}
	peers, err := device.PeerFaults()
	if !general.None() || len(peers) == 0 {
		fmt.Fprintf(w, "%s: %s\n", label, describeFaults(general))
	}
	for _, p := range peers {
		fmt.Fprintf(w, "%s: --from %v %s\n", label, p.Peer.Addr(), describeFaults(p.Faults))
	}
	return err
}

// describeFaults gives the flags that would set them.
func describeFaults(f abi.Faults) string {
	if f.None() {
		return "no faults"
	}
	return fmt.Sprintf("--loss %v --duplicate %v --reorder %v --delay %v --seed %d",
		(*chance)(&f.Loss), (*chance)(&f.Duplicate), (*chance)(&f.Reorder), time.Duration(f.Delay), f.Seed)
}

// A chance is a flag that is written as a percentage and held out of abi.FaultScale.
type chance uint32

func (*chance) Type() string { return "PERCENT" }

func (c *chance) String() string {
	if *c == 0 {
		return "0"
	}
	return strconv.FormatFloat(float64(*c)*100/abi.FaultScale, 'f', -1, 64) + "%"
}

// Set insists on the sign, since 0.5 could mean a half or half a percent.
func (c *chance) Set(text string) error {
	number, signed := strings.CutSuffix(text, "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if inRange := percent == 0 || signed && percent >= 100.0/abi.FaultScale && percent <= 100; err != nil || !inRange {
		return errors.New("write 0, or a percentage from 0.0001% to 100% with its sign")
	}
	*c = chance(math.Round(percent / 100 * abi.FaultScale))
	return nil
}
