//go:build compat

package compat

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// A build is a folder that scripts/compat has filled from one version of the project.
type build string

var release, today build

func TestMain(m *testing.M) {
	flag.StringVar((*string)(&release), "release", "", "the `folder` of a release's build")
	flag.StringVar((*string)(&today), "today", "", "the `folder` of the working tree's build")
	flag.Parse()
	if release == "" || today == "" {
		panic(`these tests need two builds; run "make compat"`)
	}
	m.Run()
}

func (b build) path(elements ...string) string {
	return filepath.Join(string(b), filepath.Join(elements...))
}

// command returns a command whose environment has only the search path and the given settings.
func (b build) command(settings []string, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(b.path("bin", program), args...)
	cmd.Env = append(slices.Clone(settings), "PATH="+os.Getenv("PATH"))
	return cmd
}

// A node is a host that runs the daemon of a build.
type node struct {
	testhost.Host
	build  build
	socket string
}

var (
	onLoopback = []string{"--loopback"}
	onEthernet = []string{"--iface", netlab.Iface}
)

// ready matches what rxed logs when it takes clients.
var ready = regexp.MustCompile(`\bready\b`)

func (b build) serve(t *testing.T, h testhost.Host, device []string, flags ...string) node {
	t.Helper()
	n := node{h, b, rig.SocketPath(t)}
	h.StartCmd(t, b.command(nil, "rxed", slices.Concat(device, flags, []string{"--socket", n.socket})...)).WaitFor(t, ready.String())
	return n
}

// patience outlasts the connection manager's retries. It is shorter than usual because one break can hang many clients.
const patience = 30 * time.Second

// start starts a program of any build as a client of the node's daemon.
func (n node) start(t *testing.T, b build, program string, args ...string) *testhost.Process {
	t.Helper()
	p := n.StartCmd(t, b.command([]string{"RXED_SOCKET=" + n.socket, "RXED_VERBOSE=1"}, program, args...))
	p.Timeout = patience
	return p
}

// rxe runs the rxe that belongs to the daemon.
func (n node) rxe(t *testing.T, args ...string) string {
	t.Helper()
	return n.start(t, n.build, "rxe", args...).Success(t)
}
