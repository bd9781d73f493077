package nic

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

var crowdedHost, otherHost = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")

// A lineBench runs the turns of QPs that never run out of SENDs, and whose packets go nowhere.
type lineBench struct {
	worker
	t *testing.T
}

func (b *lineBench) connect(to netip.Addr) *qp {
	q := &qp{engine: transport.New(transport.Config{Type: ib.RC, Send: endlessSends{}, Observer: endlessSends{}, Counters: &b.transportCounters})}
	for i, mask := range []ib.AttrMask{
		ib.AttrPort | ib.AttrPKeyIndex | ib.AttrAccess,
		ib.AttrPath | ib.AttrMTU | ib.AttrDestQPN | ib.AttrRecvPSN | ib.AttrMaxPeerReads | ib.AttrMinRNRTimer,
		ib.AttrSendPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads,
	} {
		if err := q.engine.Modify(&transport.Attr{State: ib.StateInit + ib.QPState(i), MTU: 256}, ib.AttrState|mask); err != nil {
			b.t.Fatal(err)
		}
	}
	b.joinPeer(q, to)
	return q
}

func (b *lineBench) expectTurn(q *qp, want int) {
	b.t.Helper()
	q.beginTurn()
	sent := 0
	for sent < turn && q.engine.Transmit(0, b.discard[:]) > 0 {
		sent++
	}
	if b.endTurn(q); sent != want {
		b.t.Fatalf("the QP sent %d packets, want %d", sent, want)
	}
}

// acknowledge answers the first turn of a QP.
func (b *lineBench) acknowledge(q *qp) {
	q.engine.Handle(0, &wire.Envelope{}, &wire.Packet{Opcode: wire.Acknowledge, PKey: wire.DefaultPKey, PSN: turn - 1, Syndrome: wire.ACK})
	q.account()
}

func (b *lineBench) expectAdmitted(want ...*qp) {
	b.t.Helper()
	var got []*qp
	for b.admit(); !b.ready.empty(); {
		got = append(got, b.ready.pop())
	}
	if !slices.Equal(got, want) {
		b.t.Fatalf("admitted %v, want %v", got, want)
	}
}

// newLine returns QPs that have spent a host's budget, a turn each, and three that wait.
func newLine(t *testing.T) (b *lineBench, spenders, line []*qp) {
	b = &lineBench{worker{peers: map[netip.Addr]*peer{}}, t}
	for i := range peerBudget / turn {
		spenders = append(spenders, b.connect(crowdedHost))
		b.expectTurn(spenders[i], turn)
	}
	for i := range 3 {
		line = append(line, b.connect(crowdedHost))
		b.expectTurn(line[i], 0)
	}
	return b, spenders, line
}

func TestLineMovesInOrderAsRoomComes(t *testing.T) {
	b, spenders, line := newLine(t)
	b.expectTurn(line[0], 0) // It keeps its one place.
	b.expectAdmitted()

	b.acknowledge(spenders[0])
	b.expectTurn(spenders[0], 0) // The room that it made goes to those who wait.
	b.expectAdmitted(line[0])
	b.expectAdmitted() // That room is promised.
	b.expectTurn(line[0], turn)
	b.expectAdmitted()

	for _, q := range spenders[1:5] {
		b.acknowledge(q)
	}
	b.expectAdmitted(line[1], line[2], spenders[0])
	if len(b.crowded) != 0 {
		t.Error("the host is still listed as crowded")
	}
}

func TestEachHostHasItsOwnBudget(t *testing.T) {
	b, _, _ := newLine(t)
	b.expectTurn(b.connect(otherHost), turn)
}

func TestQPThatLeavesGivesUpItsPlaceAndItsRoom(t *testing.T) {
	b, spenders, line := newLine(t)
	b.leavePeer(line[0])
	b.leavePeer(spenders[0])
	b.expectAdmitted(line[1])
	b.leavePeer(line[1])
	b.expectAdmitted(line[2])

	host := b.peers[crowdedHost]
	for _, q := range slices.Concat(spenders, line) {
		b.leavePeer(q)
	}
	if b.expectAdmitted(); len(b.peers)+len(b.crowded)+host.inFlight+host.admitted != 0 {
		t.Errorf("%d hosts are left, %d of them crowded, and %+v", len(b.peers), len(b.crowded), host)
	}
}
