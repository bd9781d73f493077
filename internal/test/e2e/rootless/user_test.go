package rootless

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

const nobody = 65534

var libraries sync.Once

// programs returns a folder like the bin of a checkout.
func programs(t *testing.T) string {
	t.Helper()
	testhost.NeedTool(t, "make", "cc")
	testhost.BuildPlain(t, "cmd/rxed")
	testhost.BuildPlain(t, "cmd/rxeperf")
	bin := filepath.Dir(testhost.BuildPlain(t, "cmd/rxe"))
	libraries.Do(func() {
		testhost.Local.Run(t, "make", "-j2", "-C", testhost.ModuleRoot(t)+"/verbs/dropin", "OUT="+bin+"/lib")
	})
	return bin
}

// A user is nobody, on a host without a daemon, with a temporary folder and no home. The test fails
// if it leaves a process behind.
type user struct {
	testhost.Host
	temp string
	env  []string
}

func newUser(t *testing.T, h testhost.Host) user {
	t.Helper()
	if _, err := os.Stat(dial.DefaultSocket); err == nil {
		testhost.Skip(t, "needs a machine on which no rxed has %s", dial.DefaultSocket)
	}
	u := user{Host: h, temp: rig.Must(os.MkdirTemp("", "rxed-"))(t)}
	u.env = []string{"PATH=" + programs(t) + ":/usr/bin:/bin", "HOME=/nonexistent", "TMPDIR=" + u.temp}
	rig.Check(t, os.Chmod(u.temp, 0o777|os.ModeSticky))
	t.Cleanup(func() {
		defer os.RemoveAll(u.temp)
		defer func() {
			for _, pid := range u.processes() {
				_ = syscall.Kill(pid, syscall.SIGKILL) // It may have just ended.
			}
		}()
		if !t.Failed() {
			u.awaitNoProcess(t)
		}
	})
	return u
}

// processes returns those that the user's commands have started.
func (u user) processes() (pids []int) {
	all, _ := procfs.AllProcs()
	for _, p := range all {
		if env, _ := p.Environ(); slices.Contains(env, "TMPDIR="+u.temp) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func (u user) awaitNoProcess(t *testing.T) {
	t.Helper()
	testhost.Eventually(t, "the user's processes to end", func() bool { return len(u.processes()) == 0 })
}

func (u user) ownFolder() string { return filepath.Join(u.temp, fmt.Sprint("rxed-", nobody)) }

func (u user) start(t *testing.T, script string) *testhost.Process {
	t.Helper()
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = u.temp, u.env
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return u.StartCmd(t, cmd)
}

func (u user) run(t *testing.T, script string) string {
	t.Helper()
	return u.start(t, script).Success(t)
}

// refused requires a failure with one line, which has a remedy after the cause.
func (u user) refused(t *testing.T, script string, words ...string) {
	t.Helper()
	p := u.start(t, script)
	if status := p.Wait(t); status == 0 || strings.Count(p.Output(), "\n") != 1 || !strings.Contains(p.Output(), "; ") {
		t.Errorf("%s: got status %d and %q, want a failure and one line", script, status, p.Output())
	}
	rig.Mentions(t, p.Output(), words...)
}

// awaitPerftest is a command that waits for perftest's server to listen on TCP.
const awaitPerftest = `until grep -qs ':4853 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; do sleep 0.05; done`
