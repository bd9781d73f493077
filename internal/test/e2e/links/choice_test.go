package links

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/rxed/rxed/bpf"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/wire"
)

const nobody, stranger = 65534, 65533

func TestTwoUsersWithoutPrivilegeNeedNoFlagButTheInterface(t *testing.T) {
	hostA, hostB := testhost.Pair(t, netlab.Wire{})
	a, b := launch(t, hostA, nobody, "--iface eth0"), launch(t, hostB, stranger, "--iface eth0")
	for _, n := range []node{a, b} {
		n.rxed.WaitFor(t, `WARN.*using the UDP link.*not permitted(?s:.*)\bready\b`)
		if got := strings.Count(n.rxed.Output(), "WARN"); got != 1 {
			t.Errorf("there are %d warnings", got)
		}
		rig.Mentions(t, n.start(t, "cmd/rxe", "devices").Success(t), "LINK", " udp ")
	}
	for _, test := range []string{"write-bw", "read-bw -R", "send-bw -c UD -s 1000", "write-bw -c XRC"} {
		server := b.start(t, "cmd/rxeperf", test+" --verify -n 100 -u 18")
		a.start(t, "cmd/rxeperf", fmt.Sprint(test, " --verify -n 100 -u 18 ", b.IPv4)).Success(t)
		server.Success(t)
	}
}

func TestAnEmbeddedDeviceNeedsNoPrivilege(t *testing.T) {
	hostA, hostB := testhost.Pair(t, netlab.Wire{})
	const test = "send-bw --verify -n 100 -u 18 --embedded eth0 "
	server := node{Host: hostB, user: nobody}.start(t, "cmd/rxeperf", test)
	client := node{Host: hostA}.start(t, "cmd/rxeperf", fmt.Sprint(test, "--link udp ", hostB.IPv4))
	client.Success(t)
	server.Success(t)
	rig.Mentions(t, server.Output(), "using the UDP link")
	if strings.Contains(client.Output(), "using the UDP link") {
		t.Error("a link that was asked for draws a warning")
	}
}

func TestAutoTakesUDPBesideAnotherXDPProgram(t *testing.T) {
	hostA, hostB := testhost.Pair(t, netlab.Wire{})
	other := rig.Must(bpf.Load(1))(t)
	defer other.Close()
	hostA.Do(t, func() {
		rig.Check(t, other.AttachGeneric(rig.Must(hostA.Netlink.LinkByName(netlab.Iface))(t).Attrs().Index))
	})
	a, b := serve(t, hostA, "--iface eth0"), serve(t, hostB, "--iface eth0")
	rig.Mentions(t, a.rxed.Output(), "using the UDP link", "another XDP program")
	rig.Mentions(t, b.rxed.Output(), "native XDP")
	everything(connect(t, a, b, a.IPv4, b.IPv4))
}

func TestOneDaemonHasBothLinks(t *testing.T) {
	h, _ := testhost.Pair(t, netlab.Wire{})
	for _, flags := range []string{"--iface lo --iface eth0", "--iface eth0,lo --address 127.0.0.7,192.0.2.1/24"} {
		n := serve(t, h, flags)
		rig.Mentions(t, n.start(t, "cmd/rxe", "devices").Success(t), " udp ", " xdp ")
		n.rxed.Stop(t)
	}
}

func TestDaemonExplainsWhyItHasNoLink(t *testing.T) {
	for name, c := range map[string]struct {
		user                 uint32
		flags, cause, remedy string
		prepare              func(*testing.T, testhost.Host)
	}{
		"port taken": {0, onUDP, "UDP port 4791", "unload Soft-RoCE", func(t *testing.T, h testhost.Host) {
			h.Do(t, func() {
				conn := rig.Must(net.ListenUDP("udp", &net.UDPAddr{Port: wire.Port}))(t)
				t.Cleanup(func() { rig.Check(t, conn.Close()) })
			})
		}},
		"UDP after UDP": {0, onUDP + " --workers 2", "UDP port 4791", "stop the other rxed", func(t *testing.T, h testhost.Host) { serve(t, h, onUDP+" --workers 2") }},
		"UDP after XDP": {nobody, "--iface eth0", "UDP port 4791", "stop the other rxed", func(t *testing.T, h testhost.Host) { serve(t, h, onXDP) }},
		"XDP after UDP": {0, "--iface eth0", "UDP port 4791", "stop the other rxed", func(t *testing.T, h testhost.Host) { serve(t, h, onUDP) }},
		"no address":    {0, onUDP, "no IP address", "ip address add", func(t *testing.T, h testhost.Host) { sh(t, h, "ip address flush dev eth0") }},

		"another's address":        {0, onUDP + " --address 192.0.2.2", "does not have 192.0.2.2", "ip address show", nil},
		"another's address on XDP": {0, onXDP + " --address 192.0.2.2", "does not have 192.0.2.2", "ip address show", nil},
		"no address at all":        {0, onUDP + " --address eth0", "no IP address", "192.0.2.1", nil},
		"unknown link":             {0, "--iface eth0 --link tcp", "unknown link", "auto, xdp or udp", nil},
		"a mode insists on XDP":    {nobody, "--iface eth0 --xdp-mode generic", "not permitted", "run as root", nil},
		"a mode for UDP":           {0, onUDP + " --zero-copy", "are for the XDP link", "leave", nil},
	} {
		t.Run(name, func(t *testing.T) {
			h, _ := testhost.Pair(t, netlab.Wire{})
			if c.prepare != nil {
				c.prepare(t, h)
			}
			p := launch(t, h, c.user, c.flags).rxed
			if status := p.Wait(t); status != 1 || strings.Count(p.Output(), "\n") != 1 {
				t.Fatalf("want status 1 and one line, got status %d", status)
			}
			rig.Mentions(t, p.Output(), c.cause, c.remedy)
		})
	}
}
