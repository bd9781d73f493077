package ethernet

import (
	"bytes"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
)

// insideGuest names the variable that tells the test program that it runs in the guest.
const insideGuest = "RXED_TEST_INSIDE_GUEST"

// TestGuest runs itself in the guest, which has VLAN devices and virtio-net, along with the
// tests that depend most on the kernel's version.
func TestGuest(t *testing.T) {
	if os.Getenv(insideGuest) != "" {
		t.Run("VLAN", testVLAN)
		t.Run("virtio", echoOnVirtio)
		return
	}
	s := testhost.NewSwitch(t, netlab.Wire{MTU: 4200})
	guest := s.AddGuest(t, testhost.GuestOptions{})
	program := filepath.Join(guest.Dir, "ethernet.test")
	if out, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-o", program).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	peer := open(t, s.AddHost(t), Config{})
	p := guest.Start(t, "env", insideGuest+"=1", program, "-test.v",
		"-test.run=^Test(Guest|PacketsReach|WorkersShare|Flap|Suspicion|OpenNames)")
	p.Timeout = 3 * testhost.Patience

	p.WaitFor(t, "ready to echo")
	hop, err := peer.Resolve(t.Context(), peer.source(peer.IPv4), guest.IPv4)
	check(t, err)
	defer hop.Release()
	for _, payload := range echoPayloads {
		frame := packet(hop.MAC(), guest.IPv4, 2, payload)
		send(peer.ports[0].sockets, frame)
		if got := receive(t, peer.ports[0].sockets); !bytes.Equal(got[34:], frame[34:]) {
			t.Errorf("a payload of %d bytes came back changed", payload)
		}
	}
	t.Log(p.Success(t))
}

var echoPayloads = []int{0, 1024, 4096}

// echoOnVirtio takes over from Soft-RoCE, and returns packets to the second host on the switch.
func echoOnVirtio(t *testing.T) {
	_, err := Open(Config{Interface: netlab.Iface})
	wantError(t, err, unix.EADDRINUSE, "Soft-RoCE")
	testhost.Local.Run(t, "rdma", "link", "delete", "rxe0")
	check(t, unix.DeleteModule("rdma_rxe", 0)) // It holds the port for as long as it is loaded.

	l, err := Open(Config{Interface: netlab.Iface})
	check(t, err)
	defer func() { check(t, l.Close()) }()
	peer := netip.MustParseAddr("192.0.2.2")
	hop, err := l.Resolve(t.Context(), l.State().Addresses[1], peer)
	check(t, err)
	defer hop.Release()
	t.Log("ready to echo with", l.State().Mode)
	for range echoPayloads {
		frame := receive(t, l.ports[0].sockets)
		copy(frame, packet(hop.MAC(), peer, 2, len(frame)-54)[:34])
		copy(frame[6:], l.State().MAC[:])
		send(l.ports[0].sockets, frame)
	}
}

func testVLAN(t *testing.T) {
	a, b := pair(t, netlab.Wire{MTU: 4200}, Config{})
	leave, err := b.Join(group4)
	check(t, err)
	defer leave()
	ipA, ipB := netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("198.51.100.2")
	for address, n := range map[netip.Addr]node{ipA: a, ipB: b} {
		ip(t, n.Host, "link add link eth0 name tagged up type vlan id 7")
		ip(t, n.Host, "addr add "+address.String()+"/24 dev tagged")
		n.await(t, "the address appears", func(s *link.State) bool { return s.IsLocal(address) })
		if got := n.source(address); got.VLAN != 7 || got.Interface == n.ifindex {
			t.Errorf("the table has %+v", got)
		}
	}
	hop := a.resolve(t, ipA, ipB, b.State().MAC)
	stripped := packet(hop.MAC(), ipB, 2, 4096)
	deliver(t, a.ports[0].sockets, b.ports[0].sockets, stripped)
	deliver(t, a.ports[0].sockets, b.ports[0].sockets, slices.Insert(stripped, 12, 0x81, 0, 0, 7))
	if got := ip(t, b.Host, "maddr show tagged"); !strings.Contains(got, group4.String()) {
		t.Errorf("the new VLAN is not in the group: %s", got)
	}
	ip(t, b.Host, "link del tagged")
	b.await(t, "the address goes", func(s *link.State) bool { return !s.IsLocal(ipB) })
}
