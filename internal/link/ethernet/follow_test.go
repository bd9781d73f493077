package ethernet

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
)

var (
	group4 = netip.MustParseAddr("239.1.2.3")
	group6 = netip.MustParseAddr("ff0e::1:2")
)

func TestAddressesAreFollowedAndKeepTheirSlots(t *testing.T) {
	a, b := pair(t, netlab.Wire{}, Config{})
	if got := b.State().Addresses; !got[0].IP.IsLinkLocalUnicast() || got[1].IP != b.IPv4 || got[2].IP != b.IPv6 {
		t.Fatalf("the table is %v", got)
	}
	added := netip.MustParseAddr("198.51.100.7")
	ip(t, b.Host, "addr add 198.51.100.7/24 dev eth0")
	testhost.Eventually(t, "a change is announced", func() bool { return len(b.Changed()) > 0 })
	b.await(t, "the address appears", func(s *link.State) bool { return s.IsLocal(added) })
	deliver(t, a.ports[0].sockets, b.ports[0].sockets, packet(b.State().MAC, added, 2, 8))

	ip(t, b.Host, "addr del 192.0.2.2/24 dev eth0")
	b.await(t, "the address goes", func(s *link.State) bool { return !s.IsLocal(b.IPv4) })
	if got := b.State().Addresses; got[1].IP.IsValid() || got[3].IP != added {
		t.Errorf("the table is %v", got)
	}
	leftToKernel(t, a, b, b.packet(2, 8))
}

func TestLinkLocalAddressIsDerivedWhenMissing(t *testing.T) {
	a, b := pair(t, netlab.Wire{}, Config{})
	check(t, b.Sysctl("net.ipv6.conf.eth0.disable_ipv6", "1"))
	ip(t, b.Host, "link set eth0 address 02:11:22:33:44:55")
	want := netip.MustParseAddr("fe80::11:22ff:fe33:4455")
	b.await(t, "slot 0 follows the MAC", func(s *link.State) bool { return s.Addresses[0].IP == want })
	deliver(t, a.ports[0].sockets, b.ports[0].sockets, packet(b.State().MAC, want, 2, 8))
}

func TestMTUIsFollowed(t *testing.T) {
	a, b := pair(t, netlab.Wire{}, Config{})
	for _, n := range []node{a, b} {
		ip(t, n.Host, "link set eth0 mtu 4200")
		n.await(t, "the MTU grows", func(s *link.State) bool { return s.MTU == 4200 })
	}
	deliver(t, a.ports[0].sockets, b.ports[0].sockets, b.packet(2, 4096))
}

func TestFlapDropsFramesAndRecovers(t *testing.T) {
	const sent = 2 * sendFrames
	a, b := pair(t, netlab.Wire{}, Config{})
	ip(t, a.Host, "link set eth0 down")
	for _, n := range []node{a, b} { // One is down, and the other has no carrier.
		n.await(t, "the link goes down", func(s *link.State) bool { return !s.Up })
		for range sent {
			send(n.ports[0].sockets, packet(link.MAC{2}, group4, 2, 8))
		}
		if got := n.counter("xsk_tx_dropped"); got < sent-1 || got > sent {
			t.Errorf("%d of %d frames were counted as dropped", got, sent)
		}
	}
	ip(t, a.Host, "link set eth0 up")
	for _, n := range []node{a, b} {
		check(t, n.WaitUp(netlab.Iface))
		n.await(t, "the link comes up", func(s *link.State) bool { return s.Up })
	}
	deliver(t, a.ports[0].sockets, b.ports[0].sockets, b.packet(2, 8))
	deliver(t, b.ports[0].sockets, a.ports[0].sockets, a.packet(2, 8))
}

func TestRemovedInterfaceIsDown(t *testing.T) {
	a, b := pair(t, netlab.Wire{}, Config{})
	ip(t, a.Host, "link del eth0")
	a.await(t, "the link goes down", func(s *link.State) bool { return !s.Up })
	send(a.ports[0].sockets, b.packet(2, 8))
	send(a.ports[0].sockets, b.packet(2, 8))
	if a.counter("xsk_tx_dropped") == 0 || each(a.ports[0].sockets, 1, nil) != 0 {
		t.Error("frames still travel")
	}
}

func TestNewQueuesAreServedAndWakeTheWorker(t *testing.T) {
	testhost.NeedTool(t, "ethtool")
	hostA, hostB := testhost.Pair(t, netlab.Wire{Queues: 4})
	hostA.Run(t, "ethtool", "-L", netlab.Iface, "tx", "1")
	hostB.Run(t, "ethtool", "-L", netlab.Iface, "rx", "1")
	a, b := open(t, hostA, Config{Workers: 4}), open(t, hostB, Config{})
	deliver(t, a.ports[3].sockets, b.ports[0].sockets, b.packet(2, 8))

	woken := make(chan bool)
	go func() { woken <- sleep(b.ports[0].sockets) }()
	hostB.Run(t, "ethtool", "-L", netlab.Iface, "rx", "4")
	hostA.Run(t, "ethtool", "-L", netlab.Iface, "tx", "4")
	if !<-woken || len(b.ports[0].Descriptors()) != 1+4 || !sleep(a.ports[3].sockets) {
		t.Fatal("the workers did not notice the new queues")
	}
	send(a.ports[3].sockets, b.packet(2, 8))
	testhost.Eventually(t, "the frame arrives on the last queue", b.ports[0].set.Load().receivers[3].Ready)
	receive(t, b.ports[0].sockets)
	testhost.Eventually(t, "the bell is silent", func() bool {
		b.ports[0].Wake()
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(b.ports[0].replaced), Events: unix.POLLIN}}, 0)
		return n == 0
	})
}

func TestGroupArrivesUntilTheLastLeave(t *testing.T) {
	a, b := pair(t, netlab.Wire{}, Config{Workers: 2})
	for _, group := range []netip.Addr{group4, group6} {
		joined := func() bool { return slices.Contains(strings.Fields(ip(t, b.Host, "maddr show eth0")), group.String()) }
		hop, err := a.Resolve(t.Context(), a.State().Addresses[1], group)
		check(t, err)
		frame := packet(hop.MAC(), group, 0xffffff, 8)
		leftToKernel(t, a, b, frame)

		first, err := b.Join(group)
		check(t, err)
		second, err := b.Join(group)
		check(t, err)
		first()
		first()
		deliver(t, a.ports[0].sockets, b.ports[0].sockets, frame)
		if !joined() {
			t.Errorf("the kernel is not in %v", group)
		}
		second()
		leftToKernel(t, a, b, frame)
		if joined() {
			t.Errorf("the kernel is still in %v", group)
		}
	}
}

func TestJoinRefusesHostsAndTooManyGroups(t *testing.T) {
	h, _ := testhost.Pair(t, netlab.Wire{})
	n := open(t, h, Config{})
	_, err := n.Join(n.IPv4)
	wantError(t, err, unix.EINVAL, "224.0.0.0/4")
	group := group4
	for range link.MaxGroups {
		_, err := n.Join(group)
		check(t, err)
		group = group.Next()
	}
	_, err = n.Join(group)
	wantError(t, err, unix.ENOBUFS, "leave one")
}
