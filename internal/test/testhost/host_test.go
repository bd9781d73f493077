package testhost_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

var jumbo = netlab.Wire{MTU: 4200, Queues: 4}

// ping sends one full-sized packet to each address, so the first frame must get through.
func ping(t *testing.T, from testhost.Host, to ...netip.Addr) {
	t.Helper()
	testhost.NeedTool(t, "ping")
	for _, addr := range to {
		from.Run(t, "ping", "-c1", "-W10", "-Mdo", "-s4096", addr.String())
	}
}

func TestPair(t *testing.T) {
	a, b := testhost.Pair(t, jumbo)
	ping(t, a, b.IPv4, b.IPv6)
	for _, h := range []testhost.Host{a, b} {
		link, err := h.Netlink.LinkByName(netlab.Iface)
		if err != nil {
			t.Fatal(err)
		}
		if got := link.Attrs(); got.NumRxQueues != jumbo.Queues || got.NumTxQueues != jumbo.Queues {
			t.Errorf("%v has %d receive and %d transmit queues, want %d", h.IPv4, got.NumRxQueues, got.NumTxQueues, jumbo.Queues)
		}
	}
}

func TestRouted(t *testing.T) {
	a, _, b := testhost.Routed(t, jumbo)
	ping(t, a, b.IPv4, b.IPv6)
}

func TestSwitch(t *testing.T) {
	s := testhost.NewSwitch(t, jumbo)
	a, b, c := s.AddHost(t), s.AddHost(t), s.AddHost(t)
	ping(t, a, b.IPv4, c.IPv6)
}

func TestDoEntersTheHostAndLeavesIt(t *testing.T) {
	a, _ := testhost.Pair(t, netlab.Wire{})
	namespace := func() string {
		name, err := os.Readlink("/proc/thread-self/ns/net")
		if err != nil {
			t.Fatal(err)
		}
		return name
	}
	before := namespace()
	a.Do(t, func() {
		conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(a.IPv6, 0)))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
	})
	if after := namespace(); after != before {
		t.Errorf("the thread is in %s, want %s", after, before)
	}
}

func TestProcessOutputAndStatus(t *testing.T) {
	p := testhost.Local.Start(t, "sh", "-c", "echo n=1; echo n=2; echo oops >&2; exit 3")
	for _, want := range []string{"1", "2"} {
		if got := p.WaitFor(t, `n=(\d)`)[1]; got != want {
			t.Errorf("matched %s, want %s", got, want)
		}
	}
	if status := p.Wait(t); status != 3 || p.Stdout() != "n=1\nn=2\n" || !strings.Contains(p.Output(), "oops") {
		t.Errorf("status %d, stdout %q, output %q", status, p.Stdout(), p.Output())
	}
	if status := testhost.Local.Start(t, "sleep", "60").Stop(t); status != 128+int(syscall.SIGTERM) {
		t.Errorf("a terminated process has status %d", status)
	}
}

func TestProcessIsPinned(t *testing.T) {
	cmd := exec.Command("grep", "Cpus_allowed_list", "/proc/self/status")
	if got := testhost.Local.StartCmd(t, cmd, 0).Success(t); got != "Cpus_allowed_list:\t0\n" {
		t.Errorf("got %q, want CPU 0 alone", got)
	}
}

func TestProcessDiesWithItsParent(t *testing.T) {
	const role = "TESTHOST_PARENT"
	if os.Getenv(role) != "" {
		child := testhost.Local.Start(t, "sleep", "600")
		fmt.Println("child", child.PID())
		child.Wait(t)
		return
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), role+"=1", "TMPDIR="+t.TempDir())
	parent := testhost.Local.StartCmd(t, cmd)
	pid, err := strconv.Atoi(parent.WaitFor(t, `child (\d+)\n`)[1])
	if err != nil {
		t.Fatal(err)
	}
	parent.Signal(t, syscall.SIGKILL)
	testhost.Eventually(t, "the child to die", func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return err != nil || strings.Contains(string(stat), ") Z ")
	})
}
