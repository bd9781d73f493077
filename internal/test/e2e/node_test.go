package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

// sizes lie at the edges of padding and of a path MTU of 1024. The last spans many windows.
var sizes = []int{0, 1, 33, 1024, 1025, 1 << 20}

// regionSize has room for every one of sizes.
const regionSize = 1<<20 + 4096

var jumbo = netlab.Wire{MTU: 4200}

// byLink returns what holds on the link that the test's daemons have.
func byLink(onXDP, onUDP string) string {
	if testhost.OnUDP() {
		return onUDP
	}
	return onXDP
}

// A node is a host that runs rxed. The test's own process can be its client, since a socket in
// the file system is not confined to a network namespace.
type node struct {
	testhost.Host
	rig.Daemon
	rxed *testhost.Process
}

func startNode(t *testing.T, h testhost.Host, flags ...string) node {
	t.Helper()
	return startDaemon(t, h, rig.SocketPath(t), append([]string{"--iface", netlab.Iface}, flags...)...)
}

func startDaemon(t *testing.T, h testhost.Host, socket string, flags ...string) node {
	t.Helper()
	rxed := h.Start(t, testhost.Build(t, "cmd/rxed"), append(flags, "--socket", socket)...)
	rxed.WaitFor(t, `\bready\b`)
	return node{h, rig.Daemon{Socket: socket}, rxed}
}

func twoNodes(t *testing.T, w netlab.Wire, flags ...string) (a, b node) {
	t.Helper()
	hostA, hostB := testhost.Pair(t, w)
	return startNode(t, hostA, flags...), startNode(t, hostB, flags...)
}

// ends returns an end on each node, connected to each other.
func ends(t *testing.T, a, b node, o rig.Options) (endA, endB *rig.End) {
	t.Helper()
	return rig.Connected(t, a.Open(t), b.Open(t), o)
}

// client starts one of the project's programs as a client of the node's daemon.
func (n node) client(t *testing.T, pkg string, args ...string) *testhost.Process {
	t.Helper()
	cmd := exec.Command(testhost.Build(t, pkg), args...)
	cmd.Env = append(os.Environ(), "RXED_SOCKET="+n.Socket)
	return n.StartCmd(t, cmd)
}

func (n node) rxe(t *testing.T, args ...string) string {
	t.Helper()
	return n.client(t, "cmd/rxe", args...).Success(t)
}

// listing returns what an rxe command prints with --json.
func listing[Row any](t *testing.T, n node, command string) (rows []Row) {
	t.Helper()
	rig.Check(t, json.Unmarshal([]byte(n.rxe(t, command, "--json")), &rows))
	return rows
}

// childVariable tells the test program that it plays the other process of a test.
const childVariable = "RXED_TEST_CHILD"

func isChild() bool { return os.Getenv(childVariable) != "" }

// A child is another process that runs the same test, and trades lines of JSON with this one.
type child struct {
	*testhost.Process
	stdin io.WriteCloser
}

func startChild(t *testing.T, h testhost.Host, socket string) child {
	t.Helper()
	cmd := exec.Command(rig.Must(os.Executable())(t), "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childVariable+"=1", "RXED_SOCKET="+socket, "TMPDIR="+t.TempDir())
	stdin := rig.Must(cmd.StdinPipe())(t)
	return child{h.StartCmd(t, cmd), stdin}
}

func tellChild[T any](t *testing.T, c child, v T) {
	t.Helper()
	rig.Check(t, json.NewEncoder(c.stdin).Encode(v))
}

func hearChild[T any](t *testing.T, c child) (v T) {
	t.Helper()
	rig.Check(t, json.Unmarshal([]byte(c.WaitFor(t, `(?m)^child says (.*)\n`)[1]), &v))
	return v
}

func tellParent[T any](t *testing.T, v T) {
	t.Helper()
	fmt.Printf("child says %s\n", rig.Must(json.Marshal(v))(t))
}

var fromParent = json.NewDecoder(os.Stdin)

func hearParent[T any](t *testing.T) (v T) {
	t.Helper()
	rig.Check(t, fromParent.Decode(&v))
	return v
}

func parentsDaemon() rig.Daemon { return rig.Daemon{Socket: os.Getenv("RXED_SOCKET")} }
