//go:build debian13

package dropin

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
)

// enterRoot runs a command in the root that is its first argument, with the tests' files in reach.
// Debian 13's ucx_perftest takes itself for an MPI job unless its input is a terminal.
const enterRoot = `for dir in /proc /sys /dev "$1"; do mkdir -p "$0$dir"; mount --rbind "$dir" "$0$dir"; done; shift; exec chroot "$0" "$@" </dev/ptmx`

// The libraries are built on this machine, and the programs are Debian 13's.
func TestDebian13(t *testing.T) {
	root := cached(t, "debian-trixie", "run make debian13")
	requireSymbols(t, filepath.Dir(rig.Must(filepath.Glob(root + "/usr/lib/*/libibverbs.so.1"))(t)[0]))
	a, b := twoNodes(t)
	a.within = []string{"unshare", "--mount", "sh", "-ec", enterRoot, root, os.TempDir()}
	b.within = a.within
	rig.Mentions(t, a.Start(t, "cat", "/etc/os-release").Success(t), "13 (trixie)")
	rig.Mentions(t, a.Start(t, "sh", "-ec", "ibstat; rdma link; rdma statistic").Success(t), "State: Active", "netdev eth0", "sent_pkts 0")

	t.Run("its compiler and headers build the libraries", func(t *testing.T) {
		sources := t.TempDir()
		rig.Check(t, os.CopyFS(sources, os.DirFS(librarySources(t))))
		// Ubuntu's compiler fortifies by default, which adds warnings.
		build := a.Start(t, "make", "-C", sources, "OUT=out", "CPPFLAGS=-D_FORTIFY_SOURCE=3")
		build.Timeout *= 3
		build.Success(t)
	})
	runAll(t, a, b, append(perftest(" -R"),
		symmetric("ib_write_bw -F -n 50", `(?m)^ 65536 +50 +\d`),
		symmetric("fi_pingpong -p verbs -e msg -c -I 10 -S 65536", `64k +10 +=10`),
		symmetric("env FI_UNIVERSE_SIZE=16 fi_pingpong -p verbs -e rdm -c -I 10 -S 65536", `64k +10 +=10`),
		symmetric("ucx_perftest -t put_bw -x rc_verbs -d rxed0:1 -D zcopy -s 4096 -n 200 -w 10", `Final: +200 `),
		symmetric("env UCX_TLS=rc_verbs,ud_verbs ucx_perftest -t tag_lat -n 200 -w 10", `Final: +200 `),
	)...)
	t.Run("pyverbs", func(t *testing.T) { runSuite(t, a, unpackSuite(t, root+pyverbsSuite), 133) })
}
