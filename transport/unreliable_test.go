package transport_test

import (
	"strings"
	"testing"
	"time"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

func TestUCSendCompletesWhenItsLastPacketIsOut(t *testing.T) {
	s := newScript(t, qpType(ib.UC), firstPSN(0xffffff))
	s.Post(send(1, aaa+"b"))
	s.ExpectNext(sendFirst(0xffffff, aaa))
	s.ExpectSends()
	s.ExpectNext(sendLast(0, "b"))
	s.ExpectSends(sent(1, mtu+1))
	s.ExpectQuiet(time.Hour)
}

func TestUCLosesOnlyTheBrokenMessage(t *testing.T) {
	for name, broken := range map[string][]packet{
		"lost FIRST":     {sendMiddle(1, aaa), sendLast(2, "a")},
		"lost MIDDLE":    {sendFirst(0, aaa), sendLast(2, "a")},
		"late MIDDLE":    {sendFirst(0, aaa), sendLast(2, "a"), sendMiddle(1, aaa), sendLast(2, "a")},
		"lost LAST":      {sendFirst(0, aaa), sendMiddle(1, aaa)},
		"opcode changes": {sendFirst(0, aaa), writeLast(1, "a")},
		"short FIRST":    {sendFirst(0, "a"), sendLast(1, "a")},
		"too long":       {sendFirst(0, aaa), sendMiddle(1, aaa), sendMiddle(2, aaa), sendMiddle(3, aaa), sendLast(4, "a")},
		"bad key":        {pkt(wire.WriteOnlyImm, 0, "a").at(0, 1).key(badKey)},
		"READ":           {readRequest(0, 0, 1)},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, qpType(ib.UC), postedReceives(2))
			s.Inject(broken...)
			s.Inject(sendFirst(77, bbb), sendLast(78, "c")) // Its PSN is adopted, and the receive used again.
			s.ExpectReceives(received(1, mtu+1))
			s.ExpectMemory(slot(1), bbb+"c")
			s.ExpectQuiet(time.Hour)
			s.ExpectState(ib.StateRTS)
			if s.Counters()["drop_unreliable"] == 0 {
				t.Error("the drop was not counted")
			}
		})
	}
}

func TestUnreliableMessageWithoutReceiveIsDropped(t *testing.T) {
	for _, service := range []ib.QPType{ib.UC, ib.UD} {
		s := newScript(t, qpType(service))
		s.Inject(sendOnly(0, "a"))
		s.PostReceive(receive(1))
		s.ExpectQuiet(time.Hour)
		s.ExpectCount("drop_unreliable", 1)
		s.ExpectState(ib.StateRTS)
	}
}

func TestUnreliableQPFailsOnBadReceive(t *testing.T) {
	for _, service := range []ib.QPType{ib.UC, ib.UD} {
		s := newScript(t, qpType(service))
		s.PostReceive(receiveInto(1, span(0, 100), badElement), receive(2))
		s.Inject(sendOnly(0, "a"))
		s.Expect()
		s.ExpectReceives(failed(1, ib.CompletedRecv, ib.StatusLocalProtection, ib.CauseLocalKey), flushed(2, ib.CompletedRecv, ib.CauseLocalKey))
		s.ExpectState(ib.StateError)
	}
}

func TestSendErrorOnUnreliableQPStopsOnlySends(t *testing.T) {
	for _, c := range []struct {
		service ib.QPType
		work    work
		want    completion
	}{
		{ib.UC, wr(1, ib.OpRead, 8), failed(1, ib.CompletedRead, ib.StatusLocalQPOperation, ib.CauseUnsupportedOp)},
		{ib.UC, wr(1, ib.OpSendInvalidate, 8), failed(1, ib.CompletedSend, ib.StatusLocalQPOperation, ib.CauseUnsupportedOp)},
		{ib.UC, wr(1, ib.OpWrite, 0).local(badElement), failed(1, ib.CompletedWrite, ib.StatusLocalProtection, ib.CauseLocalKey)},
		{ib.UD, wr(1, ib.OpWrite, 8), failed(1, ib.CompletedWrite, ib.StatusLocalQPOperation, ib.CauseUnsupportedOp)},
		{ib.UD, bind(1, 0x7701, 8), failed(1, ib.CompletedBindWindow, ib.StatusLocalQPOperation, ib.CauseUnsupportedOp)},
		{ib.UD, wr(1, ib.OpSend, 4097), failed(1, ib.CompletedSend, ib.StatusLocalLength, ib.CauseMessageTooLong)},
	} {
		s := newScript(t, qpType(c.service), postedReceives(1))
		s.Post(c.work, send(2, "a"))
		s.Expect()
		s.Post(send(3, "b"))
		s.ExpectSends(c.want, flushed(2, ib.CompletedSend, c.want.Cause), flushed(3, ib.CompletedSend, c.want.Cause))
		s.ExpectState(ib.StateSQE)
		s.Inject(sendOnly(0, "ping"))
		if got := s.Receives.Poll(); len(got) != 1 || got[0].Status != ib.StatusSuccess {
			t.Errorf("%v in SQE received %+v", c.service, got)
		}
		s.MoveTo(ib.StateRTS)
		s.Post(send(4, "c"))
		s.Expect(sendOnly(0, "c"))
		s.ExpectSends(sent(4, 1))
	}
}

func TestDatagramIsOnePacketWithItsQKey(t *testing.T) {
	s, largest := newScript(t, qpType(ib.UD)), strings.Repeat("x", 4096)
	elsewhere, want := send(3, "c"), sendOnly(2, "c")
	elsewhere.DestQP, want.DestQP = ib.MulticastQPN, ib.MulticastQPN
	s.Post(send(1, largest).qkey(7), wr(2, ib.OpSendImm, 0).imm(9).qkey(1<<31|7), elsewhere)
	s.Expect(sendOnly(0, largest).qkey(7), pkt(wire.SendOnlyImm, 1, "").imm(9).qkey(qkey), want)
	s.ExpectSends(sent(1, 4096), sent(2, 0), sent(3, 1))
	s.ExpectQuiet(time.Hour)
}

func TestDatagramFollowsItsHeaderArea(t *testing.T) {
	s := newScript(t, qpType(ib.UD), postedReceives(2))
	s.Store(slot(1), strings.Repeat("\x66", 64)) // Left there, it would pass for IPv6.
	datagram := sendOnly(1234, "ping")           // Any PSN will do.
	datagram.SrcQP = 0x99
	s.Inject(datagram)
	s.ExpectReceives(received(1, 44).from(0x99).with(ib.WithGRH, 0))
	s.ExpectMemory(slot(1), strings.Repeat("\x00", 20)+string(s.envelope.IP)+"ping\x66")

	s.ArriveFrom("2001:db8::1")
	s.Inject(pkt(wire.SendOnlyImm, 0, "").imm(7))
	s.ExpectReceives(received(2, 40).with(ib.WithGRH|ib.WithIPv6|ib.WithImm, 7))
	s.ExpectMemory(slot(2), string(s.envelope.IP))
	s.ExpectQuiet(time.Hour)
}

func TestDatagramThatDoesNotFitOrMatchKeepsTheReceive(t *testing.T) {
	s := newScript(t, qpType(ib.UD))
	s.PostReceive(transport.ReceiveRequest{ID: 1, SGEs: []ib.SGE{span(0, 40), span(100, 4)}})
	s.Inject(sendOnly(0, "ping!"), sendOnly(0, "pong").qkey(qkey+1), sendOnly(0, "ping"))
	s.ExpectReceives(received(1, 44).with(ib.WithGRH, 0))
	s.ExpectMemory(100, "ping")
	s.ExpectCount("drop_unreliable", 1)
	s.ExpectCount("drop_qkey", 1)
}
