package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
)

func expectLine(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
		t.Errorf("no line matches %s in:\n%s", pattern, text)
	}
}

func TestListings(t *testing.T) {
	const messages = 128
	a, b := twoNodes(t, netlab.Wire{}, "--workers", "2")
	if got := b.rxe(t, "qps", "--json"); got != "[]\n" {
		t.Errorf("with no QPs the listing is %q", got)
	}
	from, to := ends(t, a, b, rig.Options{})
	from.Post(slices.Repeat([]verbs.SendWR{{Op: verbs.OpWrite, SGEs: from.Range(0, 64), Remote: to.MR.Remote()}}, messages)...)
	for range messages {
		from.Done()
	}

	t.Run("devices", func(t *testing.T) {
		d := listing[report.Device](t, b, "devices")[0]
		if d.Name != "rxed0" || d.Interface != netlab.Iface || !d.Up || d.MTU != 1024 || d.Workers != 2 || len(d.GIDs) != 3 ||
			!d.GIDs[0].Address.IsLinkLocalUnicast() || d.GIDs[1].Address != b.IPv4 || d.GIDs[2].Address != b.IPv6 {
			t.Errorf("got %+v", d)
		}
		text := b.rxe(t, "devices")
		expectLine(t, text, `^rxed0 +eth0 +up +1024 +2 +`+byLink("xdp +native XDP, copy mode", "udp +UDP sockets")+` +0: fe80:`)
		expectLine(t, text, `^ +1: 192\.0\.2\.2$`)
	})
	t.Run("qps", func(t *testing.T) {
		q, next := listing[report.QP](t, b, "qps")[0], from.Endpoint().PSN.Add(messages)
		if q.QPN != to.QP.QPN() || q.Type != "RC" || q.State != "RTS" || q.PID != os.Getpid() || q.Peer != a.IPv4 ||
			q.PeerQPN != from.QP.QPN() || q.RecvPSN != next || q.MSN != messages || q.ReceivedPackets < messages {
			t.Errorf("got %+v", q)
		}
		expectLine(t, b.rxe(t, "qps"), fmt.Sprintf(`^rxed0 +%d +RC +RTS +%d +%d +192\.0\.2\.1 +%d +\d+ +%d +%d `,
			q.QPN, q.PID, q.Worker, q.PeerQPN, next, messages))
	})
	t.Run("stats", func(t *testing.T) {
		s := listing[report.Stats](t, b, "stats")[0]
		acks := s.Counters["sent_acks"]
		if s.Counters["rcvd_messages"] != messages || s.Objects["qps"] != 1 || acks == 0 || s.MessagesPerACK != messages/float64(acks) {
			t.Errorf("got %+v", s)
		}
		text := b.rxe(t, "stats")
		expectLine(t, text, fmt.Sprintf(`^ +messages_per_ack +%.1f$`, s.MessagesPerACK))
		expectLine(t, text, `^ +rcvd_messages +128$`)
		expectLine(t, b.rxe(t, "stats", "--all"), `^ +drop_icrc +0$`)
	})
}
