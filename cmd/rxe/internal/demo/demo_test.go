package demo_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/test/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

// An installation is a folder of programs that anyone may run, and an empty one for their files.
type installation struct{ bin, tmp string }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func install(t *testing.T, programs ...string) installation {
	t.Helper()
	dir, err := os.MkdirTemp("", "demo")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	in := installation{dir, filepath.Join(dir, "tmp")}
	must(t, os.Mkdir(in.tmp, 0))
	must(t, os.Chmod(in.tmp, 0o777))
	must(t, os.Chmod(dir, 0o755))
	for _, name := range programs {
		image, err := os.ReadFile(testhost.Build(t, "cmd/"+name))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, name), image, 0o755))
	}
	return in
}

func (in installation) demo(path string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(in.bin, "rxe"), "demo")
	cmd.Dir = in.bin
	cmd.Env = []string{"TMPDIR=" + in.tmp, "PATH=" + path, "GORACE=atexit_sleep_ms=0"}
	return cmd
}

func (in installation) unprivilegedDemo() *exec.Cmd {
	cmd := in.demo("")
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// running lists the processes of the installation's programs.
func (in installation) running() (programs []string) {
	links, _ := filepath.Glob("/proc/[0-9]*/exe")
	for _, link := range links {
		if path, _ := os.Readlink(link); filepath.Dir(path) == in.bin {
			programs = append(programs, filepath.Base(path))
		}
	}
	return programs
}

func (in installation) expectNothingLeft(t *testing.T) {
	t.Helper()
	if files, err := os.ReadDir(in.tmp); err != nil || len(files) > 0 {
		t.Errorf("files left: %v, %v", files, err)
	}
	if programs := in.running(); len(programs) > 0 {
		t.Errorf("processes left: %v", programs)
	}
}

func expectReport(t *testing.T, out, setting string) {
	t.Helper()
	patterns := []string{setting}
	for _, verb := range []string{"send", "write", "read", "atomic"} {
		patterns = append(patterns, verb+` +200 messages .* verified`, verb+`-lat +\d+ +\d+\.\d +\d+\.\d `)
	}
	for _, verb := range []string{"send", "write", "read"} {
		patterns = append(patterns, fmt.Sprintf(`%s-bw +65536 +- +- +\d+\.\d+ +\d+\.\d+`, verb))
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(out) {
			t.Errorf("no %q in:\n%s", pattern, out)
		}
	}
}

func TestRootGetsNamespaces(t *testing.T) {
	testhost.NeedRoot(t)
	in := install(t, "rxe", "rxed", "rxeperf")
	expectReport(t, testhost.Local.StartCmd(t, in.demo("")).Success(t), "(?s)Two network namespaces.* --link xdp.*Two network namespaces.* --link udp")
	in.expectNothingLeft(t)
}

func TestOthersGetTheUDPLinkOrElseTheInMemoryOne(t *testing.T) {
	in, h := install(t, "rxe"), testhost.NewHost(t)
	expectReport(t, h.StartCmd(t, in.unprivilegedDemo()).Success(t), "on the UDP link")
	h.Do(t, func() {
		squatter, err := net.ListenUDP("udp", &net.UDPAddr{Port: 4791})
		must(t, err)
		t.Cleanup(func() { must(t, squatter.Close()) })
	})
	expectReport(t, h.StartCmd(t, in.unprivilegedDemo()).Success(t), "in-memory link.*\n.*UDP port 4791")
	in.expectNothingLeft(t)
}

func interrupt(t *testing.T, p *testhost.Process) {
	t.Helper()
	p.Signal(t, syscall.SIGINT)
	if status := p.Wait(t); status != 1 || !strings.Contains(p.Output(), "rxe: interrupt") {
		t.Errorf("status %d after:\n%s", status, p.Output())
	}
}

func TestInterruptLeavesNothing(t *testing.T) {
	testhost.NeedRoot(t)
	in, onPath := install(t, "rxe"), install(t, "rxed", "rxeperf")
	p := testhost.Local.StartCmd(t, in.demo(onPath.bin))
	testhost.Eventually(t, "both daemons and both ends of a test run", func() bool { return len(onPath.running()) == 4 })
	interrupt(t, p)
	in.expectNothingLeft(t)
	onPath.expectNothingLeft(t)
}

func TestInterruptWithoutRoot(t *testing.T) {
	p := testhost.Local.StartCmd(t, install(t, "rxe").unprivilegedDemo())
	p.WaitFor(t, "median")
	interrupt(t, p)
}

func TestMissingProgramIsNamed(t *testing.T) {
	testhost.NeedRoot(t)
	in := install(t, "rxe", "rxed")
	p := testhost.Local.StartCmd(t, in.demo(""))
	if status := p.Wait(t); status != 1 || !strings.Contains(p.Output(), `"rxeperf"`) {
		t.Errorf("status %d after:\n%s", status, p.Output())
	}
	in.expectNothingLeft(t)
}
