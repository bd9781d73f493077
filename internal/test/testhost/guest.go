package testhost

import (
	"bytes"
	"cmp"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/test/testhost/guestmsg"
)

// Indices in the GID table of a guest's rxe0, for the stock programs that ask for one.
const (
	GuestGIDIPv4 = 1
	GuestGIDIPv6 = 2
)

const (
	bootTimeout     = 3 * time.Minute
	guestLifetime   = 30 * time.Minute
	statusGuestGone = 125 // of a command whose guest stopped under it
)

// A Guest is a virtual machine whose kernel has Soft-RoCE, VLANs and netem. It has this
// machine's programs, and those from [BuildPlain] at the same paths. Booting takes about ten
// seconds, so boot once and use subtests.
type Guest struct {
	// IPv4 and IPv6 are the addresses of its eth0.
	IPv4, IPv6 netip.Addr
	// Dir is a writable folder that has the same path here and in the guest.
	Dir string

	conn     *guestmsg.Conn
	gone     chan struct{} // closed when the channel to the agent breaks
	mu       sync.Mutex
	children []*guestChild // by ID
}

// GuestOptions adjust a guest. The zero value gives it the device rxe0 on eth0.
type GuestOptions struct {
	NoRXE bool // leave eth0 without a Soft-RoCE device, and UDP port 4791 free
}

// AddGuest boots a guest whose eth0 is on the next port and has the switch's MTU.
func (s *Switch) AddGuest(t testing.TB, options GuestOptions) *Guest {
	t.Helper()
	script := filepath.Join(ModuleRoot(t), "scripts", "softroce-vm")
	if why, err := exec.Command(script, "--check").CombinedOutput(); err != nil {
		Skip(t, "needs the guest (%v): %s", err, bytes.TrimSpace(why))
	}
	agent := BuildPlain(t, "internal/test/testhost/guestagent")
	tap, addrs, err := s.ports.AddTap()
	check(t, err)
	g := &Guest{IPv4: addrs[0].Addr(), IPv6: addrs[1].Addr(), Dir: t.TempDir(), gone: make(chan struct{})}

	cmd := exec.Command(script, "--tap", tap, "--mtu", strconv.Itoa(cmp.Or(s.ports.Wire.MTU, 1500)),
		"--addr", addrs[0].String(), "--addr", addrs[1].String(), "--ro", programs.dir, "--rw", g.Dir,
		"--channel", "3", "--timeout", strconv.Itoa(int(guestLifetime.Seconds())))
	if options.NoRXE {
		cmd.Args = append(cmd.Args, "--no-rxe")
	}
	cmd.Args = append(cmd.Args, "--", agent)
	g.boot(t, s.Host, cmd)
	check(t, s.WaitUp(tap))
	return g
}

func (g *Guest) boot(t testing.TB, h Host, cmd *exec.Cmd) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	check(t, err)
	ours, theirs := os.NewFile(uintptr(fds[0]), "guest channel"), os.NewFile(uintptr(fds[1]), "guest channel")
	t.Cleanup(func() { _ = ours.Close() })
	cmd.ExtraFiles = []*os.File{theirs}
	h.StartCmd(t, cmd)
	check(t, theirs.Close()) // From here on, the guest's death ends our reads.

	g.conn = guestmsg.NewConn(ours)
	check(t, ours.SetReadDeadline(time.Now().Add(bootTimeout)))
	if _, err := g.conn.Receive(); err != nil {
		t.Fatalf("the guest did not boot: %v", err)
	}
	check(t, ours.SetReadDeadline(time.Time{}))
	go g.receive()
}

// receive hands the agent's messages to their commands until the guest is gone.
func (g *Guest) receive() {
	for {
		m, err := g.conn.Receive()
		if err != nil {
			break
		}
		g.mu.Lock()
		g.children[m.ID].handle(m)
		g.mu.Unlock()
	}
	close(g.gone)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range g.children {
		c.handle(guestmsg.Message{Kind: guestmsg.Exited, Status: statusGuestGone})
	}
}

// Run runs a program in the guest, requires it to succeed and returns its standard output.
func (g *Guest) Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	return g.Start(t, program, args...).Success(t)
}

// Shell is [Guest.Run] for a shell script, which stops at its first failing command.
func (g *Guest) Shell(t testing.TB, script string) string {
	t.Helper()
	return g.Run(t, "sh", "-ec", script)
}

// Start starts a program in the guest, as root. Signals go to its children too.
func (g *Guest) Start(t testing.TB, program string, args ...string) *Process {
	t.Helper()
	p, _ := g.start(t, append([]string{program}, args...))
	return p
}

func (g *Guest) start(t testing.TB, args []string) (p *Process, stdin io.Writer) {
	t.Helper()
	p = newProcess("guest: " + strings.Join(args, " "))
	c := &guestChild{conn: g.conn, started: make(chan struct{}), done: make(chan struct{})}
	c.stdout, c.stderr = p.writers()
	g.mu.Lock()
	c.id = len(g.children)
	g.children = append(g.children, c)
	g.mu.Unlock()

	check(t, g.conn.Send(guestmsg.Message{Kind: guestmsg.Start, ID: c.id, Args: args}))
	select {
	case <-c.started:
	case <-c.done:
		if c.pid == 0 {
			t.Fatalf("%s: did not start: %s", p.name, p.Output())
		}
	case <-g.gone:
		t.Fatalf("%s: the guest has stopped", p.name)
	case <-time.After(Patience):
		t.Fatalf("%s: the guest did not answer within %v", p.name, Patience)
	}
	p.adopt(t, c)
	return p, g.conn.Writer(guestmsg.Stdin, c.id)
}

// WaitListening waits until a program in the guest listens on a TCP port. The stock RDMA
// servers print nothing at that point, and their clients try only once.
func (g *Guest) WaitListening(t testing.TB, port int) {
	t.Helper()
	Eventually(t, "a listener in the guest on port "+strconv.Itoa(port), func() bool {
		return g.Run(t, "ss", "-Hltn", "sport", "=", strconv.Itoa(port)) != ""
	})
}

// A guestChild is a command that the agent runs.
type guestChild struct {
	conn           *guestmsg.Conn
	id             int
	stdout, stderr io.Writer
	started, done  chan struct{}
	pid, status    int // each is set before its channel closes
	exited         bool
}

func (c *guestChild) handle(m guestmsg.Message) {
	switch m.Kind {
	case guestmsg.Started:
		c.pid = m.PID
		close(c.started)
	case guestmsg.Stdout:
		_, _ = c.stdout.Write(m.Data) // It writes to memory.
	case guestmsg.Stderr:
		_, _ = c.stderr.Write(m.Data)
	case guestmsg.Exited:
		if !c.exited {
			c.exited, c.status = true, m.Status
			close(c.done)
		}
	default: // The other kinds travel towards the agent.
	}
}

func (c *guestChild) PID() int              { return c.pid }
func (c *guestChild) Status() int           { return c.status }
func (c *guestChild) Done() <-chan struct{} { return c.done }

func (c *guestChild) Signal(s syscall.Signal) error {
	return c.conn.Send(guestmsg.Message{Kind: guestmsg.Signal, ID: c.id, Signal: s})
}
