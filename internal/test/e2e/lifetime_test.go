package e2e

import (
	"fmt"
	"maps"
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

// ownOneOfEach makes objects of every kind, keeps a connection busy, and closes nothing.
func ownOneOfEach(t *testing.T) {
	dev := rig.Must(verbs.Open())(t)
	e := rig.NewEnd(t, dev, rig.Options{Size: regionSize, Registered: true})
	rig.Must(e.PD.AllocMR(1<<20, rig.AllAccess))(t)
	domain := rig.Must(dev.OpenXRCD(rig.Must(os.Create(filepath.Join(t.TempDir(), "domain")))(t)))(t)
	rig.Must(domain.CreateQP())(t)
	rig.Must(e.PD.CreateSRQ(verbs.SRQConfig{XRCD: domain, CQ: e.CQ}))(t)
	group := netip.MustParseAddr("239.1.2.3")
	rig.Check(t, e.Sibling(verbs.QPConfig{Type: verbs.UD}).QP.AttachMulticast(group))
	e.Destination(group, verbs.MulticastQPN)

	theirs := hearParent[offer](t)
	e.ConnectTo(theirs.Endpoint)
	key := rig.Must(e.PD.AllocMW(verbs.MWType2))(t).NextKey()
	e.Do(verbs.SendWR{Op: verbs.OpBindWindow, Bind: verbs.Binding{Key: key, Range: e.MR.SGE(0, 8), Access: verbs.AccessRemoteRead}})
	tellParent(t, e.Endpoint())
	hearParent[string](t)
	e.Post(slices.Repeat([]verbs.SendWR{{Op: verbs.OpRead, SGEs: e.Range(0, 1<<20), Remote: theirs.Memory}}, 100)...)
	e.Done()
	tellParent(t, "busy")
	hearParent[string](t)
}

// holdings counts the descriptors and the mappings of shared memory that a process has.
func holdings(t *testing.T, pid int) (n [2]int) {
	t.Helper()
	n[0] = len(rig.Must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid)))(t))
	n[1] = strings.Count(string(rig.Must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)))(t)), "memfd:")
	return n
}

func TestAClientsEndFreesAllItOwned(t *testing.T) {
	if isChild() {
		ownOneOfEach(t)
		return
	}
	a, b := twoNodes(t, jumbo, "--workers", "2")
	objects := func() map[string]int64 { return listing[report.Stats](t, a, "stats")[0].Objects }
	before := holdings(t, a.rxed.PID())
	for _, kill := range []bool{false, true} {
		peer := rig.NewEnd(t, b.Open(t), rig.Options{Size: regionSize})
		client := startChild(t, a.Host, a.Socket)
		tellChild(t, client, offer{Endpoint: peer.Endpoint(), Memory: peer.MR.Remote()})
		peer.ConnectTo(hearChild[verbs.Endpoint](t, client))
		owned := objects()
		for _, kind := range []string{"connections", "pds", "cqs", "mrs", "mws", "qps", "srqs", "ahs", "xrcds", "memory_bytes"} {
			if owned[kind] == 0 {
				t.Errorf("the client has no %s: %v", kind, owned)
			}
		}
		tellChild(t, client, "start")
		hearChild[string](t, client)
		if kill {
			client.Signal(t, syscall.SIGKILL)
			client.Wait(t)
		} else {
			tellChild(t, client, "exit")
			client.Success(t)
		}
		testhost.Eventually(t, "the objects to go", func() bool { return slices.Max(slices.Collect(maps.Values(objects()))) == 0 })
		testhost.Eventually(t, "the descriptors and mappings to go", func() bool {
			now := holdings(t, a.rxed.PID())
			return now[0] <= before[0] && now[1] <= before[1]
		})
	}
	endA, endB := ends(t, a, b, rig.Options{})
	rig.Everything(endA, endB, 1025)
}

func TestDaemonLeavesNothingBehind(t *testing.T) {
	hostA, hostB := testhost.Pair(t, netlab.Wire{})
	b, socket := startNode(t, hostB), rig.SocketPath(t)
	hasXDP := func() bool { return rig.Must(hostA.Netlink.LinkByName(netlab.Iface))(t).Attrs().Xdp.Attached }
	// Each daemon takes over the interface and the socket's path from the one before.
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGINT} {
		a := startDaemon(t, hostA, socket, "--iface", netlab.Iface)
		e, peer := ends(t, a, b, rig.Options{})
		rig.Messages(e, peer, 1025)
		if hasXDP() == testhost.OnUDP() {
			t.Fatal("an XDP program is missing or needless")
		}

		a.rxed.Signal(t, signal)
		rig.Refused(t, rig.Err(e.CQ.Wait(rig.Context(t), make([]verbs.Completion, 1))), verbs.ErrDeviceLost, "start it")
		e.ExpectEvent(verbs.Event{Type: verbs.EventDeviceFatal})
		status := a.rxed.Wait(t)
		testhost.Eventually(t, "the XDP program to go", func() bool { return !hasXDP() })
		rig.Refused(t, rig.Err(verbs.Open(verbs.WithSocket(socket))), verbs.ErrNoDaemon)
		if left := rig.Must(filepath.Glob(socket + "*"))(t); signal != syscall.SIGKILL && (status != 0 || len(left) > 0) {
			t.Errorf("%v gave status %d, and left %v", signal, status, left)
		}
	}
}
