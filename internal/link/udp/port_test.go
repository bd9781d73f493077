package udp

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

func TestMain(m *testing.M) { testhost.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A node is a host with a link.
type node struct {
	testhost.Host
	*Link
	logged *observer.ObservedLogs
}

func pair(t *testing.T, w netlab.Wire) (a, b node) {
	t.Helper()
	a.Host, b.Host = testhost.Pair(t, w)
	for _, n := range []*node{&a, &b} {
		core, logged := observer.New(zap.WarnLevel)
		n.Do(t, func() {
			l, err := Open(Config{Interface: netlab.Iface, Log: zap.New(core)})
			check(t, err)
			t.Cleanup(func() { check(t, l.Close()) })
			n.Link, n.logged = l, logged
		})
	}
	return a, b
}

func (n node) path(t *testing.T, from, to netip.Addr) *link.Path {
	t.Helper()
	p, err := link.NewPath(t.Context(), n.Link, link.Address{IP: from}, wire.Path{Dst: to, TrafficClass: 0x6a, HopLimit: 33})
	check(t, err)
	t.Cleanup(p.Release)
	return p
}

// randomRun returns packets for one QP, most of them like the one before.
func randomRun(random *rand.Rand, mtu int) []wire.Packet {
	run, to := make([]wire.Packet, 1+random.IntN(link.MaxTrain>>random.IntN(6))), ib.QPN(2+random.IntN(3))
	opcode, size := wire.SendMiddle, mtu
	for i := range run {
		if random.IntN(8) == 0 {
			opcode, size = []wire.Opcode{wire.SendMiddle, wire.WriteOnly, wire.SendOnlyImm}[random.IntN(3)], random.IntN(mtu+1)>>random.IntN(12)
		}
		run[i] = wire.Packet{Opcode: opcode, PKey: wire.DefaultPKey, DestQP: to, PSN: ib.PSN(random.IntN(1 << 24)), Payload: testhost.Pattern(size, random.Uint32())}
	}
	return run
}

// carry sends runs with one flush, and requires them to arrive as they were.
func carry(t *testing.T, from, to node, path *link.Path, runs ...[]wire.Packet) {
	t.Helper()
	sent, received, want := 0, 0, slices.Concat(runs...)
	for _, run := range runs {
		sent += from.ports[0].Send(path, run)
	}
	deliver := func(train *link.Train) {
		src, dst := train.Envelope.Addresses()
		if src != path.Source || dst != path.Dest || train.Envelope.TrafficClass() != path.TrafficClass {
			t.Fatalf("the IP header is %x", train.Envelope.IP)
		}
		for _, p := range train.Packets {
			if w := want[0]; p.Opcode != w.Opcode || p.PSN != w.PSN || p.DestQP != train.Packets[0].DestQP || !bytes.Equal(p.Payload, w.Payload) {
				t.Fatalf("got PSN %d with %d bytes, want %d with %d", p.PSN, len(p.Payload), w.PSN, len(w.Payload))
			}
			want = want[1:]
		}
		received += train.Bytes
	}
	testhost.Eventually(t, "the packets to arrive", func() bool {
		from.ports[0].Flush()
		to.ports[0].Wake()
		for to.ports[0].Receive(0, deliver) > 0 {
			continue
		}
		return len(want) == 0
	})
	if sent != received {
		t.Errorf("%d bytes of frames were sent, and %d received", sent, received)
	}
}

func TestRunsArriveAsTheyWereSent(t *testing.T) {
	const seed = 1
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	for mtu, w := range map[int]netlab.Wire{1024: {}, 4096: {MTU: 4200}, 512: {CutUp: true}} {
		a, b := pair(t, w)
		for _, path := range []*link.Path{a.path(t, a.IPv4, b.IPv4), a.path(t, a.IPv6, b.IPv6)} {
			for range 50 {
				carry(t, a, b, path, randomRun(random, mtu), randomRun(random, mtu/4))
			}
		}
	}
}

func fullRun(n int) []wire.Packet {
	run := make([]wire.Packet, n)
	for i := range run {
		run[i] = wire.Packet{Opcode: wire.SendMiddle, PKey: wire.DefaultPKey, DestQP: 2, PSN: ib.PSN(i), Payload: testhost.Pattern(1024, uint32(i))}
	}
	return run
}

func TestACKsOfManyQPsShareATrain(t *testing.T) {
	a, b := pair(t, netlab.Wire{})
	var runs [][]wire.Packet
	for qp := range ib.QPN(50) {
		runs = append(runs, []wire.Packet{{Opcode: wire.Acknowledge, PKey: wire.DefaultPKey, DestQP: 2 + qp}})
	}
	carry(t, a, b, a.path(t, a.IPv4, b.IPv4), runs...)
	if n := a.ports[0].counts[sentTrains].Load(); n != 1 {
		t.Errorf("they took %d trains", n)
	}
}

func TestATrainThatTheKernelRefusesLeavesAsSinglePackets(t *testing.T) {
	a, b := pair(t, netlab.Wire{})
	// The kernel cuts up no datagram that is to have no checksum.
	check(t, unix.SetsockoptInt(a.sockets.Load().senders[a.IPv4][0].fd, unix.SOL_SOCKET, unix.SO_NO_CHECK, 1))
	var ids []uint16
	b.ports[0].Mirror(func(frame []byte) { ids = append(ids, be.Uint16(frame[ethernetSize+4:])) })
	path := a.path(t, a.IPv4, b.IPv4)
	for range 2 {
		carry(t, a, b, path, fullRun(20))
	}
	if n := a.ports[0].counts[fallbacks].Load(); n != 1 || slices.Max(ids) != 0 {
		t.Errorf("it fell back %d times, and the ICRCs are for the IDs %v", n, ids)
	}
	testhost.Eventually(t, "a warning", func() bool { return a.logged.FilterMessageSnippet("refuses trains").Len() == 1 })
}

func TestAFullSocketDelaysPacketsAndLosesNone(t *testing.T) {
	testhost.NeedTool(t, "tc")
	a, b := pair(t, netlab.Wire{})
	a.Run(t, "tc", "qdisc", "add", "dev", netlab.Iface, "root", "tbf", "rate", "2mbit", "burst", "2kb", "limit", "1mb")
	check(t, unix.SetsockoptInt(a.sockets.Load().senders[a.IPv4][0].fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 0))
	path, port := a.path(t, a.IPv4, b.IPv4), a.ports[0]
	var runs [][]wire.Packet
	for size := range 100 { // Each is larger than the one before, and so a train by itself.
		runs = append(runs, []wire.Packet{{Opcode: wire.SendOnly, PKey: wire.DefaultPKey, DestQP: 2, Payload: make([]byte, 600+4*size)}})
		port.Send(path, runs[size])
	}
	if !port.Flush() || port.Room(path, 2) != 0 {
		t.Fatal("there is no backlog")
	}
	received := 0
	testhost.Eventually(t, "all packets to arrive", func() bool {
		port.Flush()
		received += b.ports[0].Receive(0, func(*link.Train) {})
		return received == len(runs)
	})
}

func TestPortsDoNotAllocate(t *testing.T) {
	a, b := pair(t, netlab.Wire{})
	path, run, now := a.path(t, a.IPv4, b.IPv4), fullRun(link.MaxTrain), transport.Time(0)
	discard := func(*link.Train) {}
	n := testing.AllocsPerRun(100, func() {
		a.ports[0].Send(path, run)
		a.ports[0].Flush()
		now = now.Add(scanInterval)
		b.ports[0].Receive(now, discard)
	})
	if n > 0 && !testhost.Race() || b.ports[0].counts[receivedTrains].Load() == 0 {
		t.Errorf("%v allocations for each run, of %d trains", n, b.ports[0].counts[receivedTrains].Load())
	}
}
