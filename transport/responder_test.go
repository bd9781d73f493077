package transport_test

import (
	"testing"
	"time"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// IBA C9-148.
func TestMSNCountsEachNewValidMessageOnce(t *testing.T) {
	s := newScript(t, postedReceives(1))
	s.Inject(writeFirst(0, 0, mtu+1, aaa).ackReq(true))
	s.Expect(ack(0).msn(0)) // Only the last packet counts.
	s.Inject(writeLast(1, "b"))
	s.Expect(ack(1).msn(1)) // A plain WRITE does, though it completes nothing.
	s.ExpectReceives()
	s.Inject(sendOnly(2, "ping"))
	s.Expect(ack(2).msn(2))
	s.Inject(readRequest(3, 0, mtu+1))
	s.Expect(readFirst(3, aaa).msn(3), readLast(4, "b").msn(3))
	s.Inject(fetchAdd(5, 512, 1))
	s.Expect(atomicAck(5, 0).msn(4))

	s.Inject(sendOnly(2, "ping")) // Duplicates of each kind.
	s.Expect(ack(2).msn(4))
	s.Inject(readRequest(4, mtu, 1), fetchAdd(5, 512, 1))
	s.Expect(readOnly(4, "b").msn(3), atomicAck(5, 0).msn(4))

	s.Inject(sendOnly(6, "no receive"))
	s.Expect(nak(6, rnrNAK).msn(4))
	s.Inject(writeOnly(6, 0, ""))
	s.Expect(ack(6).msn(5))
	s.Inject(writeOnly(7, 0, "x").key(badKey))
	s.Expect(nak(7, wire.NAKRemoteAccess).msn(5))
}

func TestOneACKCoversManyMessages(t *testing.T) {
	s := newScript(t, postedReceives(1))
	for psn := range ib.PSN(9) {
		s.Inject(writeOnly(psn, 0, "x"))
		s.Wait(time.Microsecond)
		s.ExpectUnprompted()
	}
	s.Inject(sendOnly(9, "ping"))
	s.ExpectReceives(received(1, 4)) // Delivery does not wait for the ACK.
	s.Wait(transport.MaxACKDelay)
	s.ExpectUnprompted(ack(9).msn(10))
	s.ExpectCount("sent_acks", 1)
	s.ExpectCount("acked_messages", 10)
}

func TestACKIsHeldFor20MicrosecondsAtMost(t *testing.T) {
	const bound, tick = 20 * time.Microsecond, 100 * time.Nanosecond
	for gap := tick; gap < 2*bound; gap += 7 * tick {
		s := newScript(t)
		var psn ib.PSN
		var waiting []transport.Time // When the packets came that are not yet acknowledged.
		for elapsed := time.Duration(0); elapsed < 10*bound; elapsed += tick {
			if elapsed%gap == 0 {
				s.Inject(writeOnly(psn, 0, "x"))
				psn, waiting = psn+1, append(waiting, s.now)
			}
			s.Wait(tick)
			if s.Busy() {
				s.ExpectUnprompted(ack(psn - 1).msn(ib.MSN(psn)))
				waiting = nil
			}
			if len(waiting) > 0 && s.now.Sub(waiting[0]) >= bound {
				t.Fatalf("with a request every %v, one has waited %v for its ACK", gap, bound)
			}
		}
	}
}

func TestRequesterThatWaitsIsAcknowledgedPromptly(t *testing.T) {
	s, held := newScript(t), 0
	for psn := range ib.PSN(1000) {
		s.Inject(writeOnly(psn, 0, "x"))
		if s.ACKDeadline().Sub(s.now) > time.Microsecond {
			held++
		}
		s.Wait(s.ACKDeadline().Sub(s.now))
		s.ExpectUnprompted(ack(psn).msn(ib.MSN(psn + 1)))
	}
	if held > 10 {
		t.Errorf("%d of 1000 ACKs were held, though that never gained anything", held)
	}
}

func TestOnlyAckReqDrawsAnACK(t *testing.T) {
	s := newScript(t)
	s.Inject(writeOnly(0, 0, "x").ackReq(false), writeFirst(1, 0, 3*mtu, aaa))
	s.ExpectQuiet(time.Second)
	s.Inject(writeMiddle(2, bbb).ackReq(true))
	s.Expect(ack(2).msn(1))
}

func TestResponsesLeaveInPSNOrder(t *testing.T) {
	s := newScript(t)
	s.Store(0, aaa+"b")
	s.Inject(writeOnly(0, 600, "x"), readRequest(1, 0, mtu+1), fetchAdd(3, 512, 1), writeOnly(4, 600, "y"))
	s.Expect(readFirst(1, aaa).msn(2), readLast(2, "b").msn(2), atomicAck(3, 0).msn(3), ack(4).msn(4))
	s.Inject(readRequest(5, 0, 1), writeOnly(6, 0, "x").key(badKey), writeOnly(6, 0, "z"))
	s.Expect(readOnly(5, "a").msn(5), nak(6, wire.NAKRemoteAccess).msn(5))
}

// IBA C9-105: a duplicate SEND is acknowledged again but not delivered again.
func TestDuplicateSendAcrossPSNWrap(t *testing.T) {
	s := newScript(t, firstPSN(0xffffff), postedReceives(2))
	s.Inject(sendOnly(0xffffff, "ping"))
	s.Expect(ack(0xffffff).msn(1))
	s.ExpectReceives(received(1, 4))
	s.Inject(sendOnly(0xffffff, "ping"))
	s.Expect(ack(0xffffff).msn(1))
	s.ExpectQuiet(time.Second)
	s.Inject(sendOnly(0, "pong"))
	s.Expect(ack(0).msn(2))
	s.ExpectReceives(received(2, 4))
}

func TestDuplicateWriteIsNotExecuted(t *testing.T) {
	s := newScript(t)
	s.Inject(writeOnly(0, 0, "old"), writeOnly(1, 0, "new"))
	s.Expect(ack(1).msn(2))
	s.Inject(writeOnly(0, 0, "old"))
	s.Expect(ack(1).msn(2))
	s.ExpectMemory(0, "new")
	s.ExpectCount("duplicate_request", 1)
}

func TestHalfOfAllPSNsAreDuplicates(t *testing.T) {
	s := newScript(t)
	s.Inject(writeOnly(1<<23, 0, "x"))
	s.Expect(ack(0xffffff))
	s.Inject(writeOnly(1<<23-1, 0, "x"))
	s.Expect(nak(0, wire.NAKSequence))
	s.ExpectMemory(0, "\x00")
}

func TestDuplicateReadLeavesOpenWriteAlone(t *testing.T) {
	s := newScript(t, firstPSN(20))
	s.Store(0, aaa+bbb+"c")
	read, first := readRequest(20, 0, 2*mtu+1), writeFirst(23, 1024, 2*mtu+1, ccc)
	response := []packet{readFirst(20, aaa).msn(1), readMiddle(21, bbb), readLast(22, "c").msn(1)}
	s.Inject(read, first)
	s.Expect(response...)
	s.Inject(read, first)
	s.Expect(response...)
	s.Inject(writeMiddle(24, bbb), writeLast(25, "a"))
	s.Expect(ack(25).msn(2))
	s.ExpectMemory(1024, ccc+bbb+"a")
}

func TestACKOfDuplicateStopsShortOfLaterRead(t *testing.T) {
	s := newScript(t, firstPSN(30))
	s.Inject(writeOnly(30, 0, "x"), readRequest(31, 0, 1))
	s.Expect(readOnly(31, "x").msn(2))
	s.Inject(writeOnly(30, 0, "x"))
	s.Expect(ack(30).msn(2))
}

func TestDuplicateReadIsReadAgainFromItsPSN(t *testing.T) {
	s := newScript(t, firstPSN(0xffffff))
	s.Store(0, aaa+aaa+"a")
	s.Inject(readRequest(0xffffff, 0, 2*mtu+1))
	s.Expect(readFirst(0xffffff, aaa).msn(1), readMiddle(0, aaa), readLast(1, "a").msn(1))
	s.Store(mtu, bbb+"c")
	s.Inject(readRequest(0, mtu, mtu+1))
	s.Expect(readFirst(0, bbb).msn(1), readLast(1, "c").msn(1))
}

func TestUnanswerableDuplicatesAreDropped(t *testing.T) {
	s := newScript(t, readDepth(1))
	s.Inject(fetchAdd(0, 512, 1))
	s.Expect(atomicAck(0, 0).msn(1))
	s.Inject(readRequest(1, 0, 2*mtu))
	s.Drain()
	s.Inject(
		fetchAdd(0, 512, 1), // Forgotten.
		fetchAdd(1, 512, 1), // Was a READ.
		readRequest(2, mtu, mtu+1),
		readRequest(2, 0, mtu),
		readRequest(2, mtu, mtu).key(badKey),
	)
	s.Expect()
	s.Memory.Revoke(key)
	s.Inject(readRequest(1, 0, 2*mtu))
	s.Expect()
	s.ExpectCount("drop_stale_duplicate", 6)
	s.ExpectMemory(512, word(1))
	s.ExpectState(ib.StateRTS)
}

func TestDuplicateAtomicGetsTheSavedValue(t *testing.T) {
	s := newScript(t)
	s.Store(8, word(5))
	for range 2 { // The first responses are lost.
		s.Inject(fetchAdd(0, 8, 1), compareSwap(1, 8, 5, 100), compareSwap(2, 8, 6, 5))
		s.Expect(atomicAck(0, 5).msn(1), atomicAck(1, 6).msn(2), atomicAck(2, 6).msn(3))
		s.ExpectMemory(8, word(5))
	}
}

func TestAtomicWriteIsAnsweredLikeAnEmptyRead(t *testing.T) {
	s := newScript(t)
	s.Inject(atomicWrite(0, 8, 42))
	s.Expect(readOnly(0, "").msn(1))
	s.ExpectMemory(8, word(42))
	s.Store(8, word(7))
	s.Inject(atomicWrite(0, 8, 42))
	s.Expect(readOnly(0, "").msn(1))
	s.ExpectMemory(8, word(7))
}

func TestOneNAKPerGap(t *testing.T) {
	s := newScript(t)
	s.Inject(writeOnly(0, 0, "a"), writeOnly(2, 2, "c"))
	s.ExpectUnprompted(nak(1, wire.NAKSequence).msn(1))
	s.Inject(writeOnly(3, 3, "d"), writeOnly(4, 4, "e"))
	s.ExpectQuiet(time.Microsecond)
	s.Inject(writeOnly(1, 1, "b"), writeOnly(2, 2, "c"), writeOnly(3, 3, "d"), writeOnly(4, 4, "e"))
	s.Expect(ack(4).msn(5))
	s.ExpectMemory(0, "abcde")
	s.Inject(writeOnly(6, 0, "x"))
	s.ExpectUnprompted(nak(5, wire.NAKSequence).msn(5))
	s.ExpectCount("out_of_sequence", 2)
}

func TestSendWithoutReceiveDrawsOneRNRNAK(t *testing.T) {
	s := newScript(t)
	s.Inject(sendFirst(0, aaa))
	s.ExpectUnprompted(nak(0, rnrNAK))
	s.Inject(sendLast(1, "b"))
	s.Expect()
	s.PostReceive(receive(1))
	s.Inject(sendFirst(0, aaa), sendLast(1, "b"))
	s.Expect(ack(1).msn(1))
	s.ExpectReceives(received(1, mtu+1))
	s.ExpectMemory(slot(1), aaa+"b")
}

func TestWriteWithImmediateNeedsItsReceiveLast(t *testing.T) {
	s, last := newScript(t), pkt(wire.WriteLastImm, 1, "b").imm(7).solicited()
	s.Inject(writeFirst(0, 0, mtu+1, aaa), last)
	s.Expect(nak(1, rnrNAK))
	s.ExpectMemory(0, aaa+"\x00")
	s.PostReceive(receive(1))
	s.Inject(last)
	s.Expect(ack(1).msn(1))
	s.ExpectReceives(received(1, mtu+1).as(ib.CompletedRecvWriteImm).with(ib.WithImm|ib.WithSolicited, 7))
	s.ExpectMemory(0, aaa+"b")
	s.ExpectMemory(slot(1), "\x00")
}

// IBA C9-88.
func TestEmptyMessagesNeedNoKey(t *testing.T) {
	s := newScript(t)
	s.PostReceive(receiveInto(1), receiveInto(2))
	s.Inject(readRequest(0, 0, 0).key(badKey), writeOnly(1, 0, "").key(badKey), sendOnly(2, ""), pkt(wire.WriteOnlyImm, 3, "").imm(9))
	s.Expect(readOnly(0, "").msn(1), ack(3).msn(4))
	s.ExpectReceives(received(1, 0), received(2, 0).as(ib.CompletedRecvWriteImm).with(ib.WithImm, 9))
}

func TestSendIsScattered(t *testing.T) {
	s := newScript(t)
	s.PostReceive(receiveInto(1, span(2000, 2), ib.SGE{}, span(1000, mtu), span(0, 100)))
	s.Inject(sendFirst(0, aaa), sendLast(1, "bcde"))
	s.ExpectReceives(received(1, mtu+4))
	s.ExpectMemory(2000, "aa\x00")
	s.ExpectMemory(1000, aaa[2:]+"bc\x00")
	s.ExpectMemory(0, "de\x00")
}

func TestSendWithInvalidateRevokesTheWindow(t *testing.T) {
	const window = 0x7701
	s := newScript(t, postedReceives(1))
	s.Post(bind(1, window, 8))
	s.Expect()
	s.Inject(writeOnly(0, 0, "a").key(window), pkt(wire.SendOnlyInvalidate, 1, "done").key(window))
	s.Expect(ack(1).msn(2))
	s.ExpectReceives(received(1, 4).with(ib.WithInvalidate, window))
	s.Inject(writeOnly(2, 0, "b").key(window))
	s.Expect(nak(2, wire.NAKRemoteAccess).msn(2))
	s.ExpectMemory(0, "a")
}

// Soft-RoCE told a depth of 3 sends 4.
func TestPeerReadDepthIsRoundedUp(t *testing.T) {
	s := newScript(t, readDepth(3))
	s.Inject(fetchAdd(0, 0, 1), fetchAdd(1, 0, 1), fetchAdd(2, 0, 1), fetchAdd(3, 0, 1), fetchAdd(4, 0, 1))
	s.Expect(atomicAck(0, 0).msn(1), atomicAck(1, 1).msn(2), atomicAck(2, 2).msn(3), atomicAck(3, 3).msn(4),
		nak(4, wire.NAKInvalidRequest).msn(4))
	s.ExpectMemory(0, word(4))
}

func TestKeyRevokedInMidMessage(t *testing.T) {
	t.Run("WRITE", func(t *testing.T) {
		s := newScript(t)
		s.Inject(writeFirst(0, 0, mtu+1, aaa))
		s.Memory.Revoke(key)
		s.Inject(writeLast(1, "b"))
		s.Expect(nak(1, wire.NAKRemoteAccess))
		s.ExpectEvents(event(ib.EventQPAccessError, ib.CauseRemoteKey))
	})
	t.Run("READ", func(t *testing.T) {
		s := newScript(t, postedReceives(1))
		s.Store(0, aaa)
		s.Inject(readRequest(0, 0, mtu+1), sendFirst(2, bbb))
		s.ExpectNext(readFirst(0, aaa).msn(1))
		s.Memory.Revoke(key)
		s.Expect(nak(1, wire.NAKRemoteAccess).msn(1))
		s.ExpectEvents(event(ib.EventQPAccessError, ib.CauseRemoteKey))
		s.ExpectReceives(flushed(1, ib.CompletedRecv, ib.CauseRemoteKey))
	})
}

func TestForeignPacketsAreCountedAndDropped(t *testing.T) {
	write := writeOnly(0, 0, "x")
	for name, c := range map[string]struct {
		option  option
		packet  packet
		counter string
	}{
		"other partition":           {qpType(ib.RC), write.pkey(0x8001), "drop_pkey"},
		"UC on RC":                  {qpType(ib.RC), pkt(wire.SendOnly.On(wire.UC), 0, "").verbatim(), "drop_qp_type"},
		"RC on UC":                  {qpType(ib.UC), write.verbatim(), "drop_qp_type"},
		"request to XRC initiator":  {qpType(ib.XRCInitiator), write, "drop_qp_type"},
		"response to XRC target":    {qpType(ib.XRCTarget), ack(0), "drop_qp_type"},
		"request in RESET":          {inState(ib.StateReset), write, "drop_qp_state"},
		"request in INIT":           {inState(ib.StateInit), write, "drop_qp_state"},
		"response in RTR":           {inState(ib.StateRTR), ack(0), "drop_qp_state"},
		"response to nothing":       {qpType(ib.RC), nak(0, wire.NAKRemoteAccess), "drop_unexpected_response"},
		"WRITE to a datagram queue": {qpType(ib.UD), write, "drop_qp_type"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, c.option)
			before := s.Snapshot()
			s.Inject(c.packet)
			s.ExpectQuiet(time.Second)
			s.ExpectCount(c.counter, 1)
			if after := s.Snapshot(); after != before {
				t.Errorf("the QP went from %+v to %+v", before, after)
			}
		})
	}
}

func TestLimitedMemberOfThePartitionIsHeard(t *testing.T) {
	s := newScript(t)
	s.Inject(writeOnly(0, 0, "x").pkey(0x7fff))
	s.Expect(ack(0).msn(1))
}
