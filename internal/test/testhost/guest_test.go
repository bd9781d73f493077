package testhost_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestGuest(t *testing.T) {
	testhost.NeedTool(t, "ibv_rc_pingpong")
	s := testhost.NewSwitch(t, netlab.Wire{MTU: 4200})
	host, g := s.AddHost(t), s.AddGuest(t, testhost.GuestOptions{})

	t.Run("is on the switch", func(t *testing.T) { ping(t, host, g.IPv4, g.IPv6) })
	for _, test := range []struct {
		name string
		run  func(*testing.T, *testhost.Guest)
	}{
		{"runs commands", testCommands},
		{"has the documented GIDs", testGIDs},
		{"runs the stock pingpong", testPingpong},
		{"peer moves bytes", testPeerTransfers},
		{"peer does atomics", testPeerAtomics},
		{"peer keeps to a depth", testPeerBatch},
		{"peer has UC and UD", testPeerUnreliable},
		{"peer reports errors", testPeerErrors},
		{"has namespaces and VLANs, and answers without eth0", testGuestNetworks},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, g) })
	}
}

func testCommands(t *testing.T, g *testhost.Guest) {
	sleeper := g.Start(t, "sh", "-c", "echo asleep; sleep 600")
	sleeper.WaitFor(t, "asleep")

	p := g.Start(t, "sh", "-c", "echo out; echo err >&2; exit 3")
	if status := p.Wait(t); status != 3 || p.Stdout() != "out\n" || !strings.Contains(p.Output(), "err") {
		t.Errorf("status %d, stdout %q, output %q", status, p.Stdout(), p.Output())
	}
	if got := g.Run(t, "head", "-c1000000", "/dev/zero"); len(got) != 1e6 {
		t.Errorf("got %d bytes of output, want a million", len(got))
	}
	file := filepath.Join(g.Dir, "name")
	g.Run(t, "sh", "-c", `uname -n >"$0"`, file)
	if got, err := os.ReadFile(file); string(got) != "softroce\n" {
		t.Errorf("the shared file holds %q (%v)", got, err)
	}
	if status := sleeper.Stop(t); status != 128+int(syscall.SIGTERM) {
		t.Errorf("a terminated command has status %d", status)
	}
}

func testGIDs(t *testing.T, g *testhost.Guest) {
	for index, want := range map[int]netip.Addr{testhost.GuestGIDIPv4: g.IPv4, testhost.GuestGIDIPv6: g.IPv6} {
		text := g.Run(t, "cat", fmt.Sprint("/sys/class/infiniband/rxe0/ports/1/gids/", index))
		if got, err := netip.ParseAddr(strings.TrimSpace(text)); got.Unmap() != want {
			t.Errorf("GID %d is %q (%v), want %v", index, text, err, want)
		}
	}
}

func testPingpong(t *testing.T, g *testhost.Guest) {
	const port = 18515
	args := []string{"-g", strconv.Itoa(testhost.GuestGIDIPv4), "-p", strconv.Itoa(port), "-n", "20", "-e", "-c"}
	server := g.Start(t, "ibv_rc_pingpong", args...)
	g.WaitListening(t, port)
	client := g.Start(t, "ibv_rc_pingpong", append(args, g.IPv4.String())...)
	for _, p := range []*testhost.Process{client, server} {
		if out := p.Success(t); !strings.Contains(out, "20 iters in") {
			t.Errorf("no result in %q", out)
		}
	}
}

func testGuestNetworks(t *testing.T, g *testhost.Guest) {
	out := g.Shell(t, `
		ip link set eth0 down
		ip netns add a
		ip link add v0 type veth peer v1 netns a
		ip -n a link add link v1 v1.7 type vlan id 7
		ip netns exec a ls --hide bonding_masters /sys/class/net`)
	if out != "lo\nv1\nv1.7\n" {
		t.Errorf("the namespace has the interfaces %q", out)
	}
}
