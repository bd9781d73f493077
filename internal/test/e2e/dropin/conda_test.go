package dropin

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// cached returns a folder that one of the scripts has filled.
func cached(t *testing.T, name, remedy string) string {
	t.Helper()
	dir := filepath.Join(cmp.Or(os.Getenv("RXED_CACHE"), filepath.Join(rig.Must(os.UserCacheDir())(t), "rxed")), name)
	if _, err := os.Stat(filepath.Join(dir, "complete")); err != nil {
		testhost.Skip(t, "needs %s; %s", dir, remedy)
	}
	return dir
}

// These programs are built for an old glibc and the newest rdma-core, which they find by DT_RPATH.
func TestCondaForge(t *testing.T) {
	conda := cached(t, "conda", "install micromamba and run scripts/setup")
	bin := conda + "/bin/"
	for _, name := range []string{"rdma-core", "ucx", "libfabric1", "mpich"} {
		t.Log(filepath.Base(rig.Must(filepath.Glob(conda + "/conda-meta/" + name + "-[0-9]*"))(t)[0]))
	}
	t.Run("symbols", func(t *testing.T) { requireSymbols(t, conda+"/lib") })
	t.Run("headers", func(t *testing.T) { buildsWith(t, conda+"/include") })

	a, b := twoNodes(t)
	t.Run("the device is seen", func(t *testing.T) {
		rig.Mentions(t, a.Start(t, bin+"ibv_devinfo", "-v").Success(t), "rxed0", "PORT_ACTIVE", a.IPv4.String()+", RoCE v2")
		info := a.Start(t, bin+"ucx_info", "-d")
		requireMatch(t, info.Success(t), `(?s)Transport: rc_verbs\s+# +Device: rxed0:1.*Transport: ud_verbs\s+# +Device: rxed0:1`)
		if strings.Contains(info.Output(), "ERROR") || strings.Contains(info.Output(), ", which rxed lacks") {
			t.Error("UCX or the libraries complain")
		}
	})
	t.Run("ibv_reg_mr_ex", func(t *testing.T) {
		a.Start(t, compile(t, "cc", "newest", "-isystem", conda+"/include", conda+"/lib/libibverbs.so", "-Wl,-rpath,"+conda+"/lib")).Success(t)
	})
	runAll(t, a, b,
		pingpong(bin+"ibv_rc_pingpong -c"),
		pingpong(bin+"ibv_ud_pingpong -c"),
		pair{bin + rping.server, bin + rping.client, rping.want},
		symmetric("env UCX_TLS=rc_verbs,ud_verbs "+bin+"ucx_perftest -t tag_bw -s 65536 -n 200 -w 10", `Final: +200 `),
		// conda-forge has libfabric without its programs.
		symmetric("env LD_PRELOAD="+withOurs(t, conda+"/lib/libfabric.so.1")+" fi_pingpong -p verbs -e msg -c -I 10 -S 65536", `64k +10 +=10`),
	)

	job := compile(t, "cc", "mpi", "-isystem", conda+"/include", conda+"/lib/libmpi.so", "-Wl,-rpath,"+conda+"/lib")
	for name, settings := range map[string]string{
		"UCX":       "MPIR_CVAR_CH4_NETMOD=ucx UCX_TLS=rc_verbs,ud_verbs,self UCX_NET_DEVICES=rxed0:1",
		"libfabric": "MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=verbs;ofi_rxm FI_UNIVERSE_SIZE=16",
	} {
		t.Run("MPICH on "+name, func(t *testing.T) {
			shell := filepath.Join(t.TempDir(), "shell")
			rig.Check(t, os.WriteFile(shell, fmt.Appendf(nil, remoteShell, b.rxed.PID(), b.cpu, b.Socket), 0o755))
			args := append(strings.Fields(settings), bin+"mpiexec", "-launcher", "rsh", "-launcher-exec", shell, "-localhost", a.IPv4.String(),
				"-hosts", a.IPv4.String()+","+b.IPv4.String(), "-genvlist", strings.Join(variablesOf(settings), ","), "-n", "2", a.rxe, "run", "--expect-traffic", "--", job)
			before := []uint64{a.received(t), b.received(t)}
			rig.Mentions(t, a.Start(t, "env", args...).Success(t), "rank 0 of 2 passed", "rank 1 of 2 passed")
			for i, n := range []node{a, b} {
				const payload = 3 << 20 // From a message, a put and a get.
				if got := n.received(t) - before[i]; got < payload {
					t.Errorf("%v received %d bytes through rxed, want at least %d", n.IPv4, got, payload)
				}
			}
		})
	}
}

// The libraries are built as ever, and the programs load RHEL 9's glibc.
func TestOldestGlibc(t *testing.T) {
	prefix := cached(t, "glibc-2.34", "install micromamba and run scripts/setup")
	loader := rig.Must(filepath.Glob(prefix + "/*/sysroot/lib64/ld-linux*"))(t)[0]
	// Cancelling a thread takes libgcc_s, and the system's needs a later glibc.
	old := "-Wl,--disable-new-dtags,-rpath," + filepath.Dir(loader) + ":" + prefix + "/lib,--dynamic-linker," + loader
	n := startNode(t, testhost.NewHost(t), 0, "--loopback")
	requireMatch(t, n.Start(t, compile(t, "cc", "paths", old)).Success(t), `^2\.34\n$`)
	requireMatch(t, n.Start(t, compile(t, "cc", "finder", old), systemLibrary(t, "libibverbs.so.1")).Success(t), "^rxed0\n$")
	checks := compile(t, "cc", "checks", old, "-libverbs", "-lrdmacm")
	for _, name := range []string{"any_memory", "unmapped_later", "forks", "channel_waits", "rejection", "newer_verbs"} {
		t.Run(name, func(t *testing.T) { n.Start(t, checks, name).Success(t) })
	}
}

// withOurs returns a value for LD_PRELOAD that has another library after those of rxe run.
func withOurs(t *testing.T, library string) string {
	t.Helper()
	return strings.Join(append(rig.Must(filepath.Glob(filepath.Join(rxe(t), "../lib/lib*.so")))(t), library), ":")
}

func variablesOf(settings string) (names []string) {
	for setting := range strings.FieldsSeq(settings) {
		name, _, _ := strings.Cut(setting, "=")
		names = append(names, name)
	}
	return names
}
