//go:build compat

package compat

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// rxeperf runs a build's rxeperf between two nodes, and returns what its client prints.
func rxeperf(t *testing.T, b build, server, client node, args string) string {
	t.Helper()
	// The longer ACK timeout outlasts the pauses of a busy machine.
	words := strings.Fields(args + " -u 17")
	serving := server.start(t, b, "rxeperf", words...)
	output := client.start(t, b, "rxeperf", append(words, server.IPv4.String())...).Success(t)
	serving.Success(t)
	return output
}

// A side is where the Go client runs, and which build of it.
type side struct {
	node
	client build
}

// converse runs the Go client on two sides. The protocol is verbs or rdmanet.
func converse(t *testing.T, protocol string, listener, dialer side, at netip.Addr) {
	t.Helper()
	address := netip.AddrPortFrom(at, 7471).String()
	listening := listener.start(t, listener.client, "client", protocol, "listen", address)
	listening.WaitFor(t, "listening")
	dialing := dialer.start(t, dialer.client, "client", protocol, "dial", address)
	// When one end fails, the other may wait for ever.
	testhost.Eventually(t, "an end to finish", func() bool { return listening.Exited() || dialing.Exited() })
	if listening.Exited() {
		listening.Success(t)
	}
	dialing.Success(t)
	listening.Success(t)
}

// loads are verified runs of rxeperf that no loss may harm.
var loads = []string{
	"send-bw -n 100 -q 4 -e",
	"send-bw -n 2000 -s 64",
	"write-bw -n 100 -R",
	"write-bw -n 50 -c XRC --registered",
	"read-bw -n 100 -q 4",
	"read-bw -n 2 -s 16777216 -t 2",
	"atomic-bw -n 500",
	"atomic-lat -n 100 -A CMP_AND_SWAP",
}

// unreliableLoads are those that need a path without loss.
var unreliableLoads = []string{"send-lat -n 20 -c UD -s 1000", "send-lat -n 20 -c UC -s 5000"}

func runLoads(t *testing.T, server, client node, loads []string) {
	t.Helper()
	for _, args := range loads {
		t.Run("rxeperf "+args, func(t *testing.T) { rxeperf(t, release, server, client, args+" --verify") })
	}
}

func TestReleasedClientsOnTodaysDaemon(t *testing.T) {
	h, _ := testhost.Pair(t, netlab.Wire{})
	n := today.serve(t, h, onEthernet, "--workers", "2")
	old, current := side{n, release}, side{n, today}
	for _, protocol := range []string{"verbs", "rdmanet"} {
		t.Run(protocol+" with the release's", func(t *testing.T) { converse(t, protocol, old, old, n.IPv4) })
		t.Run(protocol+" listens for today's", func(t *testing.T) { converse(t, protocol, old, current, n.IPv4) })
		t.Run(protocol+" dials today's", func(t *testing.T) { converse(t, protocol, current, old, n.IPv4) })
	}
	runLoads(t, n, n, loads)
	runLoads(t, n, n, unreliableLoads)
	t.Run("C", func(t *testing.T) {
		n.start(t, release, "rxe", "run", today.path("c-client"), n.IPv4.String()).Success(t)
	})
}

// Both clients resize their queues, whose memory a released daemon makes itself.
func TestTodaysClientsOnReleasedDaemon(t *testing.T) {
	h, _ := testhost.Pair(t, netlab.Wire{})
	n := release.serve(t, h, onEthernet)
	t.Run("Go", func(t *testing.T) { converse(t, "verbs", side{n, today}, side{n, today}, n.IPv4) })
	t.Run("C", func(t *testing.T) {
		n.start(t, today, "rxe", "run", today.path("c-client"), n.IPv4.String()).Success(t)
	})
}

func TestReleasedDaemonAsPeer(t *testing.T) {
	for _, loss := range []string{"0", "2%"} {
		t.Run("loss "+loss, func(t *testing.T) {
			hostA, hostB := testhost.Pair(t, netlab.Wire{})
			old, current := release.serve(t, hostA, onEthernet), today.serve(t, hostB, onEthernet)
			for seed, n := range []node{old, current} {
				t.Log(strings.TrimSpace(n.rxe(t, "fault", "--loss", loss, "--seed", fmt.Sprint(seed+1))))
			}
			meet := func(t *testing.T, server, client node) {
				listener, dialer := side{server, server.build}, side{client, client.build}
				t.Run("verbs", func(t *testing.T) { converse(t, "verbs", listener, dialer, server.IPv4) })
				t.Run("rdmanet over IPv6", func(t *testing.T) { converse(t, "rdmanet", listener, dialer, server.IPv6) })
				runLoads(t, server, client, loads)
				if loss == "0" {
					runLoads(t, server, client, unreliableLoads)
				}
			}
			t.Run("the release serves", func(t *testing.T) { meet(t, old, current) })
			t.Run("today's serves", func(t *testing.T) { meet(t, current, old) })
			for _, n := range []node{old, current} {
				if dropped := n.injectedLosses(t); (dropped > 0) != (loss != "0") {
					t.Errorf("the daemon of %s has dropped %d frames on purpose", n.build, dropped)
				}
			}
		})
	}
}

func (n node) injectedLosses(t *testing.T) uint64 {
	t.Helper()
	return rig.Daemon{Socket: n.socket}.Stats(t).Counters["drop_injected"]
}
