package dropin

import (
	"debug/elf"
	"go/version"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

func systemLibrary(t *testing.T, name string) string {
	t.Helper()
	return filepath.Clean(strings.TrimSpace(testhost.Local.Run(t, "cc", "-print-file-name="+name)))
}

// library builds a shared library from text, in a folder.
func library(t *testing.T, dir, name, source string, flags ...string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	cmd := exec.Command("cc", append([]string{"-shared", "-fPIC", "-Wl,--no-as-needed,-soname," + name, "-o", path, "-xc", "-", "-xnone"}, flags...)...)
	cmd.Stdin = strings.NewReader(source)
	testhost.Local.StartCmd(t, cmd).Success(t)
	return path
}

func TestProgramsFindOurLibrariesAnyWay(t *testing.T) {
	n := startNode(t, testhost.Local, 0, "--loopback")
	system, plugins := systemLibrary(t, "libibverbs.so.1"), t.TempDir()
	plugin := library(t, plugins, "libplugin.so", "", "-libverbs", "-Wl,--disable-new-dtags,-rpath,"+filepath.Dir(system))
	vendored := filepath.Join(plugins, "libibverbs-1a2b3c4d.so.1")
	testhost.Local.Run(t, "cp", system, vendored)
	finds := func(program string, args ...string) {
		t.Run(strings.Join(args, " "), func(t *testing.T) { requireMatch(t, n.Start(t, program, args...).Success(t), "^rxed0\n$") })
	}
	for _, tags := range []string{"--disable-new-dtags", "--enable-new-dtags"} { // DT_RPATH and DT_RUNPATH.
		search := "-Wl," + tags + ",-rpath," + filepath.Dir(system) + ":" + plugins
		finds(compile(t, "cc", "finder", "-DLINKED", search, "-libverbs"), "linked", tags)
		opener := compile(t, "cc", "finder", search)
		origin := "$ORIGIN/" + rig.Must(filepath.Rel(filepath.Dir(opener), plugin))(t)
		// The last two are found only if the C library takes the program for dlopen's caller.
		for _, name := range []string{"libibverbs.so.1", "libibverbs.so", system, rig.Must(filepath.EvalSymlinks(system))(t), vendored, plugin, "libplugin.so", origin} {
			finds(opener, name, tags)
		}
	}
	finds("/usr/bin/python3", "-c", `import ctypes as c, sys
v = c.CDLL(sys.argv[1]); v.ibv_get_device_list.restype = c.POINTER(c.c_void_p); v.ibv_get_device_name.restype = c.c_char_p
print(v.ibv_get_device_name(c.c_void_p(v.ibv_get_device_list(None)[0])).decode())`, system)
}

// saysOnce requires exactly one line of a process's output to match.
func saysOnce(t *testing.T, p *testhost.Process, pattern string) {
	t.Helper()
	p.Wait(t)
	if lines := regexp.MustCompile("(?m)^.*"+pattern+".*$").FindAllString(p.Output(), -1); len(lines) != 1 {
		t.Errorf("%d lines match %q, want 1", len(lines), pattern)
	}
}

func TestProgramsOutOfReachAreNamed(t *testing.T) {
	testhost.NeedTool(t, "setcap", "setpriv", "ibv_devices")
	host, program := testhost.NewHost(t), rxe(t)
	dir := filepath.Join(filepath.Dir(program), "unreachable") // Any user may come here.
	static := compile(t, "cc", "finder", "-DLINKED", "-static", "-libverbs", "-lnl-route-3", "-lnl-3", "-w")
	host.Run(t, "sh", "-ec", `mkdir -p "$0"; cd "$0"; plain=$(command -v ibv_devices); cp "$plain" plain; cp "$1" static
		install -o 65533 -m 4755 "$plain" setuid; cp "$plain" capable; setcap cap_ipc_lock=ep capable`, dir, static)
	starter := filepath.Join(dir, "starter")
	host.Run(t, "install", compile(t, "cc", "starter"), starter)
	asNobody := []string{"--reuid=65534", "--regid=65534", "--clear-groups", program, "run", "--"}
	for _, call := range []string{"execl", "execle", "execlp", "posix_spawn"} {
		t.Run(call, func(t *testing.T) {
			start := func(command ...string) *testhost.Process {
				return host.StartCmd(t, alone(t, "setpriv", slices.Concat(asNobody, []string{starter, call}, command)...))
			}
			saysOnce(t, start(dir+"/capable", "", ""), "has file capabilities")
			rig.Mentions(t, start("/bin/sh", "-c", `echo "by $STARTED_BY"`).Success(t), "by "+call)
		})
	}
	for name, says := range map[string]string{"static": "is statically linked", "setuid": "is setuid", "capable": "has file capabilities", "plain": "rxed0"} {
		path := filepath.Join(dir, name)
		for how, command := range map[string][]string{"itself": {path}, "by a shell": {"sh", "-c", path}, "on the path": {"env", "PATH=" + dir, name}} {
			t.Run(name+" "+how, func(t *testing.T) {
				p := host.StartCmd(t, alone(t, "setpriv", append(asNobody, command...)...))
				saysOnce(t, p, says)
				if warned := strings.Contains(p.Output(), "will not see rxed"); warned == (name == "plain") {
					t.Errorf("it was warned about: %v", warned)
				}
			})
		}
	}
}

func TestUserWithoutTheDeviceIsTold(t *testing.T) {
	testhost.NeedTool(t, "setpriv", "ibv_devices")
	asNobody := alone(t, rxe(t), "run", "--", "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "ibv_devices")
	saysOnce(t, testhost.NewHost(t).StartCmd(t, asNobody), "Permission denied.*--group")
}

func TestWhatWeLackIsNamed(t *testing.T) {
	n := startNode(t, testhost.NewHost(t), 0, "--loopback")
	t.Run("rsockets", func(t *testing.T) {
		preload := systemLibrary(t, "rsocket/librspreload.so")
		saysOnce(t, n.Start(t, "sh", "-c", `LD_PRELOAD=$0:$LD_PRELOAD /usr/bin/python3 -c 'import socket; socket.socket(); socket.socket()'`, preload),
			"called rsocket, which rxed lacks.*librspreload")
	})

	dir := t.TempDir()
	rig.Check(t, os.WriteFile(filepath.Join(dir, "map"), []byte("IBVERBS_1.999 { ibv_*; };"), 0o644))
	future := library(t, dir, "libibverbs.so.1", "void ibv_novelty(void) {} void ibv_get_device_list(void) {}", "-Wl,--version-script="+dir+"/map")
	t.Run("a program's version", func(t *testing.T) {
		saysOnce(t, n.Start(t, compile(t, "cc", "finder", "-DLINKED", future)), "IBVERBS_1.999' not found")
	})
	t.Run("a plug-in's version", func(t *testing.T) {
		plugin := library(t, dir, "libplugin.so", "void ibv_novelty(void); void use(void) { ibv_novelty(); }", future)
		saysOnce(t, n.Start(t, compile(t, "cc", "finder"), plugin), "upgrade rxed.*IBVERBS_1.999' not found")
	})
	t.Run("a plug-in's name in a known version", func(t *testing.T) {
		dir := t.TempDir()
		rig.Check(t, os.WriteFile(filepath.Join(dir, "map"), []byte("IBVERBS_PRIVATE_34 { ibv_*; };"), 0o644))
		future := library(t, dir, "libibverbs.so.1", "void ibv_novelty(void) {}", "-Wl,--version-script="+dir+"/map")
		plugin := library(t, dir, "libplugin.so", "void ibv_novelty(void); void use(void) { ibv_novelty(); }", future)
		saysOnce(t, n.Start(t, compile(t, "cc", "finder"), plugin), "upgrade rxed.*undefined symbol: ibv_novelty")
	})
}

func TestExpectTraffic(t *testing.T) {
	n := startNode(t, testhost.NewHost(t), 0, "--loopback")
	checks := compile(t, "cc", "checks", "-libverbs", "-lrdmacm")
	run := func(script string) *testhost.Process {
		return n.Host.Start(t, n.rxe, "--socket", n.Socket, "run", "--expect-traffic", "--", "sh", "-c", script, checks, testhost.BuildPlain(t, "cmd/rxeperf"), n.rxe)
	}
	run(`"$0" newer_verbs`).Success(t)
	run(`"$0" garbled_handles`).Success(t) // It destroys its QP.
	run(`"$1" write-bw -n 10 & until "$1" write-bw -n 10 127.0.0.1; do kill -0 $! || exit; done; wait`).Success(t)
	run(`"$2" run --expect-traffic -- "$0" newer_verbs`).Success(t)
	saysOnce(t, run(`"$0" newer_verbs; "$2" run --expect-traffic -- true`), "sent no RDMA packet")
	if status := run("exit 7").Wait(t); status != 7 {
		t.Errorf("got status %d, want the command's own", status)
	}

	// It makes a QP, and another program sends meanwhile.
	done := filepath.Join(t.TempDir(), "done")
	idle := run(`"$0" missing_verbs; echo waiting; until [ -e ` + done + ` ]; do sleep 0.01; done`)
	idle.WaitFor(t, "waiting")
	n.Start(t, checks, "newer_verbs").Success(t)
	rig.Check(t, os.WriteFile(done, nil, 0o644))
	if status := idle.Wait(t); status != 125 {
		t.Errorf("got status %d, want 125", status)
	}
	saysOnce(t, idle, "sent no RDMA packet")
}

// requireSymbols checks that our libraries define all that those in a folder do, in the same version.
func requireSymbols(t *testing.T, dir string) {
	t.Helper()
	for _, name := range []string{"libibverbs.so.1", "librdmacm.so.1"} {
		ours := map[[2]string]bool{}
		for _, s := range dynamicSymbols(t, filepath.Join(rxe(t), "../lib", name)) {
			ours[[2]string{s.Name, s.Version}] = s.Section != elf.SHN_UNDEF
		}
		for _, s := range dynamicSymbols(t, filepath.Join(dir, name)) {
			current := s.HasVersion && !s.VersionIndex.IsHidden() && s.Section != elf.SHN_UNDEF && s.Section != elf.SHN_ABS
			if current && !ours[[2]string{s.Name, s.Version}] {
				t.Errorf("our %s lacks %s@%s; run verbs/dropin/symbols/add on %s", name, s.Name, s.Version, dir)
			}
		}
	}
}

func dynamicSymbols(t *testing.T, path string) []elf.Symbol {
	t.Helper()
	file := rig.Must(elf.Open(path))(t)
	defer file.Close()
	return rig.Must(file.DynamicSymbols())(t)
}

// buildsWith builds the libraries against the headers in a folder.
func buildsWith(t *testing.T, include string) {
	t.Helper()
	buildLibraries(t, filepath.Join(t.TempDir(), "rxe"), "CFLAGS=-O0", "CPPFLAGS=-isystem "+include)
}

func TestOneBuildServesOtherSystems(t *testing.T) {
	requireSymbols(t, filepath.Dir(systemLibrary(t, "libibverbs.so.1")))
	for _, path := range rig.Must(filepath.Glob(filepath.Join(rxe(t), "../lib/lib*")))(t) {
		for _, s := range dynamicSymbols(t, path) {
			if minor, ok := strings.CutPrefix(s.Version, "GLIBC_2."); ok && version.Compare("go1."+minor, "go1.34") > 0 {
				t.Errorf("%s needs %s@%s, which glibc 2.34 lacks", path, s.Name, s.Version)
			}
		}
	}
	t.Run("headers without what came after rdma-core 39", func(t *testing.T) {
		include := t.TempDir()
		testhost.Local.Run(t, "sh", "-ec", `cp -r /usr/include/infiniband "$0"
			sed -i -E 's/ATOMIC_WRITE|wr_atomic_write|IBV_RATE_(800|1200)_GBPS/&_unknown/g' "$0/infiniband/verbs.h"`, include)
		buildsWith(t, include)
	})
}

func TestValgrindTakesReceivedBytesAsInitialised(t *testing.T) {
	n := startNode(t, testhost.Local, 0, "--loopback")
	n.Start(t, "valgrind", "-q", "--error-exitcode=9", compile(t, "cc", "checks", "-libverbs", "-lrdmacm"), "branch_on_received_bytes").Success(t)
}

func TestZonesOfLinkLocalAddresses(t *testing.T) {
	host, _ := testhost.Pair(t, jumbo)
	startNode(t, host, 0).Start(t, compile(t, "cc", "checks", "-libverbs", "-lrdmacm"), "zones").Success(t)
}
