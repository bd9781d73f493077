package survey

import (
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/rxed/rxed/internal/netif"
)

// findRival returns an interface on one of another's IPv4 subnets that speaks for it in ARP, or "". By
// default each interface answers for all of the host's addresses.
func findRival(host *netif.Host, iface netif.Interface, others []netif.Interface) (string, error) {
	subnets, err := host.Subnets()
	if err != nil || !iface.ARP {
		return "", err
	}
	overlapsOwn := func(p netip.Prefix) bool { return slices.ContainsFunc(subnets[iface.Index], p.Overlaps) }
	for _, other := range others {
		if other.Index != iface.Index && other.ARP && other.Enabled && slices.ContainsFunc(subnets[other.Index], overlapsOwn) && speaksForAll(other.Name) {
			return other.Name, nil
		}
	}
	return "", nil
}

func speaksForAll(name string) bool {
	ignore := setting(name, "arp_ignore")
	onlyForItself := (ignore == 1 || ignore == 2) && setting(name, "arp_announce") == 2
	return !onlyForItself && setting(name, "arp_filter") == 0 // With the filter, the administrator's routes decide.
}

// setting returns the larger of an interface's own value and that of all, as the kernel does.
func setting(iface, name string) (value int) {
	for _, scope := range []string{"all", iface} {
		text, _ := os.ReadFile("/proc/sys/net/ipv4/conf/" + scope + "/" + name) // What cannot be read has the default, 0.
		n, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		value = max(value, n)
	}
	return value
}
