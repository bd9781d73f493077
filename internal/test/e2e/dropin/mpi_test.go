package dropin

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
)

// remoteShell stands in for ssh. Open MPI tells hosts apart by their names, so it sets one.
const remoteShell = `#!/bin/sh
shift
exec nsenter --net --target %d unshare --uts taskset -c %d env RXED_SOCKET=%s sh -c "hostname other; $*"
`

func TestOpenMPIOnTwoHosts(t *testing.T) {
	a, b := twoNodes(t)
	job, shell := compile(t, "mpicc", "mpi"), filepath.Join(t.TempDir(), "shell")
	rig.Check(t, os.WriteFile(shell, fmt.Appendf(nil, remoteShell, b.rxed.PID(), b.cpu, b.Socket), 0o755))

	args := strings.Fields(`--allow-run-as-root --bind-to none --mca pml ucx --mca osc ucx --mca btl self
		--mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=rc_verbs,ud_verbs,self -x UCX_NET_DEVICES=rxed0:1`)
	args = append(args, "--mca", "plm_rsh_agent", shell, "--host", a.IPv4.String()+","+b.IPv4.String(), a.rxe, "run", "--", job)
	rig.Mentions(t, a.Start(t, "mpirun", args...).Success(t), "rank 0 of 2 passed", "rank 1 of 2 passed")

	const payload = 3 << 20 // Each rank gets 1 MiB from a message, a put and a get, beside the reduction.
	for _, n := range []node{a, b} {
		if got := n.received(t); got < payload {
			t.Errorf("%v received %d bytes through rxed, want at least %d", n.IPv4, got, payload)
		}
	}
}
