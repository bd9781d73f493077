package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/bpf"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/wire"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/xdp"
)

// expectOneLine requires a program to fail, and to print one line that holds cause and remedy.
func expectOneLine(t *testing.T, p *testhost.Process, cause, remedy string) {
	t.Helper()
	if status := p.Wait(t); status != 1 || strings.Count(p.Output(), "\n") != 1 {
		t.Fatalf("want status 1 and one line, got status %d and:\n%s", status, p.Output())
	}
	rig.Mentions(t, p.Output(), cause, remedy)
}

func TestDaemonExplainsWhyItCannotStart(t *testing.T) {
	const nobody = 65534
	asNobody := func(cmd *exec.Cmd, capabilities ...uintptr) {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, AmbientCaps: capabilities}
	}
	type prepare func(t *testing.T, h testhost.Host, ifindex int, rxed *exec.Cmd)
	for _, c := range []struct {
		name, cause, remedy string
		prepare             prepare
	}{
		{"missing interface", "no such device", "ip link", func(t *testing.T, h testhost.Host, _ int, _ *exec.Cmd) {
			h.Run(t, "ip", "link", "delete", netlab.Iface)
		}},
		{"interface down", "network is down", "ip link set eth0 up", func(t *testing.T, h testhost.Host, _ int, _ *exec.Cmd) {
			h.Run(t, "ip", "link", "set", netlab.Iface, "down")
		}},
		{"no privilege", "not permitted", "run as root", func(_ *testing.T, _ testhost.Host, _ int, rxed *exec.Cmd) {
			asNobody(rxed)
		}},
		{"low memlock limit", "memlock limit of 64 KiB", "ulimit -l", func(_ *testing.T, _ testhost.Host, _ int, rxed *exec.Cmd) {
			asNobody(rxed, unix.CAP_BPF, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW)
			rxed.Path, rxed.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -l 64 && exec "$0" "$@"`}, rxed.Args...)
		}},
		{"busy queue", "another AF_XDP socket", "stop its owner", func(t *testing.T, h testhost.Host, ifindex int, _ *exec.Cmd) {
			h.Do(t, func() {
				queue := rig.Must(xdp.Open(xdp.Config{
					Interface: ifindex, MaxFrame: 1500, Receivers: 1, ReceiveChunks: 64, ReceiveRing: 64, SendFrames: 1,
				}))(t)
				t.Cleanup(func() { rig.Check(t, queue.Close()) })
			})
		}},
		{"another XDP program", "another XDP program", "xdp off", func(t *testing.T, h testhost.Host, ifindex int, _ *exec.Cmd) {
			program := rig.Must(bpf.Load(1))(t)
			t.Cleanup(func() { rig.Check(t, program.Close()) })
			h.Do(t, func() { rig.Check(t, program.AttachGeneric(ifindex)) })
		}},
		{"port taken", "UDP port 4791", "unload Soft-RoCE", func(t *testing.T, h testhost.Host, _ int, _ *exec.Cmd) {
			h.Do(t, func() {
				conn := rig.Must(net.ListenUDP("udp", &net.UDPAddr{Port: wire.Port}))(t)
				t.Cleanup(func() { rig.Check(t, conn.Close()) })
			})
		}},
		{"another rxed", "UDP port 4791", "stop the other rxed", func(t *testing.T, h testhost.Host, _ int, _ *exec.Cmd) {
			startNode(t, h)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			testhost.NeedTool(t, "ip")
			h, _ := testhost.Pair(t, netlab.Wire{})
			rxed := exec.Command(testhost.Build(t, "cmd/rxed"), "--iface", netlab.Iface, "--link", "xdp", "--socket", rig.SocketPath(t))
			c.prepare(t, h, rig.Must(h.Netlink.LinkByName(netlab.Iface))(t).Attrs().Index, rxed)
			expectOneLine(t, h.StartCmd(t, rxed), c.cause, c.remedy)
		})
	}
}

func TestClientsExplainThatNoDaemonRuns(t *testing.T) {
	n := node{Host: testhost.NewHost(t), Daemon: rig.Daemon{Socket: rig.SocketPath(t)}}
	for _, command := range [][]string{{"cmd/rxe", "devices"}, {"cmd/rxe", "qps"}, {"cmd/rxe", "stats"}, {"cmd/rxeperf", "write-bw"}, {"examples/pingpong"}} {
		expectOneLine(t, n.client(t, command[0], command[1:]...), "no rxed is listening at "+n.Socket, "start one")
	}
}

func TestClientExplainsWhyThereIsNoPath(t *testing.T) {
	h, other := testhost.Pair(t, netlab.Wire{})
	n := startNode(t, h)
	var listener *net.TCPListener
	other.Do(t, func() { listener = rig.Must(net.ListenTCP("tcp", &net.TCPAddr{Port: 18515}))(t) })
	defer listener.Close()
	for _, c := range []struct{ name, gid, mtu, cause, remedy string }{
		{"no such host", "192.0.2.99", "1024", "192.0.2.99 does not answer", "check the address"},
		{"no route", "198.51.100.1", "1024", "no route", "ip route"},
		{"no RDMA on the host", other.IPv4.String(), "1024", "the peer does not answer", "check that it runs"},
		{"path MTU too large", other.IPv4.String(), "4096", "path_mtu 4096 does not fit the link", "use 1024"},
	} {
		t.Run(c.name, func(t *testing.T) {
			client := n.client(t, "examples/pingpong", "-m", c.mtu, other.IPv4.String())
			deadline, _ := rig.Context(t).Deadline()
			rig.Check(t, listener.SetDeadline(deadline))
			conn := rig.Must(listener.Accept())(t)
			defer conn.Close()
			rig.Must(io.WriteString(conn, fmt.Sprintf("0000:000011:000000:%x\x00", netip.MustParseAddr(c.gid).As16())))(t)
			expectOneLine(t, client, c.cause, c.remedy)
		})
	}
}

func TestRxeperfExplainsAPathMTUThatDoesNotFit(t *testing.T) {
	a, b := twoNodes(t, netlab.Wire{})
	args := []string{"write-bw", "-m", "4096", "--json"}
	server := b.client(t, "cmd/rxeperf", args...)
	awaitListener(t, server, b.starter(t), "18515")
	expectOneLine(t, a.client(t, "cmd/rxeperf", append(args, b.IPv4.String())...), "4096", "1024")
}

// Each frame is a WRITE with one thing wrong. The last has nothing wrong, and so shows that the
// others would have landed.
func TestBadPacketsAreCountedAndDropped(t *testing.T) {
	h, other := testhost.Pair(t, netlab.Wire{})
	n := startNode(t, h)
	e := rig.NewEnd(t, n.Open(t), rig.Options{})
	e.ConnectTo(verbs.Endpoint{GID: other.IPv4, QPN: 17})
	f := newForger(t, other, h)
	const payload = "it lands"

	// A change alters the packet before it gets its ICRC.
	write := func(source netip.Addr, change func(packet []byte) []byte) []byte {
		return f.frame(source, change(encode(wire.Packet{
			Opcode: wire.WriteOnly, DestQP: e.QP.QPN(), Payload: []byte(payload),
			Addr: e.MR.Remote().Addr, RKey: e.MR.Key(), Length: uint32(len(payload)),
		})))
	}
	flip := func(i int, bits byte) func([]byte) []byte { return func(b []byte) []byte { b[i] ^= bits; return b } }
	cut := func(n int) func([]byte) []byte { return func(b []byte) []byte { return b[:n] } }
	good := func() []byte { return write(other.IPv4, flip(0, 0)) }
	size := len(good())

	counts := map[string]uint64{}
	for _, c := range []struct {
		frame   []byte
		counter string
	}{
		{flip(size-1, 1)(good()), "drop_icrc"},
		{flip(size-5, 1)(good()), "drop_icrc"},            // In the payload.
		{cut(size - 8)(good()), "drop_malformed"},         // Shorter than IP says.
		{write(other.IPv4, cut(0)), "drop_malformed"},     // No BTH.
		{write(other.IPv4, cut(16)), "drop_malformed"},    // Part of a RETH.
		{write(other.IPv4, cut(35)), "drop_malformed"},    // Not whole words.
		{write(other.IPv4, flip(1, 1)), "drop_malformed"}, // Transport version 1.
		{write(other.IPv4, flip(3, 1)), "drop_pkey"},
		{write(other.IPv4, flip(7, 1)), "drop_no_qp"},
		{write(other.IPv4, flip(0, byte(wire.UC))), "drop_qp_type"},
		{write(other.IPv4.Next(), flip(0, 0)), "drop_address"},
	} {
		if len(c.frame) == size-8 && testhost.OnUDP() {
			continue // The kernel drops it before any socket.
		}
		f.send(t, c.frame)
		counts[c.counter]++
		n.AwaitCounter(t, c.counter, counts[c.counter])
	}
	e.ExpectBytes(0, make([]byte, len(payload)))

	f.send(t, good())
	n.AwaitCounter(t, "rcvd_messages", 1)
	e.ExpectBytes(0, []byte(payload))
}

func TestBadKeyOrRangeMovesNoByte(t *testing.T) {
	const size = 16 << 10
	a, b := twoNodes(t, netlab.Wire{})
	region := func(e *rig.End, pd *verbs.PD, registered bool, access verbs.Access) *verbs.MR {
		if registered {
			return rig.Must(pd.RegisterMR(e.MR.Bytes(), access))(e.T)
		}
		e.MR = rig.Must(pd.AllocMR(size, access))(e.T)
		return e.MR
	}
	for name, aim := range map[string]func(e *rig.End, registered bool, length int) verbs.Remote{
		"wrong key": func(e *rig.End, _ bool, _ int) verbs.Remote {
			return verbs.Remote{Addr: e.MR.Remote().Addr, Key: e.MR.Key() ^ 1}
		},
		"before the start": func(e *rig.End, _ bool, _ int) verbs.Remote { return e.MR.Remote().Add(-8) },
		"past the end":     func(e *rig.End, _ bool, length int) verbs.Remote { return e.MR.Remote().Add(size - length + 8) },
		"address wraps":    func(e *rig.End, _ bool, _ int) verbs.Remote { return verbs.Remote{Addr: 1<<64 - 8, Key: e.MR.Key()} },
		"no right": func(e *rig.End, registered bool, _ int) verbs.Remote {
			return region(e, e.PD, registered, verbs.AccessLocalWrite).Remote()
		},
		"another domain": func(e *rig.End, registered bool, _ int) verbs.Remote {
			return region(e, rig.Must(e.Dev.AllocPD())(e.T), registered, rig.AllAccess).Remote()
		},
		"replaced key": func(e *rig.End, _ bool, _ int) verbs.Remote {
			old := e.MR.Remote()
			rig.Check(e.T, e.MR.Reregister(e.PD, rig.AllAccess))
			return old
		},
	} {
		for _, registered := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, registered %v", name, registered), func(t *testing.T) {
				devA, devB := a.Open(t), b.Open(t)
				for op, length := range map[verbs.Op]int{verbs.OpWrite: 5000, verbs.OpRead: 5000, verbs.OpFetchAdd: 8, verbs.OpAtomicWrite: 8} {
					from, to := rig.Connected(t, devA, devB, rig.Options{Size: size, Registered: registered})
					target := aim(to, registered, length)
					ours, theirs := from.Fill(0, size, 1), to.Fill(0, size, 2)
					from.Fails(verbs.SendWR{Op: op, SGEs: from.Range(0, length), Remote: target, Operand: 1}, verbs.StatusRemoteAccess)
					from.ExpectBytes(0, ours)
					to.ExpectBytes(0, theirs)
					from.ExpectState(verbs.StateError)
					to.ExpectState(verbs.StateError)
				}
			})
		}
	}
}
