package links

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

func TestMain(m *testing.M) { testhost.Main(m) }

const (
	onUDP = "--link udp --iface " + netlab.Iface
	onXDP = "--link xdp --iface " + netlab.Iface
)

var bothLinks = map[string]string{"xdp": onXDP, "udp": onUDP}

// A node is a host that runs rxed.
type node struct {
	testhost.Host
	rig.Daemon
	rxed *testhost.Process
	user uint32
}

// launch starts a daemon as a user, and does not wait for it.
func launch(t *testing.T, h testhost.Host, user uint32, flags string) node {
	t.Helper()
	n := node{Host: h, Daemon: rig.Daemon{Socket: rig.SocketPath(t)}, user: user}
	rig.Check(t, os.Chown(filepath.Dir(n.Socket), int(user), int(user)))
	n.rxed = n.start(t, "cmd/rxed", flags)
	return n
}

func serve(t *testing.T, h testhost.Host, flags string) node {
	t.Helper()
	n := launch(t, h, 0, flags)
	n.rxed.WaitFor(t, `\bready\b`)
	return n
}

// start runs one of the project's programs as the node's user.
func (n node) start(t *testing.T, pkg, flags string) *testhost.Process {
	t.Helper()
	cmd := exec.Command(testhost.Build(t, pkg), strings.Fields(flags)...)
	cmd.Env = append(os.Environ(), "RXED_SOCKET="+n.Socket)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: n.user, Gid: n.user}}
	return n.StartCmd(t, cmd)
}

func sh(t *testing.T, h testhost.Host, script string) {
	t.Helper()
	testhost.NeedTool(t, "ip", "nft")
	h.Run(t, "sh", "-ec", script)
}

func (n node) counter(t *testing.T, name string) uint64 {
	t.Helper()
	value, ok := n.Stats(t).Counters[name]
	if !ok {
		t.Fatalf("there is no counter %s", name)
	}
	return value
}

func (n node) expectZero(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		if value := n.counter(t, name); value != 0 {
			t.Errorf("%s is %d on %v", name, value, n.IPv4)
		}
	}
}

const regionSize = 1<<20 + 4096

// connect returns RC ends with some GIDs.
func connect(t *testing.T, a, b node, gidA, gidB netip.Addr) (x, y *rig.End) {
	t.Helper()
	x, y = rig.NewEnd(t, a.Open(t), rig.Options{Size: regionSize, GID: gidA}), rig.NewEnd(t, b.Open(t), rig.Options{Size: regionSize, GID: gidB})
	rig.Connect(x, y)
	return x, y
}

// dial connects RC ends through the connection manager, to an address of b.
func dial(t *testing.T, a, b node, to netip.Addr) (x, y *rig.End) {
	t.Helper()
	x, y = rig.NewEnd(t, a.Open(t), rig.Options{Size: regionSize}), rig.NewEnd(t, b.Open(t), rig.Options{Size: regionSize})
	address, ctx := netip.AddrPortFrom(to, 7471).String(), rig.Context(t)
	listener := rig.Must(y.Dev.Listen(verbs.RC, address))(t)
	defer listener.Close()
	accepted := make(chan error, 1)
	go func() {
		request, err := listener.Next(ctx)
		if err == nil {
			_, err = request.Accept(ctx, y.QP, verbs.ConnConfig{})
		}
		accepted <- err
	}()
	rig.Must(x.QP.Dial(ctx, address, verbs.ConnConfig{}))(t)
	rig.Check(t, <-accepted)
	x.Tune(verbs.QPAttr{Timeout: 18}, verbs.AttrTimeout)
	y.Tune(verbs.QPAttr{Timeout: 18}, verbs.AttrTimeout)
	return x, y
}

func everything(x, y *rig.End) {
	x.T.Helper()
	rig.Everything(x, y, 0, 33, 1025, 1<<20)
}
