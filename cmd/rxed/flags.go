package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"go.uber.org/zap/zapcore"

	"github.com/rxed/rxed/internal/daemon"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/auto"
)

// readEnvironment sets each flag that the command line has left out from its variable, unless
// that is empty.
func readEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		variable := "RXED_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		value := os.Getenv(variable)
		if err != nil || value == "" || f.Changed || f.Name == "help" || f.Name == "version" {
			return
		}
		f.Changed, err = true, f.Value.Set(value)
		if err != nil {
			err = fmt.Errorf("invalid value %q in %s: %w", value, variable, err)
		}
	})
	return err
}

// settleLink makes the flags that only XDP has insist on that link.
func settleLink(flags *pflag.FlagSet, c *daemon.Config) error {
	if !flags.Changed("xdp-mode") && !c.ZeroCopy {
		return nil
	}
	if link.Kind(c.Link) == link.UDP {
		return errors.New("--xdp-mode and --zero-copy are for the XDP link; leave them out, or leave out --link udp")
	}
	c.Link = auto.Choice(link.XDP)
	return nil
}

// An addressList is a flag of addresses, parted by commas. It may be repeated. Each may have the prefix
// length or zone that "ip address" and ping show it with.
type addressList []netip.Addr

func (l *addressList) Type() string { return "IP,..." }

func (l *addressList) String() string { return commas(*l) }

func (l *addressList) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		ip, err := netip.ParseAddr(item)
		if network, notNetwork := netip.ParsePrefix(item); notNetwork == nil {
			ip, err = network.Addr(), nil
		}
		if err != nil {
			return fmt.Errorf("%q is no IP address; write a list such as 192.0.2.1,2001:db8::1", item)
		}
		*l = append(*l, ip.Unmap().WithZone(""))
	}
	return nil
}

// A networkList is a flag of networks and single addresses, parted by commas. It may be repeated.
type networkList []netip.Prefix

func (l *networkList) Type() string { return "CIDR,..." }

func (l *networkList) String() string { return commas(*l) }

func (l *networkList) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		network, err := netip.ParsePrefix(item)
		if ip, notAddress := netip.ParseAddr(item); notAddress == nil {
			network, err = ip.Prefix(ip.BitLen())
		}
		if err != nil {
			return fmt.Errorf("%q is no network or address; write a list such as 192.0.2.0/24,2001:db8::1", item)
		}
		*l = append(*l, network)
	}
	return nil
}

func commas[T int | netip.Prefix | netip.Addr](list []T) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(list), "[]"), " ", ",")
}

// maxCPUs is what an affinity mask holds.
const maxCPUs = 1024

// A cpuList is a flag in the format of taskset: numbers and ranges, parted by commas.
type cpuList []int

func (l *cpuList) Type() string { return "LIST" }

func (l *cpuList) String() string { return commas(*l) }

func (l *cpuList) Set(text string) error {
	*l = nil
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil || first > last || last >= maxCPUs {
			return fmt.Errorf("%q is no CPU or range of CPUs; write a list such as 2,4-7", item)
		}
		for id := first; id <= last; id++ {
			*l = append(*l, id)
		}
	}
	return nil
}

type levelFlag struct{ zapcore.Level }

func (*levelFlag) Type() string { return "LEVEL" }
