package ops

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

// These users and groups need no entry in the system's databases.
const (
	serviceID  = 64001
	memberID   = 64002
	strangerID = 64003
	groupID    = 64010
)

var jumbo = netlab.Wire{MTU: 4200}

// A node is a host that runs rxed. The test's own process can be its client.
type node struct {
	testhost.Host
	rig.Daemon
	rxed *testhost.Process
}

// newNode returns a node with no daemon yet. Any user can reach the folder of its socket.
func newNode(t *testing.T, h testhost.Host) *node {
	t.Helper()
	n := &node{Host: h, Daemon: rig.Daemon{Socket: rig.SocketPath(t)}}
	rig.Check(t, os.Chmod(filepath.Dir(n.Socket), 0o755))
	return n
}

func startNode(t *testing.T, h testhost.Host, flags ...string) *node {
	t.Helper()
	return newNode(t, h).serve(t, program(t, "rxed", append(flags, "--iface", netlab.Iface)...))
}

func twoNodes(t *testing.T, w netlab.Wire) (a, b *node) {
	t.Helper()
	hostA, hostB := testhost.Pair(t, w)
	return startNode(t, hostA), startNode(t, hostB)
}

// program returns the command line of one of the project's programs.
func program(t *testing.T, name string, args ...string) []string {
	t.Helper()
	return append([]string{testhost.Build(t, "cmd/"+name)}, args...)
}

// as returns the start of a command line that runs the rest as another user.
func as(t *testing.T, id int, options ...string) []string {
	t.Helper()
	testhost.NeedRoot(t)
	testhost.NeedTool(t, "setpriv")
	if len(options) == 0 {
		options = []string{"--clear-groups"}
	}
	return append([]string{"setpriv", fmt.Sprint("--reuid=", id), fmt.Sprint("--regid=", id), "--pdeathsig=keep"}, options...)
}

// start runs a command that is pointed at the node's socket. Several lines are joined into one.
func (n *node) start(t *testing.T, line ...[]string) *testhost.Process {
	t.Helper()
	args := slices.Concat(line...)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "RXED_SOCKET="+n.Socket)
	return n.StartCmd(t, cmd)
}

func (n *node) serve(t *testing.T, line ...[]string) *node {
	t.Helper()
	n.rxed = n.start(t, line...)
	n.rxed.WaitFor(t, `\bready\b`)
	return n
}

func (n *node) rxe(t *testing.T, args ...string) string {
	t.Helper()
	return n.start(t, program(t, "rxe", args...)).Success(t)
}

// sh runs a command line that needs no quoting.
func sh(t *testing.T, h testhost.Host, format string, args ...any) string {
	t.Helper()
	words := strings.Fields(fmt.Sprintf(format, args...))
	testhost.NeedTool(t, words[0])
	return h.Run(t, words[0], words[1:]...)
}

func parse[T any](t *testing.T, text string) (v T) {
	t.Helper()
	rig.Check(t, json.Unmarshal([]byte(text), &v))
	return v
}

// refused requires a program to fail with a last line that holds all the words.
func refused(t *testing.T, p *testhost.Process, words ...string) {
	t.Helper()
	if status := p.Wait(t); status != 1 {
		t.Fatalf("exit status %d, want 1", status)
	}
	lines := strings.Split(strings.TrimSpace(p.Output()), "\n")
	rig.Mentions(t, lines[len(lines)-1], words...)
}
