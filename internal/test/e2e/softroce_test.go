package e2e

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

// TestSoftRoCE holds all that needs the guest, so that it boots once.
func TestSoftRoCE(t *testing.T) {
	s := testhost.NewSwitch(t, jumbo)
	g := s.AddGuest(t, testhost.GuestOptions{})
	n := startNode(t, s.AddHost(t))
	for _, c := range []struct {
		name         string
		ours, theirs netip.Addr
		options      rig.Options
	}{
		{"IPv4", n.IPv4, g.IPv4, rig.Options{MTU: 1024}},
		{"IPv6", n.IPv6, g.IPv6, rig.Options{MTU: 4096, Registered: true}},
	} {
		meet := func(t *testing.T, typ verbs.QPType) duo {
			o := c.options
			o.GID, o.Size, o.QP.Type = c.ours, regionSize, typ
			return newDuo(t, n, g, c.theirs, o)
		}
		t.Run("RC over "+c.name, func(t *testing.T) {
			d := meet(t, verbs.RC)
			d.messages(t, sizes...)
			d.reads(t, sizes...)
			d.atomics(t)
		})
		t.Run("UC over "+c.name, func(t *testing.T) { meet(t, verbs.UC).messages(t, 0, 1, 33, 1024, 1025, 16<<10) })
		t.Run("UD over "+c.name, func(t *testing.T) { meet(t, verbs.UD).datagrams(t, 0, 1, 33, 1024, 4096) })
		t.Run("refusals over "+c.name, func(t *testing.T) {
			meet(t, verbs.RC).weAreRefused()
			meet(t, verbs.RC).weRefuse(t)
		})
	}
	t.Run("ibv_rc_pingpong", func(t *testing.T) {
		start := func(args ...string) *testhost.Process { return n.client(t, "examples/pingpong", args...) }
		pingpongWithStock(t, g, start, n.IPv4, g.IPv4, "-g", strconv.Itoa(testhost.GuestGIDIPv4))
	})
	t.Run("VLAN", func(t *testing.T) { testVLAN(t, g) })
	t.Run("two workers on four queues", func(t *testing.T) { testWorkersInGuest(t, g) })
	if testhost.OnUDP() {
		n.AwaitCounter(t, "drop_icrc", 0)
		t.Run("WireGuard over a bond", func(t *testing.T) { testWireGuard(t, g) })
	}
}

// A duo is a QP of rxed and one of Soft-RoCE that talk to each other.
type duo struct {
	ours   *rig.End
	theirs *testhost.Peer
}

func newDuo(t *testing.T, n node, g *testhost.Guest, gid netip.Addr, o rig.Options) duo {
	t.Helper()
	const nearWrap = 0xfffff0
	typ := map[verbs.QPType]testhost.QPType{verbs.RC: testhost.RC, verbs.UC: testhost.UC, verbs.UD: testhost.UD}[o.QP.Type]
	d := duo{
		ours:   rig.NewEnd(t, n.Open(t), o),
		theirs: g.NewPeer(t, testhost.PeerOptions{Type: typ, GID: gid, PSN: nearWrap, QKey: rig.QKey}),
	}
	local := d.ours.Endpoint()
	d.theirs.Connect(t, testhost.Endpoint{GID: local.GID, QPN: uint32(local.QPN), PSN: uint32(local.PSN)},
		testhost.Path{MTU: int(o.MTU), Timeout: 18})
	if o.QP.Type != verbs.UD {
		d.ours.ConnectTo(verbs.Endpoint{GID: gid, QPN: verbs.QPN(d.theirs.QPN), PSN: nearWrap})
	}
	return d
}

func (d duo) theirMemory() verbs.Remote {
	return verbs.Remote{Addr: d.theirs.Addr, Key: verbs.Key(d.theirs.RKey)}
}

// aimedAtUs points a request of theirs at our region.
func (d duo) aimedAtUs(r testhost.Request) testhost.Request {
	r.RemoteAddr, r.RKey = d.ours.MR.Remote().Addr, uint32(d.ours.MR.Key())
	return r
}

func (d duo) theyDo(t *testing.T, r testhost.Request) {
	t.Helper()
	d.theirs.Post(t, d.aimedAtUs(r))
	d.theirs.Complete(t, 1)
}

// A messageKind is a SEND or WRITE in the words of both ends.
type messageKind struct {
	ours       verbs.Op
	theirs     testhost.Op
	write, imm bool
}

var messageKinds = []messageKind{
	{verbs.OpSend, testhost.OpSend, false, false},
	{verbs.OpSendImm, testhost.OpSendImm, false, true},
	{verbs.OpWrite, testhost.OpWrite, true, false},
	{verbs.OpWriteImm, testhost.OpWriteImm, true, true},
}

func (d duo) messages(t *testing.T, sizes ...int) {
	for _, size := range sizes {
		for i, kind := range messageKinds {
			t.Logf("%v of %d bytes", kind.ours, size)
			d.messageToThem(t, kind, size, uint32(size+2*i))
			d.messageToUs(t, kind, size, uint32(size+2*i+1))
		}
	}
}

// In both directions, an empty SEND shows that the plain WRITE before it has arrived.

func (d duo) messageToThem(t *testing.T, kind messageKind, size int, seed uint32) {
	data := d.ours.Fill(0, size, seed)
	d.theirs.PostRecv(t, testhost.Receive{ID: 1, Length: size})
	d.ours.Do(verbs.SendWR{Op: kind.ours, SGEs: d.ours.Range(0, size), Remote: d.theirMemory(), Imm: rig.Imm})
	want := testhost.Completion{Receive: true, ID: 1, Opcode: testhost.WCRecv, ByteLen: size}
	if kind.imm {
		want.HasImm, want.Imm = true, rig.Imm
	}
	if kind.write && kind.imm {
		want.Opcode = testhost.WCRecvWriteImm
	} else if kind.write {
		d.ours.Do(verbs.SendWR{Op: verbs.OpSend})
		want.ByteLen = 0
	}
	got := d.theirs.Next(t)
	got.SrcQP = 0
	if got != want { // The source is defined only for UD.
		t.Fatalf("\ngot  %+v\nwant %+v", got, want)
	}
	d.theirs.Expect(t, 0, data)
}

func (d duo) messageToUs(t *testing.T, kind messageKind, size int, seed uint32) {
	d.theirs.Fill(t, 0, size, seed)
	d.ours.Recv(1, 0, size)
	d.theyDo(t, testhost.Request{Op: kind.theirs, Length: size, Imm: rig.Imm})
	want := verbs.Completion{ID: 1, Op: verbs.CompletedRecv, Length: size}
	if kind.imm {
		want.Flags, want.Imm = verbs.WithImm, rig.Imm
	}
	if kind.write && kind.imm {
		want.Op = verbs.CompletedRecvWriteImm
	} else if kind.write {
		d.theyDo(t, testhost.Request{Op: testhost.OpSend})
		want.Length = 0
	}
	d.ours.Expect(want)
	d.ours.ExpectBytes(0, testhost.Pattern(size, seed))
}

func (d duo) reads(t *testing.T, sizes ...int) {
	for _, size := range sizes {
		t.Logf("READ of %d bytes", size)
		seed := uint32(size + 100)
		d.theirs.Fill(t, 0, size, seed)
		d.ours.Post(verbs.SendWR{Op: verbs.OpRead, SGEs: d.ours.Range(0, size), Remote: d.theirMemory()})
		d.ours.Expect(verbs.Completion{Op: verbs.CompletedRead, Length: size})
		d.ours.ExpectBytes(0, testhost.Pattern(size, seed))

		data := d.ours.Fill(0, size, ^seed)
		d.theyDo(t, testhost.Request{Op: testhost.OpRead, Length: size})
		d.theirs.Expect(t, 0, data)
	}
}

// atomics adds, fails to swap, and swaps. The word is at 0, and what each finds goes behind it.
func (d duo) atomics(t *testing.T) {
	const start, add, swapped = 0x0102030405060708, 1<<32 + 9, 1<<63 + 5
	d.theirs.SetWord(t, 0, start)
	copy(d.ours.MR.Bytes(), rig.Word(start))

	there := d.theirMemory()
	d.ours.Do(verbs.SendWR{Op: verbs.OpFetchAdd, SGEs: d.ours.Range(8, 8), Remote: there, Operand: add})
	d.ours.Do(verbs.SendWR{Op: verbs.OpCompareSwap, SGEs: d.ours.Range(16, 8), Remote: there, Compare: start, Operand: 1})
	d.ours.Do(verbs.SendWR{Op: verbs.OpCompareSwap, SGEs: d.ours.Range(24, 8), Remote: there, Compare: start + add, Operand: swapped})
	d.theyDo(t, testhost.Request{Op: testhost.OpFetchAdd, Offset: 8, Add: add})
	d.theyDo(t, testhost.Request{Op: testhost.OpCompareSwap, Offset: 16, Compare: start, Swap: 1})
	d.theyDo(t, testhost.Request{Op: testhost.OpCompareSwap, Offset: 24, Compare: start + add, Swap: swapped})

	for i, want := range []uint64{swapped, start, start + add, start + add} {
		d.ours.ExpectBytes(8*i, rig.Word(want))
		d.theirs.Expect(t, 8*i, rig.Word(want))
	}
}

func (d duo) datagrams(t *testing.T, sizes ...int) {
	to := d.ours.Destination(d.theirs.GID, verbs.QPN(d.theirs.QPN))
	flags := verbs.WithGRH | verbs.WithImm
	if d.theirs.GID.Is6() {
		flags |= verbs.WithIPv6
	}
	for _, size := range sizes {
		whole, seed := verbs.GRHSize+size, uint32(size)
		data := d.ours.Fill(0, size, seed)
		d.theirs.PostRecv(t, testhost.Receive{Length: whole})
		d.ours.Do(verbs.SendWR{Op: verbs.OpSend, SGEs: d.ours.Range(0, size), To: to})
		want := testhost.Completion{Receive: true, Opcode: testhost.WCRecv, ByteLen: whole, SrcQP: uint32(d.ours.QP.QPN())}
		if got := d.theirs.Next(t); got != want {
			t.Fatalf("\ngot  %+v\nwant %+v", got, want)
		}
		d.theirs.Expect(t, verbs.GRHSize, data)

		d.theirs.Fill(t, 0, size, ^seed)
		d.ours.Recv(0, 0, whole)
		d.theyDo(t, testhost.Request{Op: testhost.OpSendImm, Length: size, Imm: rig.Imm})
		d.ours.Expect(verbs.Completion{Op: verbs.CompletedRecv, Length: whole, Flags: flags, Imm: rig.Imm, SrcQP: to.QPN})
		d.ours.ExpectBytes(verbs.GRHSize, testhost.Pattern(size, ^seed))
		if back := verbs.ReplyPath([verbs.GRHSize]byte(d.ours.MR.Bytes())); back.Dest != d.theirs.GID {
			t.Errorf("the header area names %v as the sender, want %v", back.Dest, d.theirs.GID)
		}
	}
}

func (d duo) weAreRefused() {
	wrong := d.theirMemory()
	wrong.Key ^= 1
	d.ours.Fails(verbs.SendWR{Op: verbs.OpWrite, Inline: []byte("no"), Remote: wrong}, verbs.StatusRemoteAccess)
}

func (d duo) weRefuse(t *testing.T) {
	request := d.aimedAtUs(testhost.Request{Op: testhost.OpWrite, Length: 8})
	request.RKey ^= 1
	d.theirs.Post(t, request)
	if got := d.theirs.Next(t); got.Status != testhost.WCRemoteAccess {
		t.Errorf("a wrong key gave %v", got.Status)
	}
}

const roundTrips = 20

// pingpongWithStock runs the example, which start starts, as the client of ibv_rc_pingpong and
// then as its server.
func pingpongWithStock(t *testing.T, g *testhost.Guest, start func(...string) *testhost.Process, ours, theirs netip.Addr, stockFlags ...string) {
	t.Helper()
	count := strconv.Itoa(roundTrips)
	stockFlags = append(stockFlags, "--events", "-n", count)

	stock := g.Start(t, "ibv_rc_pingpong", append(stockFlags, "-p", "18515")...)
	g.WaitListening(t, 18515)
	rig.Mentions(t, start("-n", count, theirs.String()).Success(t), count+" round trips of 4096 bytes")
	rig.Mentions(t, stock.Success(t), count+" iters")

	server := start("-n", count, "-p", "18516")
	server.WaitFor(t, "waiting for a client")
	rig.Mentions(t, g.Run(t, "ibv_rc_pingpong", append(stockFlags, "-p", "18516", ours.String())...), count+" iters")
	rig.Mentions(t, server.Success(t), count+" round trips of 4096 bytes")
}

// A guestNode is a network namespace in the guest, in which rxed runs.
type guestNode struct {
	guest *testhost.Guest
	name  string
}

func startGuestNode(t *testing.T, g *testhost.Guest, namespace string, flags ...string) guestNode {
	t.Helper()
	n := guestNode{g, namespace}
	n.start(t, testhost.BuildPlain(t, "cmd/rxed"), append([]string{"--iface", "eth0", "--link", byLink("xdp", "udp")}, flags...)...).WaitFor(t, `\bready\b`)
	return n
}

func (n guestNode) start(t *testing.T, program string, args ...string) *testhost.Process {
	t.Helper()
	p := n.guest.Start(t, "ip", append([]string{"netns", "exec", n.name, "env", "RXED_SOCKET=/run/" + n.name + ".sock", program}, args...)...)
	p.Timeout = 3 * testhost.Patience
	return p
}

// testVLAN runs rxed inside the guest, because only the guest's kernel is sure to have VLANs.
func testVLAN(t *testing.T, g *testhost.Guest) {
	ours, theirs := netip.MustParseAddr("198.51.100.2"), netip.MustParseAddr("198.51.100.1")
	g.Shell(t, fmt.Sprintf(`
		ip netns add vlan
		ip link add trunk up type veth peer name eth0 netns vlan
		ip link add link trunk name tagged up type vlan id 7
		ip addr add %v/24 dev tagged
		rdma link add rxe1 type rxe netdev trunk
		ip -n vlan link set eth0 up
		ip -n vlan link add link eth0 name tagged up type vlan id 7
		ip -n vlan addr add %v/24 dev tagged`, theirs, ours))
	var index string
	testhost.Eventually(t, "Soft-RoCE to list the VLAN's address", func() bool {
		index = g.Shell(t, `cd /sys/class/infiniband/rxe1/ports/1/gids; grep -l ffff:c633:6401 ? || true`)
		return index != ""
	})
	n := startGuestNode(t, g, "vlan")
	start := func(args ...string) *testhost.Process {
		return n.start(t, testhost.BuildPlain(t, "examples/pingpong"), args...)
	}
	pingpongWithStock(t, g, start, ours, theirs, "-d", "rxe1", "-g", strings.TrimSpace(index))

	// Linux would take our packets without a tag too, but would not count them here.
	text := g.Run(t, "cat", "/sys/class/net/tagged/statistics/rx_bytes")
	if got, want := rig.Must(strconv.Atoi(strings.TrimSpace(text)))(t), 2*roundTrips*4096; got < want {
		t.Errorf("%d bytes had the tag, want at least %d", got, want)
	}
}
