package isolation

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/soak/usage"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestMain(m *testing.M) {
	if os.Getenv(mapperVariable) != "" {
		beMapper()
	}
	testhost.Main(m)
}

// A user is a user ID, which needs no account. Neighbours are root, like the test itself.
type user uintptr

const (
	alice user = 60001 + iota
	bob
	carol
)

// A daemon is an rxed process that every user can reach.
type daemon struct {
	rig.Daemon
	*testhost.Process
}

// loopback starts a daemon without a wire. Its one worker is shared by all clients.
func loopback(t testing.TB) daemon { return start(t, testhost.NewHost(t), 16384, "--loopback") }

// start starts a daemon with a limit on open files, and requires it to last until the test ends.
func start(t testing.TB, h testhost.Host, files int, flags ...string) daemon {
	t.Helper()
	return startProgram(t, h, fmt.Sprint("--nofile=", files), testhost.Build(t, "cmd/rxed"), flags...)
}

// startProgram is start with any option of prlimit, and any build of rxed.
func startProgram(t testing.TB, h testhost.Host, limit, program string, flags ...string) daemon {
	t.Helper()
	testhost.NeedTool(t, "prlimit")
	socket := rig.SocketPath(t)
	rig.Check(t, os.Chmod(filepath.Dir(socket), 0o755))
	args := []string{limit, program, "--socket", socket, "--group", fmt.Sprint(os.Getegid())}
	p := h.Start(t, "prlimit", append(args, flags...)...)
	p.WaitFor(t, `\bready\b`)
	t.Cleanup(func() {
		if p.Exited() || p.Stop(t) != 0 {
			t.Error("the daemon has crashed")
		}
	})
	return daemon{rig.Daemon{Socket: socket}, p}
}

// as runs f on a thread that has the user's ID, which a daemon sees on the sockets that f connects.
func as(u user, f func()) {
	setUser := func(id uintptr) {
		const unchanged = ^uintptr(0)
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, id, unchanged); errno != 0 {
			panic(errno)
		}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	setUser(uintptr(u))
	defer setUser(0)
	f()
}

// dial returns a connection of the user's that has said hello.
func (d daemon) dial(t testing.TB, u user) (conn *abi.Conn, err error) {
	as(u, func() { conn, _, err = dial.Connect(dial.Options{Socket: d.Socket}) })
	if err == nil {
		t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func (d daemon) usage(t testing.TB) usage.Usage {
	t.Helper()
	return rig.Must(usage.Of(d.PID()))(t)
}

// awaitUsage waits until the daemon has given back what it took since an earlier measurement.
func (d daemon) awaitUsage(t testing.TB, before usage.Usage) {
	t.Helper()
	testhost.Eventually(t, "the daemon to free its descriptors and mappings", func() bool {
		now := d.usage(t)
		return now.Descriptors <= before.Descriptors && now.SharedMappings <= before.SharedMappings
	})
}

// A neighbour is a client that behaves.
type neighbour struct{ a, b *rig.End }

func newNeighbour(t testing.TB, here, there daemon) neighbour {
	t.Helper()
	a, b := rig.Connected(t, here.Open(t), there.Open(t), rig.Options{})
	return neighbour{a, b}
}

// works checks every kind of transfer, and that the control socket answers.
func (n neighbour) works() {
	t := n.a.T
	t.Helper()
	rig.Everything(n.a, n.b, 1, 20000)
	rig.Check(t, rig.Must(n.a.Dev.CreateCQ(1))(t).Close())
}

// worksDuring is works while another goroutine repeats some mischief.
func (n neighbour) worksDuring(mischief func()) {
	n.a.T.Helper()
	var running sync.WaitGroup
	stop := make(chan struct{})
	defer running.Wait()
	defer close(stop)
	mischief()
	running.Go(func() {
		for {
			select {
			case <-stop:
				return
			default:
				mischief()
			}
		}
	})
	n.works()
}
