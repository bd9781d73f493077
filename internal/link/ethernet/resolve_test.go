package ethernet

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
)

func (n node) source(ip netip.Addr) link.Address {
	table := n.State().Addresses
	return table[slices.IndexFunc(table, func(a link.Address) bool { return a.IP == ip })]
}

func (n node) resolve(t *testing.T, src, dst netip.Addr, want link.MAC) link.NextHop {
	t.Helper()
	hop, err := n.Resolve(t.Context(), n.source(src), dst)
	check(t, err)
	t.Cleanup(hop.Release)
	if hop.MAC() != want {
		t.Errorf("%v is reached through %x, want %x", dst, hop.MAC(), want)
	}
	return hop
}

func macOf(t *testing.T, h testhost.Host) link.MAC {
	t.Helper()
	iface, err := h.Netlink.LinkByName(netlab.Iface)
	check(t, err)
	return link.MAC(iface.Attrs().HardwareAddr)
}

func TestResolveNeighbour(t *testing.T) {
	a, b := pair(t, netlab.Wire{}, Config{})
	a.resolve(t, a.IPv4, b.IPv4, b.State().MAC)
	a.resolve(t, a.IPv6, b.IPv6, b.State().MAC)
	a.resolve(t, a.State().Addresses[0].IP, b.State().Addresses[0].IP, b.State().MAC)
}

func TestResolveThroughRouterFollowsTheRoute(t *testing.T) {
	hostA, router, b := testhost.Routed(t, netlab.Wire{})
	a := open(t, hostA, Config{})
	hop4, hop6 := a.resolve(t, a.IPv4, b.IPv4, macOf(t, router)), a.resolve(t, a.IPv6, b.IPv6, macOf(t, router))
	ip(t, hostA, "neigh add fe80::9 lladdr 02:00:00:00:00:09 dev eth0")
	ip(t, hostA, "route add "+b.IPv4.String()+" via inet6 fe80::9 dev eth0")
	ip(t, hostA, "route add "+b.IPv6.String()+" via fe80::9 dev eth0")
	want := link.MAC{2, 5: 9}
	testhost.Eventually(t, "both hops move", func() bool { return hop4.MAC() == want && hop6.MAC() == want })
}

func TestResolveStaysOnItsInterface(t *testing.T) {
	a, b := pair(t, netlab.Wire{}, Config{})
	for _, command := range []string{
		"link add other up type veth peer name other-peer", "link set other-peer up",
		"route add 198.51.100.0/24 dev other", "route add 2001:db8:9::/64 dev other",
		"route add 192.0.2.2/32 dev other", "route add 2001:db8::2/128 dev other",
	} {
		ip(t, a.Host, command)
	}
	a.resolve(t, a.IPv4, b.IPv4, b.State().MAC)
	a.resolve(t, a.IPv6, b.IPv6, b.State().MAC)
	for _, c := range []struct {
		src         link.Address
		dst, remedy string
	}{
		{a.source(a.IPv4), "198.51.100.1", "ip route"},
		{a.source(a.IPv6), "2001:db8:9::1", "ip route"},
		{a.source(a.IPv4), "203.0.113.1", "ip route"},
		{a.source(a.IPv6), "2001:db8:7::1", "ip route"},
		{a.source(a.IPv4), "192.0.2.255", "ip route"},
		{a.source(a.IPv4), "0.0.0.0", "peer's address"},
		{a.source(a.IPv4), "2001:db8::2", "same IP version"},
		{link.Address{IP: a.IPv4, Interface: 1}, "192.0.2.2", "GID table"},
	} {
		_, err := a.Resolve(t.Context(), c.src, netip.MustParseAddr(c.dst))
		wantError(t, err, unix.ENETUNREACH, c.remedy)
	}
}

func TestResolveGivesUpOnASilentHost(t *testing.T) {
	a, _ := pair(t, netlab.Wire{}, Config{})
	nobody := netip.MustParseAddr("192.0.2.99")
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := a.Resolve(ctx, a.source(a.IPv4), nobody)
	if !errors.Is(err, unix.EHOSTUNREACH) || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with a deadline: %v", err)
	}
	_, err = a.Resolve(t.Context(), a.source(a.IPv4), nobody)
	wantError(t, err, unix.EHOSTUNREACH, "ping")
}

func TestSuspicionFindsAMACThatChangedSilently(t *testing.T) {
	hostA, b := testhost.Pair(t, netlab.Wire{})
	for _, family := range []string{"ipv4", "ipv6"} { // Left alone, the kernel would never ask again.
		check(t, hostA.Sysctl("net."+family+".neigh.eth0.base_reachable_time_ms", "3600000"))
	}
	a := open(t, hostA, Config{})
	hops := []link.NextHop{a.resolve(t, a.IPv4, b.IPv4, macOf(t, b)), a.resolve(t, a.IPv6, b.IPv6, macOf(t, b))}
	ip(t, b, "link set eth0 address 02:00:00:00:00:09")
	for _, hop := range hops {
		testhost.Eventually(t, "the new MAC is found", func() bool {
			hop.Suspect()
			return hop.MAC() == link.MAC{2, 5: 9}
		})
		if n := testing.AllocsPerRun(100, func() { hop.Suspect(); hop.MAC() }); n != 0 {
			t.Errorf("%v allocations", n)
		}
	}
}

func TestHopInUseIsKeptAndProbed(t *testing.T) {
	a, b := pair(t, netlab.Wire{}, Config{})
	first, hop := a.resolve(t, a.IPv4, b.IPv4, b.State().MAC), a.resolve(t, a.IPv4, b.IPv4, b.State().MAC)
	first.Release()
	first.Release()
	inState := func(state string) func() bool {
		return func() bool { return strings.Contains(ip(t, a.Host, "neigh show 192.0.2.2"), state) }
	}
	check(t, a.Sysctl("net.ipv4.neigh.eth0.delay_first_probe_time", "0"))
	ip(t, a.Host, "neigh change 192.0.2.2 dev eth0 nud stale")
	testhost.Eventually(t, "a stale entry is confirmed", inState("REACHABLE"))

	ip(t, b.Host, "addr del 192.0.2.2/24 dev eth0")
	ip(t, a.Host, "neigh del 192.0.2.2 dev eth0")
	testhost.Eventually(t, "a lost entry is asked for", inState("INCOMPLETE"))
	if hop.MAC() != b.State().MAC {
		t.Errorf("the last MAC became %x", hop.MAC())
	}
}

func TestStaticNeighbourIsLeftAlone(t *testing.T) {
	a, b := pair(t, netlab.Wire{}, Config{})
	ip(t, a.Host, "neigh replace 192.0.2.2 lladdr 02:00:00:00:00:09 dev eth0")
	hop := a.resolve(t, a.IPv4, b.IPv4, link.MAC{2, 5: 9})
	hop.Suspect()
	time.Sleep(100 * time.Millisecond) // Nothing should happen, so there is nothing to wait for.
	if got := ip(t, a.Host, "neigh show 192.0.2.2"); !strings.Contains(got, "PERMANENT") {
		t.Errorf("the entry became %q", got)
	}
}
