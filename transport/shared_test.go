package transport_test

import (
	"testing"

	"github.com/rxed/rxed/internal/test/fakenic"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

func newSRQ(receives ...transport.ReceiveRequest) *fakenic.ReceiveQueue {
	q := new(fakenic.ReceiveQueue)
	q.Post(receives...)
	return q
}

func TestSRQEntryIsHeldUntilItsMessageEnds(t *testing.T) {
	srq := newSRQ(receive(1), receive(2))
	a, b := newScript(t, config(fakenic.WithSRQ(srq))), newScript(t, config(fakenic.WithSRQ(srq)))
	a.Inject(sendFirst(0, aaa))
	b.Inject(sendOnly(0, "b"), sendOnly(1, "one too many"))
	b.Expect(nak(1, rnrNAK).msn(1))
	a.Inject(sendLast(1, "a"))
	a.ExpectOn(&srq.CQ, received(2, 1), received(1, mtu+1))
}

func TestLastWQEComesOnceAndSRQKeepsItsReceives(t *testing.T) {
	lastWQE := event(ib.EventLastWQE, ib.CauseNone)
	srq := newSRQ(receive(1), receive(2))
	idle := newScript(t, config(fakenic.WithSRQ(srq)))
	idle.MoveTo(ib.StateError)
	idle.MoveTo(ib.StateError)
	idle.ExpectEvents(lastWQE)
	idle.ExpectOn(&srq.CQ)

	busy := newScript(t, config(fakenic.WithSRQ(srq)))
	busy.Inject(sendFirst(0, aaa))
	busy.Fail(ib.CauseCQOverrun)
	busy.ExpectOn(&srq.CQ, flushed(1, ib.CompletedRecv, ib.CauseCQOverrun))
	busy.ExpectEvents(event(ib.EventQPFatal, ib.CauseCQOverrun), lastWQE)
	if srq.Len() != 1 {
		t.Errorf("the SRQ has %d receives left, want 1", srq.Len())
	}
}

func TestXRCNamesTheSRQInEveryRequestPacket(t *testing.T) {
	s := newScript(t, qpType(ib.XRCInitiator))
	s.Post(send(1, aaa+bbb+"c").srq(0xabcdef), wr(2, ib.OpRead, 1).srq(0xff000007)) // Reserved bits stay 0.
	s.Expect(sendFirst(0, aaa).srq(0xabcdef), sendMiddle(1, bbb).srq(0xabcdef), sendLast(2, "c").srq(0xabcdef), readRequest(3, 0, 1).srq(7))
	s.Inject(readOnly(3, "x"))
	s.ExpectSends(sent(1, 2*mtu+1), done(2, ib.CompletedRead, 1))
}

func TestXRCDeliversToTheNamedSRQ(t *testing.T) {
	five, six := newSRQ(receive(1)), newSRQ(receive(2))
	s := newScript(t, qpType(ib.XRCTarget), config(fakenic.WithXRCDomain(map[ib.SRQN]*fakenic.ReceiveQueue{5: five, 6: six})))
	s.Inject(sendOnly(0, "six").srq(6), sendOnly(1, "five").srq(5), sendOnly(2, "empty").srq(6))
	s.Expect(nak(2, rnrNAK).msn(2))
	s.ExpectOn(&five.CQ, received(1, 4).from(5))
	s.ExpectOn(&six.CQ, received(2, 3).from(6))
}

func TestXRCChecksKeysInTheSRQsProtectionDomain(t *testing.T) {
	var memory fakenic.Memory
	region, srq := memory.Register([]byte("theirs")), newSRQ()
	s := newScript(t, qpType(ib.XRCTarget), config(func(c *transport.Config) {
		c.FindSRQ = func(ib.SRQN) (transport.ReceiveQueue, transport.Memory, ib.Cause) { return srq, &memory, ib.CauseNone }
	}))
	read := readRequest(0, 0, 6).key(region.Key)
	read.Addr = region.Addr
	s.Inject(read, readRequest(1, 0, 6))
	s.Expect(readOnly(0, "theirs").msn(1), nak(1, wire.NAKRemoteAccess).msn(1))
}

func TestXRCViolationInMidSendFlushesTheReceiveInUse(t *testing.T) {
	for cause, srq := range map[ib.Cause]ib.SRQN{ib.CauseXRCSRQChanged: 6, ib.CauseXRCNoSRQ: 5} {
		five := newSRQ(receive(1), receive(2))
		domain := map[ib.SRQN]*fakenic.ReceiveQueue{5: five, 6: newSRQ(receive(3))}
		s := newScript(t, qpType(ib.XRCTarget), config(fakenic.WithXRCDomain(domain)))
		s.Inject(sendFirst(0, aaa).srq(5))
		domain[5] = newSRQ(receive(4)) // The number is given to a new SRQ.
		s.Inject(sendLast(1, "b").srq(srq))
		s.Expect(nak(1, wire.NAKInvalidRequest))
		s.ExpectEvents(event(ib.EventQPAccessError, cause))
		s.ExpectOn(&five.CQ, flushed(1, ib.CompletedRecv, cause).from(5))
		s.ExpectCount("xrc_invalid_srq", 1)
	}
}
