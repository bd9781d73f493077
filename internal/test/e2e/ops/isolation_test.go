package ops

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/kernel"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

func TestSocketIsForRootAndTheGroupOnly(t *testing.T) {
	n := newNode(t, testhost.NewHost(t))
	member, stranger := as(t, memberID, fmt.Sprint("--groups=", groupID)), as(t, strangerID)
	withoutUmask := []string{"sh", "-c", `umask 0 && exec "$@"`, "sh"}
	list := program(t, "rxe", "devices")
	expect := func(mode os.FileMode, gid uint32) {
		t.Helper()
		info := rig.Must(os.Stat(n.Socket))(t)
		if got := info.Sys().(*syscall.Stat_t).Gid; info.Mode().Perm() != mode || got != gid {
			t.Errorf("the socket has mode %v and group %d, want %v and %d", info.Mode().Perm(), got, mode, gid)
		}
	}

	n.serve(t, withoutUmask, program(t, "rxed", "--loopback"))
	expect(0o600, 0)
	refused(t, n.start(t, member, list), "permission denied", "group")
	n.rxed.Stop(t)

	n.serve(t, withoutUmask, program(t, "rxed", "--loopback", "--group", fmt.Sprint(groupID)))
	expect(0o660, groupID)
	rig.Mentions(t, n.start(t, member, list).Success(t), "rxed0")
	refused(t, n.start(t, stranger, list), "permission denied", "group")
	n.rxed.Stop(t)

	rig.Check(t, os.Chown(filepath.Dir(n.Socket), strangerID, strangerID))
	refused(t, n.start(t, stranger, program(t, "rxed", "--loopback", "--group", "root")), "group root", "member")
	if left := rig.Must(os.ReadDir(filepath.Dir(n.Socket)))(t); len(left) > 0 {
		t.Errorf("the refused daemon left %v", left)
	}
}

func TestOnlyAllowedNetworksReachTheDevice(t *testing.T) {
	bridge := testhost.NewSwitch(t, jumbo)
	guarded := startNode(t, bridge.AddHost(t), "--allow", "192.0.2.2,2001:db8::2/128", "--allow", "198.51.100.0/24")
	friend, other := startNode(t, bridge.AddHost(t)), startNode(t, bridge.AddHost(t))
	pair := func(from *node, v6 bool) (*rig.End, *rig.End) {
		end := func(n *node) *rig.End {
			if v6 {
				return rig.NewEnd(t, n.Open(t), rig.Options{GID: n.IPv6})
			}
			return rig.NewEnd(t, n.Open(t), rig.Options{GID: n.IPv4})
		}
		a, b := end(from), end(guarded)
		rig.Connect(a, b)
		return a, b
	}
	var denied uint64
	for _, v6 := range []bool{false, true} {
		a, b := pair(friend, v6)
		rig.Everything(a, b, 5000)
		guarded.AwaitCounter(t, "xdp_source_denied", denied)

		a, b = pair(other, v6)
		a.Tune(verbs.QPAttr{Timeout: 10}, verbs.AttrTimeout)
		a.Fails(verbs.SendWR{Op: verbs.OpWrite, Inline: []byte("denied"), Remote: b.MR.Remote()}, verbs.StatusRetryExceeded)
		b.ExpectBytes(0, make([]byte, 6))
		denied = other.Stats(t).Counters["sent_pkts"]
		guarded.AwaitCounter(t, "xdp_source_denied", denied)
	}
	sh(t, other.Host, "ping -c 1 -w 30 %v", guarded.IPv4)
}

// runningCapabilities is what a daemon on an interface keeps.
func runningCapabilities() uint64 {
	const always = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW | 1<<unix.CAP_IPC_LOCK
	if kernel.Running().Before(5, 19) {
		return always | 1<<unix.CAP_BPF
	}
	return always
}

// expectCapabilities looks at every thread of the daemon.
func (n *node) expectCapabilities(t *testing.T, want uint64) {
	t.Helper()
	threads := rig.Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", n.rxed.PID())))(t)
	if len(threads) < 2 {
		t.Fatalf("found only the threads %v", threads)
	}
	for _, thread := range threads {
		rig.Mentions(t, string(rig.Must(os.ReadFile(thread))(t)), "NoNewPrivs:\t1",
			fmt.Sprintf("CapInh:\t%016x\nCapPrm:\t%016x\nCapEff:\t%016[2]x", 0, want), fmt.Sprintf("CapAmb:\t%016x", 0))
	}
}

func TestRootDropsCapabilitiesOnEveryThread(t *testing.T) {
	host, _ := testhost.Pair(t, jumbo)
	startNode(t, host, "--workers", "2").expectCapabilities(t, runningCapabilities())

	n := newNode(t, host)
	rig.Check(t, os.Chown(filepath.Dir(n.Socket), strangerID, strangerID)) // So that it cannot tidy up.
	for range 2 {
		n.serve(t, program(t, "rxed", "--loopback")).expectCapabilities(t, 0)
		if status := n.rxed.Stop(t); status != 0 {
			t.Errorf("exit status %d", status)
		}
	}
}

func unitPath(t *testing.T) string {
	return filepath.Join(testhost.ModuleRoot(t), "deploy/rxed.service")
}

// unitCapabilities returns those that the unit grants, as setpriv spells them.
func unitCapabilities(t *testing.T) []string {
	t.Helper()
	unit := string(rig.Must(os.ReadFile(unitPath(t)))(t))
	granted := regexp.MustCompile(`(?m)^AmbientCapabilities=(.*)$`).FindStringSubmatch(unit)[1]
	rig.Mentions(t, unit, "\nCapabilityBoundingSet="+granted+"\n")
	return strings.Fields(strings.ToLower(strings.ReplaceAll(granted, "CAP_", "")))
}

// asService gives the node's folder to a user that is not root, and returns the start of a command
// line that runs as that user with some capabilities and too low a memlock limit.
func (n *node) asService(t *testing.T, capabilities []string) []string {
	t.Helper()
	rig.Check(t, os.Chown(filepath.Dir(n.Socket), serviceID, serviceID))
	set := "-all,+" + strings.Join(capabilities, ",+")
	return append([]string{"prlimit", "--memlock=1048576"},
		as(t, serviceID, "--clear-groups", "--no-new-privs", "--inh-caps="+set, "--ambient-caps="+set, "--bounding-set="+set)...)
}

func TestEachOfTheUnitsCapabilitiesIsNeeded(t *testing.T) {
	host, _ := testhost.Pair(t, jumbo)
	n, all := newNode(t, host), unitCapabilities(t)
	for i, name := range all {
		if name == "perfmon" && !kernel.Running().Before(6, 6) {
			continue // The tests of NICs show that Linux 6.1 needs it.
		}
		rest := slices.Delete(slices.Clone(all), i, i+1)
		refused(t, n.start(t, n.asService(t, rest), program(t, "rxed", "--iface", netlab.Iface, "--link", "xdp")), "CAP_"+strings.ToUpper(name))
	}
}

// What comes after the start is what the remaining capabilities are for.
func TestServiceUserServesNewQueuesAndAddressesUnderTraffic(t *testing.T) {
	hostA, hostB := testhost.Pair(t, netlab.Wire{MTU: 4200, Queues: 4})
	a, b := newNode(t, hostA), newNode(t, hostB)
	setQueues := func(settings ...string) {
		for _, s := range settings {
			sh(t, hostA, "ethtool -L eth0 %s", s)
			sh(t, hostB, "ethtool -L eth0 %s", s)
		}
	}
	setQueues("tx 1", "rx 1")
	for _, n := range []*node{a, b} {
		n.serve(t, n.asService(t, unitCapabilities(t)), program(t, "rxed", "--iface", netlab.Iface, "--workers", "2",
			"--group", fmt.Sprint(serviceID), "--allow", "192.0.2.0/24"))
		n.expectCapabilities(t, runningCapabilities())
	}
	// One for each worker. The second moves to a new queue, and its memory is another user's.
	first, second := streamBetween(t, a, b), startStream(connect(t, a, b, rig.Options{Registered: true}))

	setQueues("rx 4", "tx 4")
	for _, n := range []*node{a, b} {
		n.rxed.WaitFor(t, `serving more queues.*"queues": 4`)
	}
	first.flows()
	second.flows()

	sh(t, hostB, "ip address add 192.0.2.22/24 dev eth0")
	added := netip.MustParseAddr("192.0.2.22")
	testhost.Eventually(t, "the new GID", func() bool { return slices.Contains(rig.Must(first.to.Dev.Query())(t).GIDs, added) })
	from, to := rig.NewEnd(t, a.Open(t), rig.Options{}), rig.NewEnd(t, b.Open(t), rig.Options{GID: added})
	rig.Connect(from, to)
	rig.Everything(from, to, 5000)
	a.expectCapabilities(t, runningCapabilities())
}

func TestReadinessAndStoppingAreReported(t *testing.T) {
	n := newNode(t, testhost.Local)
	manager := rig.Must(net.ListenUnixgram("unixgram", &net.UnixAddr{Name: n.Socket + ".notify"}))(t)
	defer manager.Close()
	expect := func(state string) {
		t.Helper()
		rig.Check(t, manager.SetReadDeadline(time.Now().Add(testhost.Patience)))
		message := make([]byte, 100)
		if got := string(message[:rig.Must(manager.Read(message))(t)]); got != state {
			t.Fatalf("got %q, want %q", got, state)
		}
	}
	n.rxed = n.start(t, []string{"env", "NOTIFY_SOCKET=" + n.Socket + ".notify"}, program(t, "rxed", "--loopback"))
	expect("READY=1")
	n.Open(t)
	n.rxed.Signal(t, syscall.SIGTERM)
	expect("STOPPING=1")
	n.rxed.Success(t)
}
