package links

import (
	"context"
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/wire"
	"github.com/rxed/rxed/verbs"
)

func (n node) awaitCounted(t *testing.T, name string) {
	t.Helper()
	testhost.Eventually(t, name, func() bool { return n.counter(t, name) > 0 })
}

// socketTo returns a plain UDP socket that sends to port 4791.
func socketTo(t *testing.T, from testhost.Host, to netip.Addr) (conn *net.UDPConn) {
	t.Helper()
	from.Do(t, func() {
		conn = rig.Must(net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, wire.Port))))(t)
	})
	t.Cleanup(func() { rig.Check(t, conn.Close()) })
	return conn
}

func TestADatagramThatIsNotRoCEIsCountedAndDropped(t *testing.T) {
	h, other := testhost.Pair(t, netlab.Wire{})
	n, counts := serve(t, h, onUDP+" --workers 2"), map[string]uint64{}
	for _, to := range []netip.Addr{h.IPv4, h.IPv6} {
		conn := socketTo(t, other, to)
		for size, counter := range map[int]string{0: "drop_malformed", 3: "drop_malformed", 12: "drop_malformed", 101: "drop_malformed", 60000: "drop_malformed", 16: "drop_icrc", 1000: "drop_icrc"} {
			rig.Must(conn.Write(testhost.Pattern(size, 1)))(t)
			counts[counter]++
			n.AwaitCounter(t, counter, counts[counter])
		}
	}
	everything(connect(t, n, serve(t, other, onUDP), h.IPv4, other.IPv4))
}

func TestASocketThatOverflowsCountsIt(t *testing.T) {
	h, other := testhost.Pair(t, netlab.Wire{})
	n, conn := serve(t, h, onUDP), socketTo(t, other, h.IPv4)
	n.rxed.Signal(t, syscall.SIGSTOP)
	for range 20000 { // They are twice what the largest buffer holds.
		rig.Must(conn.Write(make([]byte, 1001)))(t)
	}
	n.rxed.Signal(t, syscall.SIGCONT)
	n.awaitCounted(t, "udp_rx_dropped")
}

func TestOnlyAllowedSourcesAreHeard(t *testing.T) {
	hostA, hostB := testhost.Pair(t, netlab.Wire{})
	a, b := serve(t, hostA, onUDP), serve(t, hostB, onUDP+" --allow 2001:db8::/64")
	everything(connect(t, a, b, a.IPv6, b.IPv6))
	b.expectZero(t, "udp_source_denied")
	failToWrite(connect(t, a, b, a.IPv4, b.IPv4))
	b.awaitCounted(t, "udp_source_denied")
}

// failToWrite requires a WRITE to go unanswered, and returns the reason given.
func failToWrite(x, y *rig.End) string {
	x.T.Helper()
	x.Tune(verbs.QPAttr{Timeout: 8}, verbs.AttrTimeout)
	failed := x.Fails(verbs.SendWR{Op: verbs.OpWrite, SGEs: x.Range(0, 8), Remote: y.MR.Remote()}, verbs.StatusRetryExceeded)
	return failed.Err().Error()
}

func TestAFirewallIsNamed(t *testing.T) {
	hostA, hostB := testhost.Pair(t, netlab.Wire{})
	a, b := serve(t, hostA, onUDP), serve(t, hostB, onUDP)
	sh(t, hostB, `nft 'table inet wall { chain in { type filter hook input priority 0; udp dport 4791 drop; }
		chain out { type filter hook output priority 0; udp dport 4791 drop; }; }'`)
	rig.Mentions(t, failToWrite(connect(t, a, b, a.IPv4, b.IPv4)), "firewall", "4791")
	failToWrite(connect(t, b, a, b.IPv4, a.IPv4))
	b.awaitCounted(t, "udp_tx_firewalled")
	b.rxed.WaitFor(t, "WARN.*this host's firewall.*192.0.2.1")
}

func TestNATIsNamed(t *testing.T) {
	hostA, router, hostB := testhost.Routed(t, netlab.Wire{})
	sh(t, router, `nft 'table ip nat { chain out { type nat hook postrouting priority 100; oif eth1 masquerade; }; }'`)
	a, b := serve(t, hostA, onUDP), serve(t, hostB, onUDP)
	ctx, cancel := context.WithCancel(t.Context())
	qp, dialled := rig.NewEnd(t, a.Open(t), rig.Options{}).QP, make(chan error)
	go func() {
		dialled <- rig.Err(qp.Dial(ctx, netip.AddrPortFrom(b.IPv4, 7471).String(), verbs.ConnConfig{}))
	}()
	b.rxed.WaitFor(t, "WARN.*NAT.*198.51.100.254")
	b.awaitCounted(t, "drop_icrc")
	cancel()
	rig.Refused(t, <-dialled, context.Canceled)
}

func TestTrainsThatVanishGiveWayToSinglePackets(t *testing.T) {
	for _, op := range []verbs.Op{verbs.OpWrite, verbs.OpRead} {
		s := testhost.NewSwitch(t, netlab.Wire{CutUp: true})
		a, b := serve(t, s.AddHost(t), onUDP), serve(t, s.AddHost(t), onXDP)
		sh(t, s.Host, `nft 'table bridge harm { chain forward { type filter hook forward priority 0; udp dport 4791 ip id set 0; }; }'`)
		x, y := connect(t, a, b, a.IPv4, b.IPv4)
		data := x.Fill(0, 1<<20, 1)
		if op == verbs.OpWrite {
			x.Do(verbs.SendWR{Op: op, SGEs: x.Range(0, len(data)), Remote: y.MR.Remote()})
		} else {
			y.Do(verbs.SendWR{Op: op, SGEs: y.Range(0, len(data)), Remote: x.MR.Remote()})
		}
		y.ExpectBytes(0, data)
		a.rxed.WaitFor(t, "WARN.*trains vanish.*192.0.2.2")
		lost := b.counter(t, "drop_icrc")
		everything(x, y)
		if now := b.counter(t, "drop_icrc"); lost == 0 || now != lost {
			t.Errorf("%v: %d packets were lost before the fallback, and %d after", op, lost, now-lost)
		}
	}
}

func TestTrainsThatVanishWholeGiveWayToSinglePackets(t *testing.T) {
	for _, op := range []verbs.Op{verbs.OpWrite, verbs.OpRead} {
		hostA, hostB := testhost.Pair(t, netlab.Wire{})
		a, b := serve(t, hostA, onUDP), serve(t, hostB, onUDP)
		sh(t, hostB, `nft 'table ip harm { chain in { type filter hook input priority 0; ip length > 1500 drop; }; }'`)
		x, y := connect(t, a, b, a.IPv4, b.IPv4)
		x.Tune(verbs.QPAttr{Timeout: 15}, verbs.AttrTimeout)
		y.Tune(verbs.QPAttr{Timeout: 15}, verbs.AttrTimeout)
		data := x.Fill(0, 1<<20, 1)
		if op == verbs.OpWrite {
			x.Do(verbs.SendWR{Op: op, SGEs: x.Range(0, len(data)), Remote: y.MR.Remote()})
		} else {
			y.Do(verbs.SendWR{Op: op, SGEs: y.Range(0, len(data)), Remote: x.MR.Remote()})
		}
		y.ExpectBytes(0, data)
		a.awaitCounted(t, "udp_train_fallbacks")
	}
}

func TestRandomLossLeavesTrainsAlone(t *testing.T) {
	s := testhost.NewSwitch(t, netlab.Wire{CutUp: true})
	a, b := serve(t, s.AddHost(t), onUDP), serve(t, s.AddHost(t), onUDP)
	sh(t, s.Host, `nft 'table bridge harm { chain forward { type filter hook forward priority 0; udp dport 4791 numgen random mod 100 < 5 drop; }; }'`)
	everything(connect(t, a, b, a.IPv4, b.IPv4))
	a.awaitCounted(t, "resent_pkts")
	a.expectZero(t, "udp_train_fallbacks", "drop_icrc")
}
