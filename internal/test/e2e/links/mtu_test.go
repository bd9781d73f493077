package links

import (
	"net/netip"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

var jumbo = netlab.Wire{MTU: 4200}

func expectMTU(x, y *rig.End, want verbs.MTU) {
	x.T.Helper()
	for _, e := range []*rig.End{x, y} {
		if got := rig.Must(e.QP.Query())(e.T).MTU; got != want {
			e.T.Fatalf("the path MTU is %d, want %d", got, want)
		}
	}
	everything(x, y)
}

func TestAConnectionFitsItsPath(t *testing.T) {
	for name, c := range map[string]struct {
		onA, onRouter, onB string
		want               verbs.MTU
	}{
		"all jumbo": {want: 4096},
		"a narrow hop": {want: 1024, onRouter: `ip route replace 198.51.100.0/24 dev eth1 mtu lock 1500
			ip route add 2001:db8:1::/64 dev eth1 metric 1 mtu lock 1500`},
		"a route's own MTU": {want: 2048, onA: `ip route add 198.51.100.0/24 via 192.0.2.254 mtu 2200
			ip route add 2001:db8:1::/64 via 2001:db8::fe mtu 2200`},
		"the listener's route": {want: 2048, onB: `ip route add 192.0.2.0/24 via 198.51.100.254 mtu 2200
			ip route add 2001:db8::/64 via 2001:db8:1::fe mtu 2200`},
		"a narrow way back": {want: 1024, onRouter: `ip route replace 192.0.2.0/24 dev eth0 mtu lock 1500
			ip route add 2001:db8::/64 dev eth0 metric 1 mtu lock 1500`},
		"the listener's interface": {want: 1024, onB: "ip link set eth0 mtu 1500"},
	} {
		for link, flags := range bothLinks {
			t.Run(name+" on "+link, func(t *testing.T) {
				hostA, router, hostB := testhost.Routed(t, jumbo)
				for h, script := range map[testhost.Host]string{hostA: c.onA, router: c.onRouter, hostB: c.onB} {
					sh(t, h, script)
				}
				a, b := serve(t, hostA, flags), serve(t, hostB, flags)
				for _, to := range []netip.Addr{b.IPv4, b.IPv6} {
					x, y := dial(t, a, b, to)
					expectMTU(x, y, c.want)
				}
			})
		}
	}
}

func TestANarrowHopIsRememberedWhenTheKernelForgets(t *testing.T) {
	hostA, router, hostB := testhost.Routed(t, jumbo)
	sh(t, router, "ip route replace 198.51.100.0/24 dev eth1 mtu lock 1500")
	a, b := serve(t, hostA, onUDP), serve(t, hostB, onXDP)
	for range 2 {
		x, y := dial(t, a, b, b.IPv4)
		expectMTU(x, y, 1024)
		sh(t, hostA, "ip route flush cache")
	}
}

func TestQPsConnectedByHandBesideANarrowRoute(t *testing.T) {
	hostA, _, hostB := testhost.Routed(t, jumbo)
	sh(t, hostA, "ip route add 198.51.100.0/24 via 192.0.2.254 mtu 1500")
	a, b := serve(t, hostA, onUDP), serve(t, hostB, onUDP)
	server := b.start(t, "cmd/rxeperf", "write-bw --verify -n 20 -u 18")
	a.start(t, "cmd/rxeperf", "write-bw --verify -n 20 -u 18 "+b.IPv4.String()).Success(t)
	server.Success(t)

	x, y := connect(t, a, b, a.IPv4, b.IPv4)
	a.rxed.WaitFor(t, `WARN.*path MTU is larger than its route.*"fits": 1024`)
	x.Post(verbs.SendWR{Op: verbs.OpWrite, SGEs: x.Range(0, 64<<10), Remote: y.MR.Remote()})
	a.awaitCounted(t, "udp_tx_too_big")
	a.expectZero(t, "udp_train_fallbacks", "udp_tx_failed")
	sh(t, hostA, "ip route replace unreachable 198.51.100.0/24")
	a.awaitCounted(t, "udp_tx_failed")
}

func TestAConnectionComesFromItsRoutesSource(t *testing.T) {
	for link, flags := range bothLinks {
		t.Run(link, func(t *testing.T) {
			hostA, _, hostB := testhost.Routed(t, netlab.Wire{})
			sh(t, hostA, "ip address add 192.0.2.77/24 dev eth0; ip route add 198.51.100.0/24 via 192.0.2.254 src 192.0.2.77")
			a, b := serve(t, hostA, flags), serve(t, hostB, flags)
			dial(t, a, b, b.IPv4)
			if got := b.QPs(t)[0].Peer; got != netip.MustParseAddr("192.0.2.77") {
				t.Errorf("it comes from %v", got)
			}
		})
	}
}

func TestTheMTUIsNamedWhenLargePacketsVanish(t *testing.T) {
	for link, flags := range bothLinks {
		t.Run(link, func(t *testing.T) {
			s := testhost.NewSwitch(t, netlab.Wire{MTU: 4200, CutUp: true})
			a, b := serve(t, s.AddHost(t), flags), serve(t, s.AddHost(t), flags)
			sh(t, s.Host, `nft 'table bridge harm { chain forward { type filter hook forward priority 0; ip length > 1500 drop; }; }'`)
			for _, op := range []verbs.Op{verbs.OpWrite, verbs.OpRead} {
				x, y := dial(t, a, b, b.IPv4)
				x.Tune(verbs.QPAttr{Timeout: 15}, verbs.AttrTimeout)
				failed := x.Fails(verbs.SendWR{Op: op, SGEs: x.Range(0, 64<<10), Remote: y.MR.Remote()}, verbs.StatusRetryExceeded)
				rig.Mentions(t, failed.Err().Error(), "small packets pass", "MTU")
			}
		})
	}
}
