package main

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/rxed/rxed/internal/setting"
)

// An addressList is a flag of addresses, parted by commas. It may be repeated. Each may have the prefix
// length or zone that "ip address" and ping show it with.
type addressList []netip.Addr

func (l *addressList) Type() string { return "IP,..." }

func (l *addressList) String() string { return commas(*l) }

func (l *addressList) Set(text string) error {
	items, err := setting.List(text)
	for _, item := range items {
		ip, err := netip.ParseAddr(item)
		if network, notNetwork := netip.ParsePrefix(item); notNetwork == nil {
			ip, err = network.Addr(), nil
		}
		if err != nil {
			return fmt.Errorf("%q is no IP address; write a list such as 192.0.2.1,2001:db8::1", item)
		}
		*l = append(*l, ip.Unmap().WithZone(""))
	}
	return err
}

// A networkList is a flag of networks and single addresses, parted by commas. It may be repeated.
type networkList []netip.Prefix

func (l *networkList) Type() string { return "CIDR,..." }

func (l *networkList) String() string { return commas(*l) }

func (l *networkList) Set(text string) error {
	items, err := setting.List(text)
	for _, item := range items {
		network, err := netip.ParsePrefix(item)
		if ip, notAddress := netip.ParseAddr(item); notAddress == nil {
			network, err = ip.Prefix(ip.BitLen())
		}
		if err != nil {
			return fmt.Errorf("%q is no network or address; write a list such as 192.0.2.0/24,2001:db8::1", item)
		}
		*l = append(*l, network)
	}
	return err
}

// networks returns the list in its plain form, and warns of what may allow more than was meant.
func (l networkList) networks(log *zap.Logger) (plain []netip.Prefix) {
	const mappedBits = 96 // What precedes the IPv4 address in a GID.
	for _, written := range l {
		network := written.Masked()
		if network != written {
			log.Warn("--allow has an address with a shorter prefix, which allows its whole network; for one host, leave out the length",
				zap.Stringer("written", written), zap.Stringer("allowed", network))
		}
		if network.Addr().Is4In6() {
			network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
		}
		plain = append(plain, network)
	}
	return plain
}

func commas[T int | netip.Prefix | netip.Addr](list []T) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(list), "[]"), " ", ",")
}

// maxCPUs is what an affinity mask holds.
const maxCPUs = 1024

// A cpuList is a flag in the format of taskset: numbers and ranges, parted by commas. It may be repeated.
type cpuList []int

func (l *cpuList) Type() string { return "LIST" }

func (l *cpuList) String() string { return commas(*l) }

func (l *cpuList) Set(text string) error {
	items, err := setting.List(text)
	for _, item := range items {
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
	return err
}

type levelFlag struct{ zapcore.Level }

func (*levelFlag) Type() string { return "LEVEL" }
