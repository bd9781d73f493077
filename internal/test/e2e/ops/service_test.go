package ops

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

func (n *node) devices(t *testing.T) []report.Device {
	t.Helper()
	conn := n.Dial(t)
	defer conn.Close()
	return rig.Must(report.Devices(conn))(t)
}

// plug makes the interface "late" of a host, and returns a daemon at its other end.
func plug(t *testing.T, h testhost.Host) *node {
	t.Helper()
	far := testhost.NewHost(t)
	port := func(name string, host byte) netlab.Port {
		return netlab.Port{Name: name, Addrs: []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 51, 100, host}), 24)}}
	}
	rig.Check(t, netlab.Veth(h.Host, port("late", 1), far.Host, port(netlab.Iface, 2), jumbo))
	sh(t, far, "ethtool -K eth0 tx off")
	return startNode(t, far, "--link", "udp")
}

// expectLate waits until the second device is served, and returns a QP of it that has carried traffic.
func (n *node) expectLate(t *testing.T, far *node) *rig.End {
	t.Helper()
	testhost.Eventually(t, "the late interface to be served", func() bool {
		d := n.devices(t)[1]
		return d.Up && slices.ContainsFunc(d.GIDs, func(g report.GID) bool { return g.Address.Is4() })
	})
	dev := rig.Must(verbs.Open(verbs.WithSocket(n.Socket), verbs.WithDevice("rxed1")))(t)
	t.Cleanup(func() { _ = dev.Close() }) // It may be gone.
	from, to := rig.Connected(t, dev, far.Open(t), rig.Options{})
	rig.Everything(from, to, 5000)
	return from
}

func TestInterfacesMayBeLateOrMadeAnew(t *testing.T) {
	for _, link := range []string{"xdp", "udp"} {
		t.Run(link, func(t *testing.T) {
			hostA, hostB := testhost.Pair(t, jumbo)
			a, b := newNode(t, hostA), startNode(t, hostB, "--link", link)
			a.serve(t, a.asService(t, unitCapabilities(t)), program(t, "rxed", "--iface", "eth0, late", "--wait", "--link", link, "--workers", "2"))
			rig.Mentions(t, a.rxed.Output(), "waiting for the interface")
			rig.Mentions(t, a.rxe(t, "devices"), "rxed1", "waiting for the interface")
			if link == "xdp" {
				a.expectCapabilities(t, runningCapabilities())
			}
			other := streamBetween(t, a, b)
			end := a.expectLate(t, plug(t, hostA))
			sh(t, hostA, "ip link delete late")
			awaitEvent(end, verbs.EventDeviceFatal)
			other.flows()

			end = a.expectLate(t, plug(t, hostA))
			sh(t, hostA, "ip link set late down")
			sh(t, hostA, "ip link set late name former")
			far := plug(t, hostA)
			awaitEvent(end, verbs.EventDeviceFatal)
			a.expectLate(t, far)
			other.flows()
		})
	}
}

func TestHangupReloadsTheAllowedNetworks(t *testing.T) {
	for link, counter := range map[string]string{"xdp": "xdp_source_denied", "udp": "udp_source_denied"} {
		t.Run(link, func(t *testing.T) {
			bridge := testhost.NewSwitch(t, jumbo)
			guarded, file := newNode(t, bridge.AddHost(t)), filepath.Join(t.TempDir(), "settings")
			friend, other := startNode(t, bridge.AddHost(t), "--link", link), startNode(t, bridge.AddHost(t), "--link", link)
			rig.Check(t, os.WriteFile(file, []byte("RXED_ALLOW=192.0.2.0/25\n"), 0o644))
			guarded.serve(t, program(t, "rxed", "--iface", netlab.Iface, "--link", link, "--settings", file))
			if got := fmt.Sprint(guarded.devices(t)[0].Allow); got != "[192.0.2.0/25]" {
				t.Fatalf("at the start, %s is allowed", got)
			}
			reload := func(text, logged, inForce string) {
				t.Helper()
				rig.Check(t, os.WriteFile(file, []byte(text), 0o644))
				guarded.rxed.Signal(t, syscall.SIGHUP)
				guarded.rxed.WaitFor(t, logged)
				if got := fmt.Sprint(guarded.devices(t)[0].Allow); got != inForce {
					t.Fatalf("after %q, %s is allowed; want %s", text, got, inForce)
				}
			}
			lasting := streamBetween(t, friend, guarded)
			expectOther := func(allowed bool) {
				t.Helper()
				from, to := connect(t, other, guarded, rig.Options{})
				if allowed {
					rig.Everything(from, to, 5000)
				} else {
					before := guarded.Stats(t).Counters[counter]
					from.Tune(verbs.QPAttr{Timeout: 10}, verbs.AttrTimeout)
					from.Fails(verbs.SendWR{Op: verbs.OpWrite, Inline: []byte("denied"), Remote: to.MR.Remote()}, verbs.StatusRetryExceeded)
					testhost.Eventually(t, counter+" to grow", func() bool { return guarded.Stats(t).Counters[counter] > before })
				}
				lasting.flows()
			}

			reload("# Ours.\r\nRXED_ALLOW=\"192.0.2.2, 2001:db8::/32\"\r\nRXED_WORKERS=3\r\n", `(?s)only at a restart.*RXED_WORKERS.*some sources`, "[192.0.2.2/32 2001:db8::/32]")
			rig.Mentions(t, guarded.rxe(t, "devices"), "192.0.2.2/32,2001:db8::/32")
			expectOther(false)
			reload("RXED_ALLOWED=192.0.2.0/24\n", `(?s)matches no flag.*RXED_ALLOWED.*does not set RXED_ALLOW`, "[192.0.2.2/32 2001:db8::/32]")
			reload("RXED_ALLOW=192.0.2.0/33\n", `cannot reload.*192.0.2.0/33`, "[192.0.2.2/32 2001:db8::/32]")
			reload("RXED_ALLOW=$PEERS\n", `cannot reload.*PEERS`, "[192.0.2.2/32 2001:db8::/32]")
			reload("RXED_ALLOW=192.0.2.7/24\n", `(?s)its whole network.*some sources`, "[192.0.2.0/24]")
			expectOther(true)
			reload("RXED_ALLOW=::ffff:192.0.2.2\n", `some sources`, "[192.0.2.2/32]")
			expectOther(false)
			reload("RXED_ALLOW=\n", `all sources`, "[]")
			expectOther(true)
		})
	}
}

func TestHangupWithNothingToReloadEndsNothing(t *testing.T) {
	host, _ := testhost.Pair(t, jumbo)
	for flags, words := range map[string]string{"--wait": "--settings FILE", "--settings /dev/null --allow 192.0.2.2": "--allow wins"} {
		n := startNode(t, host, strings.Fields(flags)...)
		n.rxed.Signal(t, syscall.SIGHUP)
		n.rxed.WaitFor(t, "cannot reload.*"+words)
		if status := n.rxed.Stop(t); status != 0 {
			t.Errorf("exit status %d", status)
		}
	}
}
