package ops

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// buildPatience allows for an empty build cache.
const buildPatience = 10 * time.Minute

// build runs a script in a folder, in the test's own network namespace, where modules can be had.
func build(t *testing.T, dir, script string) string {
	t.Helper()
	p := testhost.Local.Start(t, "env", "-C", dir, "sh", "-ec", script)
	p.Timeout = buildPatience
	return p.Success(t)
}

// A sandbox is a host whose /usr, /etc, /var and /run are its own, to install into.
type sandbox struct {
	host   testhost.Host
	keeper *testhost.Process
}

func newSandbox(t *testing.T) sandbox {
	t.Helper()
	host := testhost.NewHost(t)
	keeper := host.Start(t, "unshare", "--mount", "--propagation", "private", "testdata/sandbox", t.TempDir())
	keeper.WaitFor(t, "sandbox ready")
	return sandbox{host, keeper}
}

// run starts a script in the root folder, with a bare environment and so with no go command.
func (s sandbox) run(t *testing.T, script string) *testhost.Process {
	t.Helper()
	return s.host.Start(t, "nsenter", "--mount", "--target", fmt.Sprint(s.keeper.PID()),
		"env", "-i", "PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin", "sh", "-ec", script)
}

func (s sandbox) expect(t *testing.T, script string, words ...string) {
	t.Helper()
	rig.Mentions(t, s.run(t, script).Success(t), words...)
}

// expectInstallation tries what a user would, once the checkout is out of sight.
func (s sandbox) expectInstallation(t *testing.T, checkout, prefix, commit string) {
	t.Helper()
	s.expect(t, "mount -t tmpfs tmpfs "+checkout)
	for _, name := range []string{"rxed", "rxe", "rxeperf"} {
		s.expect(t, "command -v "+name+"; "+name+" --version", prefix+"/bin/"+name, name+" version v", commit)
		s.expect(t, fmt.Sprintf("cd %s/share; cat bash-completion/completions/%s zsh/*/_%[2]s fish/vendor_completions.d/%[2]s.fish", prefix, name),
			"__start_"+name, "#compdef "+name, "complete -c "+name)
	}
	s.expect(t, "rxe demo", "Two network namespaces", "every byte verified", "write-bw")
	s.expect(t, "rxe run -- ibv_devinfo", "rxed0", "PORT_ACTIVE")

	verify := s.run(t, "systemd-analyze verify --man=no rxed.service")
	if verify.Success(t); strings.Contains(verify.Output(), "rxed") {
		t.Errorf("systemd-analyze complains: %s", verify.Output())
	}

	// This is what the unit does, but for its sandbox.
	s.run(t, `echo RXED_LOOPBACK=true >>/etc/default/rxed; set -a; . /etc/default/rxed
		install -d -o rxed -g rxed /run/rxed
		exec setpriv --reuid rxed --regid rxed --init-groups --pdeathsig keep rxed`).WaitFor(t, `\bready\b`)
	s.expect(t, "setpriv --reuid nobody --regid nogroup --groups rxed rxe --socket /run/rxed/rxed.sock run -- ibv_devinfo", "rxed0")
}

// It tests the last commit, which is what a user would clone.
func TestInstalledFromAClone(t *testing.T) {
	testhost.NeedRoot(t)
	testhost.NeedTool(t, "git", "make", "gcc", "dpkg", "unshare", "nsenter", "setpriv", "systemd-analyze", "systemd-sysusers", "ibv_devinfo")
	root, dir := testhost.ModuleRoot(t), t.TempDir()
	if _, err := os.Stat(filepath.Join(root, ".git")); err != nil {
		testhost.Skip(t, "needs a git checkout")
	}
	clone := filepath.Join(dir, "rxed")
	// Under sudo the checkout is another user's.
	rig.Check(t, os.WriteFile(filepath.Join(dir, "gitconfig"), []byte("[safe]\ndirectory = *\n"), 0o644))
	build(t, dir, fmt.Sprintf(`GIT_CONFIG_GLOBAL=$PWD/gitconfig git clone -q 'file://%s' rxed; make -C rxed deb dist`, root))
	commit := strings.TrimSpace(build(t, clone, "git describe --tags --exact-match || git rev-parse --short=12 HEAD"))

	t.Run("deb", func(t *testing.T) {
		s := newSandbox(t)
		s.expect(t, "dpkg --install "+clone+"/bin/rxed_*.deb", "/etc/default/rxed")
		s.expectInstallation(t, clone, "/usr", commit)
		s.expect(t, "dpkg --purge rxed; ! ls -d /usr/bin/rxed && ! ls -d /usr/lib/rxed && ! ls /etc/default/rxed")
	})
	t.Run("tarball", func(t *testing.T) {
		newSandbox(t).expect(t, `mkdir "/var/any: folder"; cd "/var/any: folder"; tar -xf `+clone+`/bin/rxed-*.tar.gz
			mount -t tmpfs tmpfs `+clone+`; rxed-*/bin/rxed --version; rxed-*/bin/rxe run -- sh -ec 'ibv_devinfo; rdma link'`,
			commit, "PORT_ACTIVE", "link rxed0/1")
	})
	t.Run("make install", func(t *testing.T) {
		s := newSandbox(t)
		install := "make -C " + clone + " install"
		s.expect(t, install+"; echo '# mine' >>/etc/default/rxed; "+install+"; systemd-sysusers rxed.conf; cat /etc/default/rxed", "\n# mine")
		s.expectInstallation(t, clone, "/usr/local", commit)
	})
}

func TestAnotherModuleImportsVerbs(t *testing.T) {
	const module = "github.com/rxed/rxed"
	root, dir := testhost.ModuleRoot(t), t.TempDir()
	rig.Check(t, os.CopyFS(dir, os.DirFS("testdata/outside")))
	build(t, dir, fmt.Sprintf(`go mod init example.com/outside; go mod edit -require %s@v0.0.0 -replace '%[1]s=%s'; cp '%[2]s/go.sum' .
		CGO_ENABLED=0 go build -mod=mod -buildvcs=false`, module, root))
	n := newNode(t, testhost.Local).serve(t, program(t, "rxed", "--loopback"))
	rig.Mentions(t, n.start(t, []string{filepath.Join(dir, "outside")}).Success(t), `received "hello from outside"`)
}
