package e2e

import (
	"os"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
)

// everythingBetween runs every RC operation over IPv4 on allocated memory, and over IPv6 on
// registered memory.
func everythingBetween(t *testing.T, a, b node) {
	t.Helper()
	endA, endB := ends(t, a, b, rig.Options{Size: regionSize})
	rig.Everything(endA, endB, sizes...)
	endA = rig.NewEnd(t, a.Open(t), rig.Options{Size: regionSize, GID: a.IPv6, Registered: true})
	endB = rig.NewEnd(t, b.Open(t), rig.Options{Size: regionSize, GID: b.IPv6, Registered: true})
	rig.Connect(endA, endB)
	rig.Everything(endA, endB, sizes...)
}

func TestXDPModes(t *testing.T) {
	for _, mode := range []string{"native", "generic"} {
		t.Run(mode, func(t *testing.T) {
			a, b := twoNodes(t, jumbo, "--link", "xdp", "--xdp-mode", mode)
			rig.Mentions(t, a.rxed.Output(), mode+" XDP, copy mode")
			if got := listing[report.Device](t, a, "devices")[0].MTU; got != 4096 {
				t.Errorf("the path MTU is %d", got)
			}
			everythingBetween(t, a, b)
		})
	}
}

func TestThroughARouter(t *testing.T) {
	a, _, b := testhost.Routed(t, netlab.Wire{})
	everythingBetween(t, startNode(t, a), startNode(t, b))
}

func TestLinkLocalAddresses(t *testing.T) {
	a, b := twoNodes(t, netlab.Wire{})
	end := func(n node) *rig.End {
		dev := n.Open(t)
		gid := rig.Must(dev.Query())(t).GIDs[0]
		if !gid.Is6() || !gid.IsLinkLocalUnicast() {
			t.Fatalf("GID 0 is %v", gid)
		}
		return rig.NewEnd(t, dev, rig.Options{GID: gid})
	}
	endA, endB := end(a), end(b)
	rig.Connect(endA, endB)
	rig.Everything(endA, endB, 1025)
}

func TestPingpongExampleTalksToItself(t *testing.T) {
	a, b := twoNodes(t, netlab.Wire{})
	server := b.client(t, "examples/pingpong", "-n", "20")
	server.WaitFor(t, "waiting for a client")
	rig.Mentions(t, a.client(t, "examples/pingpong", "-n", "20", b.IPv6.String()).Success(t), "20 round trips")
	server.Success(t)
}

var theLink = embedded.WithLink(embedded.Link(byLink("xdp", "udp")))

// An offer is what a child tells its parent about its end.
type offer struct {
	Endpoint verbs.Endpoint
	Memory   verbs.Remote
	SRQ      verbs.SRQN
}

func TestReadFromAnEmbeddedProcessThatIsAsleep(t *testing.T) {
	const size, seed = 1 << 20, 5
	if isChild() {
		e := rig.NewEnd(t, rig.Own(t, rig.Must(embedded.Open(netlab.Iface, theLink))(t)), rig.Options{Size: size, Registered: true})
		e.Fill(0, size, seed)
		e.ConnectTo(hearParent[verbs.Endpoint](t))
		e.ExpectNone() // Its own thread has the device now, and does not hand it back.
		tellParent(t, offer{Endpoint: e.Endpoint(), Memory: e.MR.Remote()})
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	hostA, hostB := testhost.Pair(t, jumbo)
	e := rig.NewEnd(t, startNode(t, hostA).Open(t), rig.Options{Size: size})
	sleeper := startChild(t, hostB, "")
	tellChild(t, sleeper, e.Endpoint())
	theirs := hearChild[offer](t, sleeper)
	e.ConnectTo(theirs.Endpoint)
	awaitSleepingWorkers(t, sleeper.PID(), 1)

	e.Do(verbs.SendWR{Op: verbs.OpRead, SGEs: e.Range(0, size), Remote: theirs.Memory})
	e.ExpectBytes(0, testhost.Pattern(size, seed))
	rig.Check(t, sleeper.stdin.Close())
	sleeper.Success(t)
}

func TestSteadyStateOverALinkAllocatesNothing(t *testing.T) {
	hostA, hostB := testhost.Pair(t, jumbo)
	open := func(h testhost.Host) (dev *verbs.Device) {
		h.Do(t, func() { dev = rig.Own(t, rig.Must(embedded.Open(netlab.Iface, theLink))(t)) })
		return dev
	}
	rig.ExpectNoAllocation(rig.Connected(t, open(hostA), open(hostB), rig.Options{}))
}
