package ops

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

func TestKilledDaemonIsNoticedAndLeavesNothingBehind(t *testing.T) {
	hostA, hostB := testhost.Pair(t, jumbo)
	untouched := sh(t, hostA, "ip link show eth0")
	a, b := startNode(t, hostA), startNode(t, hostB)
	s := streamBetween(t, a, b)
	rig.Mentions(t, sh(t, hostA, "ip link show eth0"), "xdp")

	killed := time.Now()
	a.rxed.Signal(t, syscall.SIGKILL)
	awaitEvent(s.from, verbs.EventDeviceFatal)
	if delay := time.Since(killed); delay > time.Second {
		t.Errorf("the fatal event took %v", delay)
	}
	s.endsWith(verbs.ErrDeviceLost)
	a.rxed.Wait(t)
	if now := sh(t, hostA, "ip link show eth0"); now != untouched {
		t.Errorf("the interface was\n%sand is\n%s", untouched, now)
	}
	sh(t, hostB, "ping -c 1 -w 30 %v", a.IPv4)

	a.serve(t, program(t, "rxed", "--iface", netlab.Iface))
	a.rxed.Signal(t, syscall.SIGKILL) // This time with no pause before the restart.
	a.rxed.Wait(t)
	a.serve(t, program(t, "rxed", "--iface", netlab.Iface))
	streamBetween(t, a, b)
}

// holdings counts a daemon's objects, descriptors and shared mappings.
func (n *node) holdings(t *testing.T) map[string]int64 {
	t.Helper()
	conn := n.Dial(t) // It is open while descriptors are counted, so that it always counts.
	defer conn.Close()
	descriptors := rig.Must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", n.rxed.PID())))(t)
	mappings := rig.Must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", n.rxed.PID())))(t)
	held := rig.Must(report.AllStats(conn))(t)[0].Objects
	held["descriptors"], held["mappings"] = int64(len(descriptors)), int64(strings.Count(string(mappings), "/memfd:"))
	return held
}

func TestKilledClientFreesEverythingAndSparesOthers(t *testing.T) {
	a, b := twoNodes(t, jumbo)
	bystander := streamBetween(t, a, b)
	before := map[*node]map[string]int64{a: a.holdings(t), b: b.holdings(t)}
	for _, test := range [][]string{{"write-bw"}, {"read-bw", "--registered"}, {"send-bw", "--registered"}} {
		line := program(t, "rxeperf", append(test, "-D", "60", "-q", "4", "-t", "8", "-r", "16", "-u", "18", "-e")...)
		server := b.start(t, line)
		server.WaitFor(t, "Waiting for a client")
		client := a.start(t, line, []string{b.IPv4.String()})
		testhost.Eventually(t, "the client to be in mid-transfer", func() bool {
			return slices.ContainsFunc(a.QPs(t), func(q report.QP) bool {
				return q.PID == client.PID() && q.SentPackets+q.ReceivedPackets > 100
			})
		})
		client.Signal(t, syscall.SIGKILL)
		server.Wait(t) // It notices by its TCP connection.
		for n, want := range before {
			testhost.Eventually(t, fmt.Sprint("a return to ", want), func() bool { return maps.Equal(n.holdings(t), want) })
		}
		bystander.flows()
	}
}

func TestLinkFlapIsAnnouncedAndTrafficRecovers(t *testing.T) {
	a, b := twoNodes(t, jumbo)
	s := streamBetween(t, a, b)
	sh(t, a.Host, "ip link set eth0 down")
	awaitEvent(s.from, verbs.EventPortError)
	awaitEvent(s.to, verbs.EventPortError)
	sh(t, a.Host, "ip link set eth0 up")
	awaitEvent(s.from, verbs.EventPortActive)
	awaitEvent(s.to, verbs.EventPortActive)
	s.flows()
}

func TestLinkThatStaysDownFailsTheQP(t *testing.T) {
	a, b := twoNodes(t, jumbo)
	s := impatientStream(t, a, b)
	sh(t, b.Host, "ip link set eth0 down")
	awaitEvent(s.from, verbs.EventPortError)
	s.endsWith(verbs.StatusRetryExceeded, "does not answer")
	sh(t, b.Host, "ip link set eth0 up")
	awaitEvent(s.from, verbs.EventPortActive)
	awaitEvent(s.to, verbs.EventPortActive)
	streamBetween(t, a, b)
}

func TestNeighbourThatSilentlyChangesItsMACIsFound(t *testing.T) {
	bridge := testhost.NewSwitch(t, jumbo)
	a, b := startNode(t, bridge.AddHost(t)), startNode(t, bridge.AddHost(t))
	s := streamBetween(t, a, b)

	// A veth takes frames for any address, so the switch does a NIC's filtering. It also keeps
	// b's own ARP requests from giving the new address away.
	const fresh = "02:00:00:00:00:99"
	old := rig.Must(b.Netlink.LinkByName(netlab.Iface))(t).Attrs().HardwareAddr
	sh(t, bridge.Host, `nft table netdev filter {
		chain a { type filter hook ingress device port1 priority 0 ; ether daddr %v drop ; } ;
		chain b { type filter hook ingress device port2 priority 0 ; arp operation request drop ; } ; }`, old)
	sh(t, b.Host, "ip link set eth0 address %s", fresh)
	s.flows()
	rig.Mentions(t, sh(t, a.Host, "ip neighbour show %v", b.IPv4), fresh)
}

func TestAddressChangeIsAnnounced(t *testing.T) {
	a, b := twoNodes(t, jumbo)
	s := impatientStream(t, a, b)
	sh(t, b.Host, "ip address add 198.51.100.2/24 dev eth0")
	awaitEvent(s.to, verbs.EventGIDChange)
	s.flows()

	sh(t, b.Host, "ip address flush dev eth0 to 0.0.0.0/0")
	awaitEvent(s.to, verbs.EventGIDChange)
	s.endsWith(verbs.StatusRetryExceeded, "does not answer")

	sh(t, b.Host, "ip address add 192.0.2.22/24 dev eth0")
	testhost.Eventually(t, "the new GID", func() bool { return strings.Contains(b.rxe(t, "devices"), "1: 192.0.2.22") })
	streamBetween(t, a, b)
}

func TestMTUChangeFailsOnlyQPsThatNoLongerFit(t *testing.T) {
	a, b := twoNodes(t, jumbo)
	large, small := impatientStream(t, a, b), startStream(connect(t, a, b, rig.Options{MTU: 1024}))
	setMTU := func(mtu int, want verbs.MTU) {
		for n, dev := range map[*node]*verbs.Device{a: large.from.Dev, b: large.to.Dev} {
			sh(t, n.Host, "ip link set eth0 mtu %d", mtu)
			testhost.Eventually(t, fmt.Sprint("path MTU ", want), func() bool { return rig.Must(dev.Query())(t).MTU == want })
		}
	}
	setMTU(1500, 1024)
	large.endsWith(verbs.StatusRetryExceeded)
	small.flows()
	streamBetween(t, a, b)

	setMTU(9000, 4096)
	small.flows()
	streamBetween(t, a, b)
}

func TestDeregisteringUnderTrafficIsSafe(t *testing.T) {
	a, b := twoNodes(t, jumbo)
	bystander := streamBetween(t, a, b)
	for _, registered := range []bool{false, true} {
		s := startStream(connect(t, a, b, rig.Options{Registered: registered}))
		memory := s.to.MR.Bytes()
		rig.Check(t, s.to.MR.Close())
		if registered { // It is the program's again.
			clear(memory)
		}
		s.endsWith(verbs.StatusRemoteAccess)
		awaitEvent(s.to, verbs.EventQPAccessError)
		if registered && slices.Max(memory) != 0 {
			t.Error("the region was written after it had been deregistered")
		}
		bystander.flows()
	}

	s := startStream(connect(t, a, b, rig.Options{Registered: true}))
	rig.Check(t, s.from.MR.Close())
	s.endsWith(verbs.StatusLocalProtection)
	bystander.flows()
}
