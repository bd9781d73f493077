package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// A starter starts a program on one host, as a client of its daemon. A name with a slash is that
// of one of the project's packages.
type starter func(program string, args ...string) *testhost.Process

func (n node) starter(t *testing.T) starter {
	return func(program string, args ...string) *testhost.Process {
		if strings.Contains(program, "/") {
			return n.client(t, program, args...)
		}
		testhost.NeedTool(t, program)
		return n.Start(t, program, args...)
	}
}

// awaitListener waits until a server listens on a TCP port of its host, or has given up.
func awaitListener(t *testing.T, server *testhost.Process, on starter, port string) {
	t.Helper()
	testhost.Eventually(t, "a listener on port "+port, func() bool {
		return server.Exited() || on("ss", "-Hltn", "sport", "=", port).Success(t) != ""
	})
}

// verifyUnderLoad runs verified transfers on 64 QPs. The two ends of rxeperf meet over TCP on the
// same interface, so that is shown to work along with ping.
func verifyUnderLoad(t *testing.T, onClient, onServer starter, server netip.Addr, iterations int) {
	t.Helper()
	for i, test := range []string{"write-bw", "read-bw", "send-bw"} {
		port := strconv.Itoa(18600 + i)
		args := []string{test, "-q", "64", "-s", "5000", "-t", "4", "-n", strconv.Itoa(iterations), "-p", port, "--verify", "--json"}
		listener := onServer("cmd/rxeperf", args...)
		awaitListener(t, listener, onServer, port)
		client := onClient("cmd/rxeperf", append(args, server.String())...)
		onClient("ping", "-c", "1", "-w", "60", server.String()).Success(t)
		var result struct{ Bytes, Iterations int }
		rig.Check(t, json.Unmarshal([]byte(client.Success(t)), &result))
		if result.Bytes != 5000 || result.Iterations < iterations {
			t.Errorf("%s reports %+v", test, result)
		}
		listener.Success(t)
	}
	var stats []report.Stats
	rig.Check(t, json.Unmarshal([]byte(onServer("cmd/rxe", "stats", "--json").Success(t)), &stats))
	n := stats[0].Counters
	if n["rcvd_messages"] < uint64(3*64*iterations) || n[byLink("xdp_passed", "udp_rcvd_trains")] == 0 || n["drop_icrc"]+n["drop_malformed"]+n["xdp_redirect_failed"] != 0 {
		t.Errorf("the server counted %v", n)
	}
}

func TestTwoWorkersOnFourQueues(t *testing.T) {
	a, b := twoNodes(t, netlab.Wire{MTU: 4200, Queues: 4}, "--workers", "2")
	verifyUnderLoad(t, a.starter(t), b.starter(t), b.IPv4, 50)
}

func testWorkersInGuest(t *testing.T, g *testhost.Guest) {
	g.Shell(t, `
		shape="mtu 4200 numtxqueues 4 numrxqueues 4"
		ip netns add a
		ip netns add b
		ip -n a link add eth0 up $shape type veth peer name eth0 $shape netns b
		ip -n b link set eth0 up
		ip -n a addr add 192.0.2.1/24 dev eth0
		ip -n b addr add 192.0.2.2/24 dev eth0`)
	on := func(namespace string) starter {
		n := startGuestNode(t, g, namespace, "--workers", "2")
		return func(program string, args ...string) *testhost.Process {
			if strings.Contains(program, "/") {
				program = testhost.BuildPlain(t, program)
			}
			return n.start(t, program, args...)
		}
	}
	verifyUnderLoad(t, on("a"), on("b"), netip.MustParseAddr("192.0.2.2"), 5)
}

func TestQPsOfOneDeviceTalkAcrossWorkers(t *testing.T) {
	h, _ := testhost.Pair(t, netlab.Wire{Queues: 4})
	n := startNode(t, h, "--workers", "2")
	a, b := ends(t, n, n, rig.Options{Size: regionSize})
	if qps := n.QPs(t); len(qps) != 2 || qps[0].Worker == qps[1].Worker {
		t.Fatalf("the QPs are not on two workers: %+v", qps)
	}
	rig.Everything(a, b, sizes...)
	n.AwaitCounter(t, byLink("xdp_steered", "udp_rcvd_trains"), 0)
}

func TestIdleWorkersSleep(t *testing.T) {
	a, b := twoNodes(t, netlab.Wire{Queues: 4}, "--workers", "2")
	endA, endB := ends(t, a, b, rig.Options{})
	for range 2 {
		awaitSleepingWorkers(t, a.rxed.PID(), 2)
		awaitSleepingWorkers(t, b.rxed.PID(), 2)
		rig.Everything(endA, endB, 1025)
	}
}

// awaitSleepingWorkers waits until a process has that many threads in a ppoll without a timeout,
// which nothing but a worker makes.
func awaitSleepingWorkers(t *testing.T, pid, workers int) {
	t.Helper()
	testhost.Eventually(t, fmt.Sprint(workers, " workers to sleep"), func() bool {
		asleep := 0
		for _, path := range rig.Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", pid)))(t) {
			text, err := os.ReadFile(path)
			if os.IsPermission(err) {
				testhost.Skip(t, "needs to see another process's system calls: %v", err)
			}
			if call := strings.Fields(string(text)); len(call) > 3 && call[0] == strconv.Itoa(unix.SYS_PPOLL) && call[3] == "0x0" {
				asleep++
			}
		}
		return asleep == workers
	})
}
