package loss

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

// A bridge joins the hosts of a test, and harms their RoCE frames.
type bridge struct{ *testhost.Switch }

func newBridge(t *testing.T) bridge {
	t.Helper()
	testhost.NeedTool(t, "nft")
	return bridge{testhost.NewSwitch(t, netlab.Wire{MTU: 4200})}
}

// slowDown shapes the port that leads to the first host.
func (b bridge) slowDown(t *testing.T, rate, queue string) {
	t.Helper()
	testhost.NeedTool(t, "tc")
	b.Run(t, "tc", "qdisc", "add", "dev", "port1", "root", "tbf", "rate", rate, "burst", "32kb", "limit", queue)
}

// apply puts RoCE frames through nftables rules until the test ends, and fails the test unless
// the rules have counted some.
func (b bridge) apply(t *testing.T, rules ...string) {
	t.Helper()
	b.Run(t, "nft", fmt.Sprintf("table bridge harm { chain forward { type filter hook forward priority 0; udp dport 4791 %s; }; }",
		strings.Join(rules, "; udp dport 4791 ")))
	t.Cleanup(func() {
		if listing := b.Run(t, "nft", "list ruleset"); !regexp.MustCompile(`counter packets [1-9]`).MatchString(listing) {
			t.Errorf("no frame was harmed:\n%s", listing)
		}
		b.Run(t, "nft", "delete table bridge harm")
	})
}

func (b bridge) lose(t *testing.T, percent int) {
	t.Helper()
	b.apply(t, fmt.Sprintf("numgen random mod 100 < %d counter drop", percent))
}

// A node is a host that runs rxed.
type node struct {
	testhost.Host
	rig.Daemon
}

func (b bridge) addNode(t *testing.T) node {
	t.Helper()
	return startNode(t, b.AddHost(t))
}

func startNode(t *testing.T, h testhost.Host, flags ...string) node {
	t.Helper()
	n := node{h, rig.Daemon{Socket: rig.SocketPath(t)}}
	n.Start(t, testhost.Build(t, "cmd/rxed"), append(flags, "--iface", netlab.Iface, "--socket", n.Socket)...).WaitFor(t, `\bready\b`)
	return n
}

func (n node) counter(t *testing.T, name string) uint64 {
	t.Helper()
	value, ok := n.Stats(t).Counters[name]
	if !ok {
		t.Fatalf("there is no counter %s", name)
	}
	return value
}

func (n node) describe(t *testing.T, e *rig.End) report.QP {
	t.Helper()
	qps := n.QPs(t)
	return qps[slices.IndexFunc(qps, func(q report.QP) bool { return q.QPN == e.QP.QPN() })]
}

// logCountersOnFailure shows what the node's recovery did.
func (n node) logCountersOnFailure(t *testing.T) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%v: %v", n.IPv4, n.Stats(t).Counters)
		}
	})
}
