package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/soak/usage"
	"github.com/rxed/rxed/internal/test/testhost"
)

var (
	duration = flag.Duration("duration", 4*time.Second, "how long the clients run")
	seed     = flag.Uint64("seed", 1, "picks the traffic and the faults, but not the frames that are lost")
)

const (
	clients = 4 // The first is never killed, so that a hang has time to show.
	// A soak has rounds, between which the clients leave and the daemons are measured.
	minRounds, roundTime = 2, time.Minute
	faultInterval        = time.Second
	maxFlap              = 200 * time.Millisecond

	lossRules = `add table bridge soak
add chain bridge soak loss { type filter hook forward priority 0; }
add rule bridge soak loss udp dport 4791 numgen random mod 1000 < 5 drop`
)

func TestMain(m *testing.M) {
	if os.Getenv(clientVariable) != "" {
		os.Exit(clientMain(os.Args[1:]))
	}
	testhost.Main(m)
}

// A node is a daemon on a port of the switch.
type node struct {
	rig.Daemon
	*testhost.Process
	port        string
	idle, first usage.Usage // Before any client, and after the first round.
}

type soak struct {
	t       *testing.T
	random  *rand.Rand
	bridge  *testhost.Switch
	nodes   [2]node
	running [clients]*testhost.Process

	total        tally
	kills, flaps int
}

func TestSoak(t *testing.T) {
	testhost.NeedTool(t, "nft")
	t.Logf("seed %d", *seed)
	s := &soak{t: t, random: rand.New(rand.NewPCG(*seed, 0)), bridge: testhost.NewSwitch(t, netlab.Wire{MTU: 4200})}
	s.bridge.Run(t, "nft", lossRules)
	for i := range s.nodes {
		s.nodes[i] = s.startNode(i)
	}
	rounds := max(minRounds, *duration/roundTime)
	for round := 1; round <= int(rounds); round++ {
		s.run(*duration / rounds)
		t.Logf("round %d: %v; %s; %s", round, s.total, s.nodes[0].checkRest(t), s.nodes[1].checkRest(t))
	}
	var resent uint64
	for _, n := range s.nodes {
		resent += n.Stats(t).Counters["resent_pkts"]
		if status := n.Stop(t); status != 0 {
			t.Errorf("a daemon exited with status %d", status)
		}
	}
	if resent == 0 {
		t.Error("no packet was sent again, so none was lost")
	}
	t.Logf("%v in %v, with %d packets sent again, %d link flaps and %d clients killed", s.total, *duration, resent, s.flaps, s.kills)
}

func (s *soak) startNode(i int) node {
	n := node{Daemon: rig.Daemon{Socket: rig.SocketPath(s.t)}, port: fmt.Sprint("port", i+1)}
	n.Process = s.bridge.AddHost(s.t).Start(s.t, testhost.Build(s.t, "cmd/rxed"),
		"--iface", netlab.Iface, "--socket", n.Socket, "--workers", fmt.Sprint(2+i))
	n.WaitFor(s.t, `\bready\b`)
	n.idle = rig.Must(usage.Of(n.PID()))(s.t)
	return n
}

// run starts the clients, mistreats them for a while, and lets them finish.
func (s *soak) run(length time.Duration) {
	for i := range s.running {
		s.startClient(i)
	}
	for end, n := time.Now().Add(length), 0; n < 2 || time.Now().Before(end); n++ {
		time.Sleep(s.upTo(faultInterval) + faultInterval/2)
		s.checkRunning()
		if n%4 == 1 {
			s.flap(s.nodes[s.random.IntN(len(s.nodes))].port)
		} else {
			s.kill(1 + s.random.IntN(clients-1))
		}
	}
	for _, c := range s.running {
		c.Signal(s.t, syscall.SIGTERM)
	}
	for _, c := range s.running {
		c.Timeout = 2 * testhost.Patience // A client that hangs says where.
		if s.total.add(c.Success(s.t)) == 0 {
			s.t.Fatal("a client has made no progress")
		}
	}
}

func (s *soak) upTo(d time.Duration) time.Duration { return time.Duration(s.random.Int64N(int64(d))) }

func (s *soak) startClient(i int) {
	cmd := exec.Command(rig.Must(os.Executable())(s.t), fmt.Sprint(s.random.Uint64()), s.nodes[0].Socket, s.nodes[1].Socket)
	cmd.Env = append(os.Environ(), clientVariable+"=1")
	s.running[i] = testhost.Local.StartCmd(s.t, cmd)
	s.running[i].WaitFor(s.t, "running")
}

func (s *soak) kill(i int) {
	c := s.running[i]
	c.Signal(s.t, syscall.SIGKILL)
	if c.Wait(s.t) != 128+int(syscall.SIGKILL) || strings.Contains(c.Output(), failure) {
		s.t.Fatal("a client has failed")
	}
	s.total.add(c.Stdout())
	s.kills++
	s.startClient(i)
}

// flap takes a link down for less time than a QP retries.
func (s *soak) flap(port string) {
	link := rig.Must(s.bridge.Netlink.LinkByName(port))(s.t)
	rig.Check(s.t, s.bridge.Netlink.LinkSetDown(link))
	time.Sleep(s.upTo(maxFlap))
	rig.Check(s.t, s.bridge.Netlink.LinkSetUp(link))
	rig.Check(s.t, s.bridge.WaitUp(port))
	s.flaps++
}

// checkRunning requires that all processes live, and that the daemons hold no more than their
// present clients can account for.
func (s *soak) checkRunning() {
	const descriptorsEach, mappingsEach = 16, 16 * lanes
	for _, c := range s.running {
		if c.Exited() {
			s.t.Fatal("a client has failed")
		}
	}
	for _, n := range s.nodes {
		now := rig.Must(usage.Of(n.PID()))(s.t)
		if now.Descriptors > n.idle.Descriptors+clients*descriptorsEach || now.SharedMappings > n.idle.SharedMappings+clients*mappingsEach {
			s.t.Fatalf("a daemon has grown from %+v to %+v", n.idle, now)
		}
	}
}

// checkRest requires a daemon without clients to be as it was before, and describes it.
func (n *node) checkRest(t *testing.T) string {
	var now usage.Usage
	testhost.Eventually(t, "a daemon to free its clients' descriptors and mappings", func() bool {
		now = rig.Must(usage.Of(n.PID()))(t)
		return now.Descriptors <= n.idle.Descriptors && now.SharedMappings <= n.idle.SharedMappings
	})
	for kind, count := range n.Stats(t).Objects {
		if count != 0 && kind != "cm_records" { // Those outlive their connections for some seconds.
			t.Fatalf("a daemon without clients has %d %s", count, kind)
		}
	}
	if n.first == (usage.Usage{}) {
		n.first = now
	}
	// The Go heap swings between collections, and the runtime adds a thread now and then.
	slackKiB, slackMappings := 16<<10, 64
	if testhost.Race() {
		slackKiB *= 8
	}
	if now.HeapKiB > n.first.HeapKiB+slackKiB || now.Mappings > n.first.Mappings+slackMappings {
		t.Fatalf("a daemon has grown from %+v to %+v", n.first, now)
	}
	return fmt.Sprintf("%d MiB, %d mappings, %d descriptors", now.HeapKiB>>10, now.Mappings, now.Descriptors)
}

// A tally counts verified traffic.
type tally struct{ connections, requests, bytes int }

const tallyFormat = "verified %d requests of %d bytes\n"

// add counts what a client has printed, and returns its number of connections.
func (t *tally) add(output string) (connections int) {
	for line := range strings.Lines(output) {
		var requests, bytes int
		if _, err := fmt.Sscanf(line, tallyFormat, &requests, &bytes); err == nil {
			t.requests, t.bytes = t.requests+requests, t.bytes+bytes
			connections++
		}
	}
	t.connections += connections
	return connections
}

func (t tally) String() string {
	return fmt.Sprintf("%d requests and %d MiB verified on %d connections", t.requests, t.bytes>>20, t.connections)
}
