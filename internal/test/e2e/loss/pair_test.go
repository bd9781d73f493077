package loss

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

func (n node) rxeperf(t *testing.T, line string) *testhost.Process {
	t.Helper()
	return n.Start(t, testhost.Build(t, "cmd/rxeperf"), append(strings.Fields(line), "--socket", n.Socket)...)
}

func TestRxeperfVerifiesEveryByteUnderLoss(t *testing.T) {
	b := newBridge(t)
	server, client := b.addNode(t), b.addNode(t)
	b.lose(t, 5)
	client.logCountersOnFailure(t)
	for _, line := range []string{
		"write-bw -b -q 4 -n 100", "read-bw -b -q 4 -n 100", "send-bw -b -q 4 -n 100", "atomic-bw -n 2000",
		"send-bw -s 64 -n 2000", "read-bw -s 4194304 -n 5 -t 2", "write-bw -c XRC -n 100",
	} {
		line += " --verify -u 17"
		s, c := server.rxeperf(t, line), client.rxeperf(t, line+" "+server.IPv4.String())
		c.Success(t)
		s.Success(t)
	}
	for _, name := range []string{"kept_out_of_order", "sent_probes", "rcvd_seq_err", "implied_nak_seq_err"} {
		if client.counter(t, name) == 0 {
			t.Errorf("%s is 0", name)
		}
	}
}

// Going back N would resend tens of packets for each one that is lost.
func TestOnlyLostPacketsAreResent(t *testing.T) {
	const size, packets = 4 << 20, 4096
	b := newBridge(t)
	from, to := b.addNode(t), b.addNode(t)
	b.apply(t, fmt.Sprintf("ip saddr %v numgen inc mod 100 50 counter drop", from.IPv4))
	x, y := rig.Connected(t, from.Open(t), to.Open(t), rig.Options{Size: size, MTU: size / packets})
	data := x.Fill(0, size, 1)
	x.Do(verbs.SendWR{Op: verbs.OpWrite, SGEs: x.Range(0, size), Remote: y.MR.Remote()})
	y.ExpectBytes(0, data)
	if resent := from.counter(t, "resent_pkts"); resent < packets/100 || resent > packets/4 {
		t.Errorf("%d of %d packets were resent when 1 in 100 was lost: %v", resent, packets, from.Stats(t).Counters)
	}
}

func TestFramesAreECNCapable(t *testing.T) {
	b := newBridge(t)
	from, to := b.addNode(t), b.addNode(t)
	for family, gids := range map[string][2]netip.Addr{"ip": {from.IPv4, to.IPv4}, "ip6": {from.IPv6, to.IPv6}} {
		t.Run(family, func(t *testing.T) {
			b.apply(t, family+" ecn ect0 counter accept", "drop")
			x, y := rig.NewEnd(t, from.Open(t), rig.Options{GID: gids[0]}), rig.NewEnd(t, to.Open(t), rig.Options{GID: gids[1]})
			rig.Connect(x, y)
			rig.Everything(x, y, 64, 10000)
			if n := from.counter(t, "np_cnp_sent") + to.counter(t, "np_cnp_sent"); n > 0 {
				t.Errorf("%d CNPs came without a mark", n)
			}
		})
	}
}

// Marks on IPv6 are tested in package sim, because "ip6 ecn set ce" does not work on every kernel.
func TestMarkedFramesDrawCNPs(t *testing.T) {
	testhost.NeedTool(t, "tshark")
	b := newBridge(t)
	from, to := b.addNode(t), b.addNode(t)
	capture := b.Start(t, "tshark", "-l", "-n", "-i", "port1", "-f", fmt.Sprint("udp port 4791 and src ", to.IPv4), "-T", "fields", "-e", "udp.payload")
	capture.WaitFor(t, "Capture started")
	b.apply(t, fmt.Sprintf("ip saddr %v ip ecn ect0 ip ecn set ce counter", from.IPv4))
	x, y := rig.NewEnd(t, from.Open(t), rig.Options{GID: from.IPv4}), rig.NewEnd(t, to.Open(t), rig.Options{GID: to.IPv4})
	rig.Connect(x, y)
	rig.Messages(x, y, 64, 10000)

	// The BTH has BECN and a PSN of 0. After it come 16 zero bytes and the ICRC.
	capture.WaitFor(t, fmt.Sprintf(`(?m)^8100ffff40%06x000000000{32}[0-9a-f]{8}$`, uint32(x.QP.QPN())))
	testhost.Eventually(t, "every CNP to be handled", func() bool {
		return from.counter(t, "rp_cnp_handled") == to.counter(t, "np_cnp_sent")
	})
	if marked, sent := to.counter(t, "np_ecn_marked_roce_packets"), to.counter(t, "np_cnp_sent"); sent == 0 || sent > marked {
		t.Errorf("%d marked packets drew %d CNPs", marked, sent)
	}
	if n := to.counter(t, "drop_icrc") + from.counter(t, "drop_icrc"); n > 0 {
		t.Errorf("%d frames failed their ICRC", n)
	}
}
