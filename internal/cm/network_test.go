package cm

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

var (
	clientIP      = netip.MustParseAddr("192.0.2.2")
	serverAddress = netip.MustParseAddrPort("192.0.2.1:7174")
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

// A datagram has the path that its receiver sees.
type datagram struct {
	path Path
	mad  *MAD
}

// A network holds managers in virtual time. What they send waits in a queue until the test acts.
type network struct {
	t              testing.TB
	seed           uint64
	now            transport.Time
	hosts          []*host
	ends           []*end
	queue, history []datagram
}

func newNetwork(t testing.TB, seed uint64) *network { return &network{t: t, seed: seed} }

func twoHosts(t testing.TB) (n *network, client, server *host) {
	n = newNetwork(t, 1)
	return n, n.addHost(clientIP.String()), n.addHost(serverAddress.Addr().String())
}

type host struct {
	*Manager
	net *network
	ip  netip.Addr
	mtu ib.MTU
}

func (n *network) addHost(ip string) *host {
	h, number := &host{net: n, ip: netip.MustParseAddr(ip), mtu: 1024}, uint64(len(n.hosts)+1)
	h.Manager = New(h, number, rand.NewPCG(n.seed, number))
	n.hosts = append(n.hosts, h)
	return h
}

func (h *host) IsLocal(ip netip.Addr) bool { return ip == h.ip }
func (h *host) MTU(Path) ib.MTU            { return h.mtu }

func (h *host) Send(p Path, mad *MAD) {
	d := datagram{Path{p.Remote, p.Local}, mad}
	h.net.queue, h.net.history = append(h.net.queue, d), append(h.net.history, d)
}

func (n *network) deliver(d datagram) {
	for _, h := range n.hosts {
		if h.ip == d.path.Local {
			h.Handle(n.now, d.path, d.mad)
		}
	}
}

// pop takes the one message that is under way.
func (n *network) pop(want kind) datagram {
	n.t.Helper()
	equal(n.t, len(n.queue), 1)
	d := n.queue[0]
	n.queue = nil
	msg, _ := decode(d.mad)
	equal(n.t, msg.kind, want)
	return d
}

// pass requires that these messages follow one another, and delivers them.
func (n *network) pass(kinds ...kind) {
	n.t.Helper()
	for _, k := range kinds {
		n.deliver(n.pop(k))
	}
}

// flush delivers all messages, and the answers to them.
func (n *network) flush() {
	for len(n.queue) > 0 {
		d := n.queue[0]
		n.queue = n.queue[1:]
		n.deliver(d)
	}
}

func (n *network) deadline() transport.Time {
	due := transport.Never
	for _, h := range n.hosts {
		due = min(due, h.Deadline())
	}
	return due
}

// tick moves on to the next timer, if there is one.
func (n *network) tick() bool {
	due := n.deadline()
	if due == transport.Never {
		return false
	}
	n.now = due
	for _, h := range n.hosts {
		h.Expire(n.now)
	}
	return true
}

// finish closes every ID and requires that nothing is left.
func (n *network) finish() {
	n.t.Helper()
	for _, e := range n.ends {
		e.close()
	}
	for start := n.now; len(n.queue) > 0 || n.tick(); n.flush() {
		if n.now.Sub(start) > time.Hour {
			n.t.Fatal("the managers never come to rest")
		}
	}
	for _, h := range n.hosts {
		if left := [...]int{h.Size(), len(h.byRemote), len(h.byQP), h.orphans}; left != [len(left)]int{} {
			n.t.Fatalf("%v still has %v ports and IDs, peers' IDs, peers' QPs and orphans", h.ip, left)
		}
	}
}

// An end is an ID with its client.
type end struct {
	*ID
	host   *host
	qpn    ib.QPN
	events []abi.CMEvent
	gone   bool
}

func (h *host) blankEnd() *end {
	e := &end{host: h, qpn: ib.QPN(100 + len(h.net.ends))}
	h.net.ends = append(h.net.ends, e)
	return e
}

func (e *end) record(event abi.CMEvent) { e.events = append(e.events, event) }

func (h *host) newEnd(t ib.QPType) *end {
	space := abi.CMSpaceIB
	switch t {
	case ib.RC:
		space = abi.CMSpaceTCP
	case ib.UD:
		space = abi.CMSpaceUDP
	default:
	}
	e := h.blankEnd()
	id, err := h.NewID(space, t, e.record)
	check(h.net.t, err)
	e.ID = id
	return e
}

func (e *end) close() {
	if !e.gone && e.ID != nil {
		e.Close(e.host.net.now)
	}
	e.gone = true
}

func (e *end) listenOn(address netip.AddrPort, backlog uint32) *end {
	check(e.host.net.t, errors.Join(e.Bind(address), e.Listen(backlog)))
	return e
}

func (h *host) listen(address netip.AddrPort, backlog uint32) *end {
	return h.newEnd(ib.RC).listenOn(address, backlog)
}

// params offers the end's QP, and repeats its number in the private data.
func (e *end) params() *abi.CMParams {
	p := &abi.CMParams{QPN: e.qpn, MaxReads: 2, MaxPeerReads: 3, RetryCount: 5, RNRRetry: uint8(e.qpn % 8), DataLength: 2}
	p.Data[0], p.Data[1] = byte(e.qpn>>8), byte(e.qpn)
	return p
}

func senderOf(e abi.CMEvent) ib.QPN { return ib.QPN(e.Params.Data[0])<<8 | ib.QPN(e.Params.Data[1]) }

func (h *host) resolve(t ib.QPType, to netip.AddrPort) *end {
	e := h.newEnd(t)
	check(h.net.t, errors.Join(e.Bind(netip.AddrPortFrom(h.ip, 0)), e.ResolveAddr(to)))
	e.Resolved(h.ip, Path{h.ip, to.Addr()}, nil)
	check(h.net.t, e.ResolveRoute())
	e.expect(abi.CMAddrResolved, abi.CMRouteResolved)
	return e
}

func (h *host) dial(t ib.QPType, to netip.AddrPort) *end {
	e := h.resolve(t, to)
	check(h.net.t, e.Connect(h.net.now, e.params()))
	return e
}

func (e *end) tryTake(request abi.CMEvent) (_ *end, err error) {
	taker := e.host.blankEnd()
	taker.ID, err = e.Take(e.host.net.now, request.Request, taker.record)
	return taker, err
}

func (e *end) take() *end {
	e.host.net.t.Helper()
	taker, err := e.tryTake(e.expect(abi.CMConnectRequest))
	check(e.host.net.t, err)
	return taker
}

func (e *end) accept() { check(e.host.net.t, e.Accept(e.host.net.now, e.params())) }

// expect requires exactly these new events, and returns the last.
func (e *end) expect(want ...abi.CMEventType) (last abi.CMEvent) {
	e.host.net.t.Helper()
	var got []abi.CMEventType
	for _, last = range e.events {
		got = append(got, last.Type)
	}
	e.events = nil
	if !slices.Equal(got, want) {
		e.host.net.t.Fatalf("got the events %v, want %v", got, want)
	}
	return last
}

func (e *end) attr(to ib.QPState) abi.QPAttr {
	a, _, err := e.QPAttr(to)
	check(e.host.net.t, err)
	return a
}

func (e *end) expectAttr(to ib.QPState, ok func(abi.QPAttr) bool) {
	e.host.net.t.Helper()
	if a := e.attr(to); !ok(a) {
		e.host.net.t.Fatalf("wrong attributes for %v: %+v", to, a)
	}
}

// agree requires that two QPs with the ends' attributes could talk to each other.
func agree(t testing.TB, a, b *end) {
	t.Helper()
	for _, pair := range [][2]*end{{a, b}, {b, a}} {
		from, to := pair[0], pair[1]
		equal(t, from.attr(ib.StateRTR).DestQP, to.qpn)
		equal(t, from.attr(ib.StateRTR).MTU, to.attr(ib.StateRTR).MTU)
		equal(t, from.attr(ib.StateRTS).SendPSN, to.attr(ib.StateRTR).RecvPSN)
		equal(t, from.Info().Remote, to.Info().Local)
	}
}
