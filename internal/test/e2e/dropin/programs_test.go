package dropin

import (
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// perftest returns a run of each of its programs, with more flags.
// perftest prints "inf" for a time if it was preempted while it measured its clock.
func perftest(flags string) (pairs []pair) {
	for _, op := range []string{"send", "write", "read", "atomic"} {
		for _, kind := range []string{"bw", "lat"} {
			pairs = append(pairs, symmetric("ib_"+op+"_"+kind+" -F -n 50"+flags, `(?m)^ \d+ +50 +(\d|inf)`))
		}
	}
	return pairs
}

func pingpong(command string) pair { return symmetric(command+" -g 1 -n 50", `50 iters in`) }

var rping = pair{"rping -s -V -C 20 -S 3000", "rping -c -a HOST -V -v -C 20 -S 3000", `rdma-ping-19:`}

func TestProgramsBetweenTwoHosts(t *testing.T) {
	a, b := twoNodes(t)
	t.Run("ibv_devinfo", func(t *testing.T) {
		rig.Mentions(t, a.Start(t, "ibv_devinfo", "-v").Success(t), "rxed0", "PORT_ACTIVE", "4096 (5)", "::ffff:"+a.IPv4.String()+", RoCE v2")
	})

	pairs := []pair{
		pingpong("ibv_rc_pingpong -c"),
		pingpong("ibv_rc_pingpong -c -e -N -o -P"), // Events, extended posting, and prefetched paging on demand.
		symmetric("ibv_rc_pingpong -t -g 1 -n 50", `Average receive completion clock cycles = [1-9]`),
		pingpong("ibv_uc_pingpong -c"),
		pingpong("ibv_ud_pingpong -c"),
		pingpong("ibv_srq_pingpong -c"),
		symmetric("ibv_xsrq_pingpong -g 1 -n 50", `success`),
		rping,
		{"rping -s -q -V -C 20", "rping -c -q -a HOST -V -v -C 20", `rdma-ping-19:`}, // It moves its QP by itself.
		{"ucmatose -c 4", "ucmatose -c 4 -m -s HOST", `(?s)migrating.*return status 0`},
		{"udaddy", "udaddy -s HOST", `(?s)data transfers complete.*return status 0`},
		{"rdma_server", "rdma_client -s HOST", `end 0`},
		{
			"qperf", "qperf -cm1 -t 1 HOST rc_bw rc_lat rc_rdma_write_bw rc_rdma_read_bw rc_rdma_write_poll_lat rc_fetch_add_mr quit",
			`(?s)rc_bw:\s+bw +=.*rc_fetch_add_mr:\s+msg_rate +=`,
		},
		symmetric("fi_pingpong -p verbs -e msg -c -I 10 -S 65536", `64k +10 +=10`),
		{"ucx_perftest", "ucx_perftest HOST -t put_bw -x rc_verbs -d rxed0:1 -D zcopy -s 4096 -n 200 -w 10", `Final: +200 `},
		symmetric("env UCX_TLS=rc_verbs,ud_verbs ucx_perftest -t tag_lat -n 200 -w 10", `Final: +200 `),
	}
	runAll(t, a, b, append(append(pairs, perftest("")...), perftest(" -R")...)...)

	t.Run("mckey", func(t *testing.T) {
		receiver := a.Start(t, "stdbuf", "-oL", "mckey", "-m", "239.1.1.1", "-b", a.IPv4.String())
		receiver.WaitFor(t, "joined")
		b.Start(t, "mckey", "-m", "239.1.1.1", "-b", b.IPv4.String(), "-s").Success(t)
		receiver.Success(t)
	})
	t.Run("rping over IPv6", func(t *testing.T) {
		pair{rping.server + " -a HOST", rping.client, rping.want}.run(t, a, b, a.IPv6.String())
	})
}

func TestWildcardListenerAndRouteChooseAmongDevices(t *testing.T) {
	left, middle, right := testhost.Routed(t, netlab.Wire{})
	both := startNode(t, middle, 0, "--iface", "eth0", "--iface", "eth1")
	rig.Mentions(t, both.Start(t, "ibv_devices").Success(t), "rxed0", "rxed1")
	rig.Check(t, middle.Sysctl("net.ipv4.ip_forward", "0"))
	for _, h := range []testhost.Host{left, right} {
		n := startNode(t, h, 1)
		rping.run(t, n, both, n.IPv4.String())
		rping.run(t, both, n, gateway(t, h))
	}
}

func gateway(t *testing.T, h testhost.Host) string {
	t.Helper()
	return h.Start(t, "ip", "-4", "route", "show", "default").WaitFor(t, `via (\S+) `)[1]
}

func TestProgramsAgainstSoftRoCE(t *testing.T) {
	s := testhost.NewSwitch(t, jumbo)
	n := startNode(t, s.AddHost(t), 0)
	g := s.AddGuest(t, testhost.GuestOptions{})
	// The emulated guest can stall for longer than perftest's own ACK timeout allows.
	pairs := append(perftest(" -x 1 -u 19"), rping, symmetric("ib_write_bw -F -n 50 -u 19 -R", `(?m)^ 65536 +50 +\d`))
	for _, p := range pairs {
		t.Run("rxed serves "+p.server, func(t *testing.T) { p.run(t, n, g, n.IPv4.String()) })
		t.Run("Soft-RoCE serves "+p.server, func(t *testing.T) { p.run(t, g, n, g.IPv4.String()) })
	}
	t.Run("sysfs is alike", func(t *testing.T) { compareTrees(t, n, g) })
	t.Run("rxe run hides the kernel's device", func(t *testing.T) {
		if got := g.Run(t, n.rxe, "run", "--", "sh", "-c", "ls /sys/class/infiniband; ibv_devinfo -l"); got != "rxed0\n1 HCA found:\n\trxed0\n\n" {
			t.Errorf("got %q, want only rxed0", got)
		}
	})
}
