package dropin

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

var jumbo = netlab.Wire{MTU: 4200}

// rxe returns the path of rxe, with the libraries beside it as in a checkout.
func rxe(t testing.TB) string {
	t.Helper()
	testhost.NeedTool(t, "make", "cc")
	program := testhost.BuildPlain(t, "cmd/rxe")
	buildLibraries(t, program)
	return program
}

func librarySources(t testing.TB) string {
	t.Helper()
	return filepath.Join(testhost.ModuleRoot(t), "verbs", "dropin")
}

// buildLibraries puts the libraries beside a copy of rxe. The variables are make's.
func buildLibraries(t testing.TB, program string, variables ...string) {
	t.Helper()
	sources := librarySources(t)
	if err := exec.Command("make", "-C", sources, "check").Run(); err != nil {
		testhost.Skip(t, "needs libibverbs-dev and librdmacm-dev; run make test, which installs them")
	}
	testhost.Local.Run(t, "make", append([]string{"-j2", "-C", sources, "OUT=" + filepath.Join(program, "../lib")}, variables...)...)
}

// compile builds the C program in a folder of testdata.
func compile(t testing.TB, compiler, name string, flags ...string) string {
	t.Helper()
	testhost.NeedTool(t, compiler)
	program := filepath.Join(t.TempDir(), name)
	sources := rig.Must(filepath.Glob("testdata/" + name + "/*.c"))(t)
	testhost.Local.Run(t, compiler, slices.Concat([]string{"-Wall", "-Wextra", "-Werror", "-pthread", "-o", program}, sources, flags)...)
	return program
}

// A node is a host that runs rxed. The daemon and the programs share a core, because two hosts
// that each spin on two cores would leave none free on a small machine.
type node struct {
	testhost.Host
	rig.Daemon
	rxed   *testhost.Process
	rxe    string
	cpu    int
	within []string // What rxe is started by, such as chroot.
}

// startNode starts the nth node of a test.
func startNode(t testing.TB, h testhost.Host, nth int, flags ...string) node {
	t.Helper()
	n := node{Host: h, Daemon: rig.Daemon{Socket: rig.SocketPath(t)}, rxe: rxe(t), cpu: nthCPU(t, nth)}
	if len(flags) == 0 {
		flags = []string{"--iface", netlab.Iface}
	}
	n.rxed = h.StartCmd(t, exec.Command(testhost.Build(t, "cmd/rxed"), append(flags, "--socket", n.Socket)...), n.cpu)
	n.rxed.WaitFor(t, `\bready\b`)
	return n
}

func nthCPU(t testing.TB, nth int) int {
	t.Helper()
	var allowed unix.CPUSet
	rig.Check(t, unix.SchedGetaffinity(0, &allowed))
	var cpus []int
	for id := 0; len(cpus) < allowed.Count(); id++ {
		if allowed.IsSet(id) {
			cpus = append(cpus, id)
		}
	}
	return cpus[nth%len(cpus)]
}

func twoNodes(t *testing.T) (a, b node) {
	t.Helper()
	hostA, hostB := testhost.Pair(t, jumbo)
	return startNode(t, hostA, 0), startNode(t, hostB, 1)
}

// A machine starts programs: a node, or the Soft-RoCE guest.
type machine interface {
	Start(t testing.TB, program string, args ...string) *testhost.Process
}

// Start starts a program under rxe run.
func (n node) Start(t testing.TB, program string, args ...string) *testhost.Process {
	t.Helper()
	return n.StartCmd(t, n.command(t, program, args...), n.cpu)
}

func (n node) command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	testhost.NeedTool(t, program)
	words := slices.Concat(n.within, []string{n.rxe, "--socket", n.Socket, "run", "--", program}, args)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Env = append(os.Environ(), "RXED_VERBOSE=1", "TMPDIR="+filepath.Dir(n.Socket))
	return cmd
}

func (n node) received(t *testing.T) uint64 {
	t.Helper()
	return n.Stats(t).Counters["rcvd_bytes"]
}

// A pair is a server and its client. In their command lines HOST is the server's address.
type pair struct {
	server, client string
	want           string // A regular expression for the client's output.
}

// symmetric returns a pair whose client is the server's command with an address.
func symmetric(command, want string) pair { return pair{command, command + " HOST", want} }

// What clients say if nobody listens yet, on TCP or at the connection manager. Few servers say when they do.
var (
	refusedByTCP = regexp.MustCompile(`Couldn't connect to|Connection refused`)
	refusedByCM  = regexp.MustCompile(`EVENT_REJECTED, error:? 8`)
	// perftest tells its client to connect a moment before it listens.
	invitedEarly = regexp.MustCompile(`CM event bl blka 8|EVENT_REJECTED; error: 8`)
)

// cameEarly reports whether a client's failure is the test's own doing. Between two nodes an early
// invitation is no excuse, because our librdmacm must bridge it. The guest's does not, and as a
// server the guest can take too long.
func cameEarly(output string, serverSide, clientSide machine) bool {
	_, ourServer := serverSide.(node)
	_, ourClient := clientSide.(node)
	return refusedByCM.MatchString(output) || (!ourServer || !ourClient) && invitedEarly.MatchString(output)
}

// run requires both ends to succeed. It starts again if the client came too early.
func (p pair) run(t *testing.T, serverSide, clientSide machine, host string) {
	t.Helper()
	start := func(m machine, line string) *testhost.Process {
		words := strings.Fields(strings.ReplaceAll(line, "HOST", host))
		return m.Start(t, words[0], words[1:]...)
	}
	for headStart := 20 * time.Millisecond; headStart < testhost.Patience; headStart *= 2 {
		server := start(serverSide, p.server)
		time.Sleep(headStart)
		var client *testhost.Process
		testhost.Eventually(t, "the server to listen", func() bool {
			client = start(clientSide, p.client)
			client.Wait(t)
			return server.Exited() || !refusedByTCP.MatchString(client.Output())
		})
		if !cameEarly(client.Output(), serverSide, clientSide) {
			requireMatch(t, client.Success(t), p.want)
			server.Success(t)
			return
		}
		t.Log("the client came before the listener")
		if !server.Exited() {
			server.Stop(t)
		}
	}
	t.Fatal("the client was rejected every time")
}

// runAll runs each pair, and requires its traffic to have gone through rxed.
func runAll(t *testing.T, a, b node, pairs ...pair) {
	t.Helper()
	for _, p := range pairs {
		t.Run(filepath.Base(p.server), func(t *testing.T) {
			before := a.received(t)
			p.run(t, a, b, a.IPv4.String())
			if a.received(t) == before {
				t.Error("nothing went through rxed")
			}
		})
	}
}

func requireMatch(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("the output does not match %q:\n%s", pattern, text)
	}
}
