package e2e

import (
	"path/filepath"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// testWireGuard runs in the guest, because only its kernel is sure to have WireGuard and bonds. Two users
// without privilege each run rxed with no flag but --iface.
func testWireGuard(t *testing.T, g *testhost.Guest) {
	testhost.NeedTool(t, "wg", "setpriv", "rping", "make")
	g.Shell(t, `
		ip netns add 1001
		ip netns add 1002
		ip -n 1001 link add eth0 type veth peer name eth0 netns 1002
		cd /run; umask 077; wg genkey >key1; wg genkey >key2
		for n in 1 2; do
			ip="ip -n 100$n" other=$((3 - n))
			$ip link add bond0 type bond mode active-backup
			$ip link set eth0 master bond0
			$ip link set bond0 up
			$ip address add 192.0.2.$n/24 dev bond0
			$ip link add wg0 type wireguard
			ip netns exec 100$n wg set wg0 listen-port 51820 private-key key$n \
				peer "$(wg pubkey <key$other)" allowed-ips 10.0.0.$other/32 endpoint 192.0.2.$other:51820
			$ip address add 10.0.0.$n/24 dev wg0
			$ip link set wg0 up
			install -d -o 100$n /run/100$n
		done`)
	rxe := testhost.BuildPlain(t, "cmd/rxe")
	testhost.Local.Run(t, "make", "-j2", "-C", filepath.Join(testhost.ModuleRoot(t), "verbs", "dropin"), "OUT="+filepath.Join(rxe, "../lib"))
	as := func(user string, command ...string) *testhost.Process {
		p := g.Start(t, "ip", append([]string{
			"netns", "exec", user, "setpriv", "--reuid", user, "--regid", user, "--clear-groups",
			"env", "RXED_SOCKET=/run/" + user + "/socket", "TMPDIR=/run/" + user,
		}, command...)...)
		p.Timeout = 3 * testhost.Patience
		return p
	}
	rxed := []string{testhost.BuildPlain(t, "cmd/rxed"), "--iface", "bond0,wg0"}
	as("1001", rxed...).WaitFor(t, `using the UDP link(?s:.*)\bready\b`)
	g.Shell(t, "echo 16384 >/proc/sys/net/core/rmem_max") // Only a machine of our own has this setting to spare.
	as("1002", rxed...).WaitFor(t, `WARN.*buffers are smaller.*rmem_max(?s:.*)using the UDP link(?s:.*)\bready\b`)
	for device, address := range map[string]string{"bond0": "192.0.2.2", "wg0": "10.0.0.2"} {
		test := []string{testhost.BuildPlain(t, "cmd/rxeperf"), "write-bw", "-d", device, "--verify", "-n", "20", "-u", "18"}
		server := as("1002", test...)
		server.WaitFor(t, "Waiting")
		as("1001", append(test, address)...).Success(t)
		server.Success(t)
	}
	server := as("1002", rxe, "run", "--", "stdbuf", "-oL", "rping", "-s", "-d", "-a", "10.0.0.2", "-V", "-C", "3")
	server.WaitFor(t, "rdma_listen")
	rig.Mentions(t, as("1001", rxe, "run", "--", "rping", "-c", "-a", "10.0.0.2", "-V", "-v", "-C", "3").Success(t), "rdma-ping-2")
	server.Success(t)
}
