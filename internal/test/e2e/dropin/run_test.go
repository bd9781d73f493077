package dropin

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// alone returns a command for a machine without a daemon. The test fails if it leaves a file behind.
func alone(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	if _, err := os.Stat(dial.DefaultSocket); err == nil {
		testhost.Skip(t, "needs a machine on which no rxed has %s", dial.DefaultSocket)
	}
	temp := rig.Must(os.MkdirTemp("", "rxed-"))(t)
	rig.Check(t, os.Chmod(temp, 0o777))
	t.Cleanup(func() {
		if left := rig.Must(os.ReadDir(temp))(t); len(left) > 0 {
			t.Errorf("rxe run left %v behind", left)
		}
		rig.Check(t, os.RemoveAll(temp))
	})
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = "/", append(os.Environ(), "RXED_SOCKET=", "TMPDIR="+temp)
	return cmd
}

// bothEnds starts each client again until its server listens.
const bothEnds = `
ib_send_bw -F -n 50 & server=$!
until ib_send_bw -F -n 50 localhost; do kill -0 $server; done
wait $server
rping -s -V -C 5 & server=$!
until rping -c -a 127.0.0.1 -V -v -C 5 | grep ping-4:; do kill -0 $server; done
wait $server
`

func TestOrdinaryUserGetsAPrivateDevice(t *testing.T) {
	testhost.NeedTool(t, "ib_send_bw", "rping")
	const nobody = 65534
	cmd := alone(t, rxe(t), "run", "--", "sh", "-ec", bothEnds)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	p := testhost.NewHost(t).StartCmd(t, cmd)
	requireMatch(t, p.Success(t), `(?s)\n 65536 +50 +\d.*rdma-ping-4:`)
	rig.Mentions(t, p.Output(), "private loopback device")
}

func TestExitStatus(t *testing.T) {
	program := rxe(t)
	for _, c := range []struct {
		args   []string
		status int
		says   string
	}{
		{[]string{"run", "sh", "-c", "echo $0; exit 7", "--help"}, 7, "--help"},
		{[]string{"run", "--", "sh", "-c", "kill -KILL $$"}, 128 + 9, ""},
		{[]string{"run", "--", "no-such-program"}, 127, "check the command's name"},
		{[]string{"run", "--", "/etc/passwd"}, 126, "check that the command is a program"},
		{[]string{"--socket", rig.SocketPath(t), "run", "--", "true"}, 125, "no rxed is listening"},
		{[]string{"run"}, 1, "needs a command"},
	} {
		p := testhost.Local.StartCmd(t, alone(t, program, c.args...))
		if got := p.Wait(t); got != c.status || !strings.Contains(p.Output(), c.says) {
			t.Errorf("%q: got status %d and %q, want %d and %q", c.args, got, p.Output(), c.status, c.says)
		}
	}
}

func TestSignalsArePassedOn(t *testing.T) {
	p := testhost.Local.StartCmd(t, alone(t, rxe(t), "run", "--", "sh", "-c",
		`trap 'echo got USR1' USR1; trap 'exit 42' TERM; echo waiting; while sleep 0.05; do :; done`))
	p.WaitFor(t, "waiting")
	p.Signal(t, syscall.SIGUSR1)
	p.WaitFor(t, "got USR1")
	if got := p.Stop(t); got != 42 {
		t.Errorf("got status %d, want 42 from the command's handler", got)
	}
}

// onTerminal starts a command in the foreground of a new terminal, which none of its standard
// streams is. It returns the keyboard too.
func onTerminal(t *testing.T, cmd *exec.Cmd) (*testhost.Process, *os.File) {
	t.Helper()
	keyboard := rig.Must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))(t)
	t.Cleanup(func() { keyboard.Close() })
	rig.Check(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number := rig.Must(unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN))(t)
	terminal := rig.Must(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0))(t)
	defer terminal.Close()
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{terminal}, &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: 3}
	return testhost.Local.StartCmd(t, cmd), keyboard
}

const countInterrupts = `trap 'echo got INT' INT; trap 'exit 0' TERM; echo waiting; while :; do sleep 0.05; done`

func TestCtrlCArrivesOnce(t *testing.T) {
	p, keyboard := onTerminal(t, alone(t, rxe(t), "run", "--", "sh", "-c", countInterrupts))
	p.WaitFor(t, "waiting")
	p.Signal(t, syscall.SIGSTOP) // Two signals that come together count as one.
	rig.Must(keyboard.WriteString("\x03"))(t)
	p.WaitFor(t, "got INT")
	p.Signal(t, syscall.SIGCONT)
	p.Stop(t)
	if n := strings.Count(p.Output(), "got INT"); n != 1 {
		t.Errorf("it arrived %d times", n)
	}
}

func TestCtrlCReachesACommandThatLeftTheForeground(t *testing.T) {
	testhost.NeedTool(t, "setsid")
	p, keyboard := onTerminal(t, alone(t, rxe(t), "run", "--", "setsid", "sh", "-c", countInterrupts))
	p.WaitFor(t, "waiting")
	rig.Must(keyboard.WriteString("\x03"))(t)
	p.WaitFor(t, "got INT")
}

func TestInstalledLibrariesAreFoundOrMissed(t *testing.T) {
	testhost.NeedTool(t, "ibv_devices")
	built, prefix := rxe(t), filepath.Join(t.TempDir(), "with space")
	installed := filepath.Join(prefix, "bin/rxe")
	testhost.Local.Run(t, "install", "-D", built, installed)
	p := testhost.Local.StartCmd(t, alone(t, installed, "run", "--", "ibv_devices"))
	if p.Wait(t) == 0 {
		t.Error("it ran without the libraries")
	}
	rig.Mentions(t, p.Output(), "libibverbs-dev", "make build")

	rig.Check(t, os.CopyFS(filepath.Join(prefix, "lib/rxed"), os.DirFS(filepath.Join(built, "../lib"))))
	p = testhost.Local.StartCmd(t, alone(t, installed, "run", "--", "sh", "-ec", "ibv_devices; cat /sys/class/infiniband/rxed0/ports/1/state"))
	rig.Mentions(t, p.Success(t), "rxed0", "ACTIVE")
}
