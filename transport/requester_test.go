package transport_test

import (
	"testing"
	"time"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

func TestOneACKCompletesAllItCoversOldestFirst(t *testing.T) {
	s := newScript(t, firstPSN(0xfffffe))
	s.Store(0, aaa+"b")
	s.Post(send(1, "one"), wr(2, ib.OpWrite, mtu+1), send(3, "three"), send(4, aaa+"b"))
	s.Expect(sendOnly(0xfffffe, "one"), writeFirst(0xffffff, 0, mtu+1, aaa), writeLast(0, "b"), sendOnly(1, "three"),
		sendFirst(2, aaa), sendLast(3, "b"))
	s.ExpectSends()
	s.Inject(ack(2).msn(4)) // The PSN decides, though the MSN runs ahead.
	s.ExpectSends(sent(1, 3), done(2, ib.CompletedWrite, mtu+1), sent(3, 5))
	s.Inject(nak(3, 0x00)) // An ACK with no credits is still an ACK.
	s.ExpectSends(sent(4, mtu+1))
	s.ExpectQuiet(time.Hour)
}

// everyOperation has the numbers of libibverbs' ibv_wc_opcode spelled out.
var everyOperation = []struct {
	work   work
	opcode ib.CompletionOp
	length int
}{
	{wr(1, ib.OpSend, 8), 0, 8},
	{wr(2, ib.OpSendImm, 8).imm(22), 0, 8},
	{wr(3, ib.OpSendInvalidate, 8).key(0x7701), 0, 8},
	{wr(4, ib.OpWrite, 8), 1, 8},
	{wr(5, ib.OpWriteImm, 8).imm(55), 1, 8},
	{wr(6, ib.OpRead, 8), 2, 8},
	{wr(7, ib.OpCompareSwap, 8), 3, 8},
	{wr(8, ib.OpFetchAdd, 8), 4, 8},
	{bind(9, 0x7702, 8), 5, 0},
	{wr(10, ib.OpLocalInvalidate, 0).key(0x7702), 6, 0},
	{wr(11, ib.OpAtomicWrite, 8), 9, 8},
}

func TestCompletionOpcodeIsTheDevicesOwn(t *testing.T) {
	a, b := newScript(t), newScript(t, postedReceives(4))
	b.Post(bind(1, 0x7701, 8))
	b.Expect()
	var want []completion
	for _, o := range everyOperation {
		a.Post(o.work)
		want = append(want, done(o.work.ID, o.opcode, o.length))
	}
	exchange(a, b)
	a.ExpectSends(want...)
	b.ExpectReceives(received(1, 8).as(128), received(2, 8).as(128).with(ib.WithImm, 22),
		received(3, 8).as(128).with(ib.WithInvalidate, 0x7701), received(4, 8).as(129).with(ib.WithImm, 55))
}

func TestFailedAndFlushedCompletionsIdentifyTheirRequest(t *testing.T) {
	const cause = ib.CauseMalformedRequest
	for _, culprit := range everyOperation {
		s := newScript(t, postedReceives(2))
		s.Sends.OnCompletion = func(c transport.Completion) {
			if c.Status != ib.StatusSuccess && s.State != ib.StateError {
				t.Errorf("%+v came before the QP was in ERR", c)
			}
		}
		s.Post(culprit.work.malformed())
		s.Expect()
		s.ExpectReceives(flushed(1, 128, cause), flushed(2, 128, cause))

		s = newScript(t)
		s.Post(send(100, "ok"), culprit.work.unsignaled().malformed())
		want := []completion{sent(100, 2), failed(culprit.work.ID, culprit.opcode, ib.StatusLocalQPOperation, cause)}
		for _, o := range everyOperation {
			s.Post(o.work.unsignaled())
			want = append(want, flushed(o.work.ID, o.opcode, cause))
		}
		s.Expect(sendOnly(0, "ok"))
		s.ExpectSends() // The failure waits for its turn.
		s.Inject(ack(0))
		s.ExpectSends(want...)

		s.Post(culprit.work.unsignaled()) // Work posted in ERR is flushed too.
		s.PostReceive(receive(3))
		s.ExpectSends(flushed(culprit.work.ID, culprit.opcode, cause))
		s.ExpectReceives(flushed(3, 128, cause))
		s.ExpectQuiet(time.Hour)
	}
}

func TestRequestsInFlightAreFlushedWithTheirOpcodes(t *testing.T) {
	s := newScript(t)
	var want []completion
	for _, o := range everyOperation {
		s.Post(o.work)
		want = append(want, flushed(o.work.ID, o.opcode, ib.CauseRequested))
	}
	s.Drain()
	s.MoveTo(ib.StateError)
	s.ExpectSends(want...)
	s.ExpectQuiet(time.Hour)
}

func TestLastPacketCarriesImmediateKeyAndSolicitation(t *testing.T) {
	s := newScript(t)
	s.Store(0, aaa+"b")
	for _, op := range []ib.Op{ib.OpSendImm, ib.OpSendInvalidate, ib.OpWriteImm, ib.OpWrite} {
		s.Post(wr(1, op, mtu+1).imm(7).with(ib.SendSolicited))
	}
	s.Expect(
		sendFirst(0, aaa), pkt(wire.SendLastImm, 1, "b").imm(7).solicited(),
		sendFirst(2, aaa), pkt(wire.SendLastInvalidate, 3, "b").key(key).solicited(),
		writeFirst(4, 0, mtu+1, aaa), pkt(wire.WriteLastImm, 5, "b").imm(7).solicited(),
		writeFirst(6, 0, mtu+1, aaa), writeLast(7, "b"), // A plain WRITE has nobody to wake.
	)
}

func TestGatherListAndInlineData(t *testing.T) {
	s := newScript(t)
	s.Store(0, "de")
	s.Store(1000, aaa[2:]+"bc")
	s.Store(2000, "aa")
	s.Post(wr(1, ib.OpSend, 0).local(span(2000, 2), ib.SGE{}, span(1000, mtu), span(0, 2)), wr(2, ib.OpSend, 0).local())
	s.Post(send(3, "inline").local(ib.SGE{Length: 6, Key: badKey})) // Inline data needs no key.
	s.Expect(sendFirst(0, aaa), sendLast(1, "bcde"), sendOnly(2, ""), sendOnly(3, "inline"))
}

func TestOnlySignaledRequestsComplete(t *testing.T) {
	s := newScript(t)
	s.Post(send(1, "a").unsignaled(), send(2, "b"), send(3, "c").unsignaled())
	s.Drain()
	s.Inject(ack(2))
	s.ExpectSends(sent(2, 1))
	if s.Sends.Retired != 3 {
		t.Errorf("%d of 3 requests were retired", s.Sends.Retired)
	}

	s = newScript(t, config(func(c *transport.Config) { c.SignalAll = true }))
	s.Post(send(1, "a").unsignaled())
	s.Drain()
	s.Inject(ack(0))
	s.ExpectSends(sent(1, 1))
}

func TestReadResponseAcknowledgesEarlierRequests(t *testing.T) {
	s := newScript(t, firstPSN(0xfffffe))
	s.Post(send(1, "a"), wr(2, ib.OpRead, 0).local(span(1000, 1), span(0, mtu)), wr(3, ib.OpFetchAdd, 0).local(span(512, 8)))
	s.Expect(sendOnly(0xfffffe, "a"), readRequest(0xffffff, 0, mtu+1), fetchAdd(1, 0, 0))
	s.Inject(readFirst(0xffffff, aaa))
	s.ExpectSends(sent(1, 1))
	s.Inject(readLast(0, "b"), atomicAck(1, 0x0102030405060708))
	s.ExpectSends(done(2, ib.CompletedRead, mtu+1), done(3, ib.CompletedFetchAdd, 8))
	s.ExpectMemory(1000, "a\x00")
	s.ExpectMemory(0, aaa[1:]+"b\x00")
	s.ExpectMemory(512, word(0x0102030405060708))
}

func TestStaleAndMeaninglessResponsesAreIgnored(t *testing.T) {
	s := newScript(t, firstPSN(10))
	s.Post(send(1, "a"))
	s.Expect(sendOnly(10, "a"))
	s.Inject(ack(9), ack(11), nak(9, wire.NAKRemoteAccess), nak(11, wire.NAKSequence), nak(10, 0x40), nak(10, 0x65), nak(10, 0x9f))
	s.ExpectQuiet(0)
	s.ExpectCount("drop_unexpected_response", 7)
	s.Inject(ack(10), ack(10))
	s.ExpectSends(sent(1, 1))
}

func TestACKDoesNotSkipReadWhoseResponseWasLost(t *testing.T) {
	s := newScript(t, firstPSN(40))
	s.Post(wr(1, ib.OpWrite, 0), wr(2, ib.OpRead, 1), wr(3, ib.OpWrite, 0))
	s.Expect(writeOnly(40, 0, ""), readRequest(41, 0, 1), writeOnly(42, 0, ""))
	s.Inject(ack(42))
	s.ExpectSends(done(1, ib.CompletedWrite, 0))
	s.ExpectNext(readRequest(41, 0, 1))
	s.Drain()
	s.Inject(ack(42)) // The same news again asks for nothing more.
	s.Expect()
	s.Inject(readOnly(41, "x"), ack(42))
	s.ExpectSends(done(2, ib.CompletedRead, 1), done(3, ib.CompletedWrite, 0))
	s.ExpectCount("implied_nak_seq_err", 1)
}

func TestReadResumesWithWhatIsMissing(t *testing.T) {
	for name, tail := range map[string][2]packet{
		"reply starts afresh":     {readFirst(1, bbb), readOnly(2, "c")},
		"reply carries on as rxe": {readMiddle(1, bbb), readLast(2, "c")},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			s.Post(wr(1, ib.OpRead, 2*mtu+1).remote(1000))
			s.Expect(readRequest(0, 1000, 2*mtu+1))
			s.Inject(readFirst(0, aaa))
			s.Wait(timeout)
			s.Expect(readRequest(1, 1000+mtu, mtu+1))
			s.Inject(tail[0])
			s.Wait(timeout)
			s.Expect(readRequest(2, 1000+2*mtu, 1))
			s.Inject(tail[1])
			s.ExpectSends(done(1, ib.CompletedRead, 2*mtu+1))
			s.ExpectMemory(0, aaa+bbb+"c")
		})
	}
}

func TestLostAtomicResponseIsRecovered(t *testing.T) {
	a, b := newScript(t), newScript(t)
	b.Store(0, word(5))
	add := wr(1, ib.OpFetchAdd, 8)
	add.Operand = 1
	a.Post(add)
	b.handle(a.next())
	b.Expect(atomicAck(0, 5).msn(1)) // It goes no further.
	a.Wait(timeout)
	exchange(a, b)
	a.ExpectSends(done(1, ib.CompletedFetchAdd, 8))
	a.ExpectMemory(0, word(5))
	b.ExpectMemory(0, word(6))
}

// This is the only test that expects what follows a lost packet to be sent again too.
func TestGoBackN(t *testing.T) {
	s := newScript(t)
	s.Store(0, aaa+bbb+"c")
	s.Post(send(1, "a"), wr(2, ib.OpWrite, 2*mtu+1), wr(3, ib.OpRead, 2*mtu+1), send(4, "z"))
	all := []packet{
		sendOnly(0, "a"), writeFirst(1, 0, 2*mtu+1, aaa), writeMiddle(2, bbb), writeLast(3, "c"),
		readRequest(4, 0, 2*mtu+1), sendOnly(7, "z"),
	}
	s.Expect(all...)
	s.Inject(nak(2, wire.NAKSequence))
	s.ExpectSends(sent(1, 1))
	s.Expect(all[2:]...)
	s.Wait(timeout)
	s.Expect(all[2:]...)
	s.Inject(readFirst(4, aaa), readLast(6, "c"))
	s.Expect(readRequest(5, mtu, mtu+1), sendOnly(7, "z"))
	s.ExpectCount("resent_pkts", 10)
}

func TestLateACKCutsResendShort(t *testing.T) {
	s := newScript(t)
	s.Post(send(1, "a"), send(2, aaa+"b"))
	s.Drain()
	s.Wait(timeout)
	s.Inject(ack(1))
	s.Expect(sendLast(2, "b"))
	s.ExpectSends(sent(1, 1))
}

func TestACKTimerFollowsItsAttribute(t *testing.T) {
	for code, want := range map[uint8]time.Duration{1: 8192, 14: 67108864, 20: 4294967296, 31: 4096 << 31} {
		s := newScript(t, timeoutCode(code))
		s.Post(send(1, "a"))
		s.Expect(sendOnly(0, "a"))
		s.ExpectQuiet(want - 1)
		s.Wait(1)
		s.Expect(sendOnly(0, "a"))
	}
	s := newScript(t, timeoutCode(0))
	s.Post(send(1, "a"))
	s.Expect(sendOnly(0, "a"))
	s.ExpectQuiet(1000 * time.Hour)
}

func TestACKTimerRestartsOnProgressOnly(t *testing.T) {
	s := newScript(t)
	s.Post(send(1, "a"))
	s.Drain()
	s.Wait(timeout - 1)
	s.Post(send(2, "b"))
	s.Drain()
	s.Inject(ack(0))
	s.Wait(timeout - 1)
	s.Inject(ack(0))
	s.Post(send(3, "c"))
	s.Expect(sendOnly(2, "c"))
	s.Wait(1)
	s.ExpectNext(sendOnly(1, "b"))
	if s.Timeouts != 1 {
		t.Errorf("the observer heard of %d timeouts, want 1", s.Timeouts)
	}
}

func TestRetryCountBoundsResends(t *testing.T) {
	for name, setback := range map[string]func(*script, ib.PSN){
		"timeouts": func(s *script, _ ib.PSN) { s.Wait(timeout) },
		"NAKs":     func(s *script, psn ib.PSN) { s.Inject(nak(psn, wire.NAKSequence)) },
	} {
		t.Run(name, func(t *testing.T) {
			for _, count := range []uint8{0, 1, 7} { // Seven is not unlimited.
				s := newScript(t, retries(count))
				spendAll := func(psn ib.PSN) {
					s.Post(send(uint64(psn), "a"))
					for range count {
						s.Expect(sendOnly(psn, "a"))
						setback(s, psn)
					}
					s.Expect(sendOnly(psn, "a"))
				}
				spendAll(0)
				s.Inject(ack(0)) // Progress refills the count.
				spendAll(1)
				setback(s, 1)
				s.ExpectSends(sent(0, 1), failed(1, ib.CompletedSend, ib.StatusRetryExceeded, ib.CauseNoAnswer))
				s.ExpectQuiet(time.Hour)
			}
		})
	}
}

func TestRNRTimerCodes(t *testing.T) {
	for code, microseconds := range [32]int{
		655360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920,
		2560, 3840, 5120, 7680, 10240, 15360, 20480, 30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
	} {
		s := newScript(t, timeoutCode(1)) // The ACK timer must not cut the wait short.
		s.Post(send(1, "a"))
		s.Expect(sendOnly(0, "a"))
		s.Inject(nak(0, wire.RNR|wire.Syndrome(code)))
		s.Inject(nak(0, wire.NAKSequence)) // Nor must this, which Soft-RoCE sends next.
		s.ExpectQuiet(time.Duration(microseconds)*time.Microsecond - 1)
		s.Wait(1)
		s.Expect(sendOnly(0, "a"))
	}
}

func TestRNRRetryBoundsWaits(t *testing.T) {
	refuse := func(s *script, psn ib.PSN, times uint8) {
		s.Post(send(uint64(psn), "a"))
		for range times {
			s.Expect(sendOnly(psn, "a"))
			s.Inject(nak(psn, rnrNAK))
			s.Wait(rnrDelay)
		}
		s.Expect(sendOnly(psn, "a"))
	}
	for _, count := range []uint8{0, 1, 6} {
		s := newScript(t, rnrRetries(count), retries(0))
		refuse(s, 0, count)
		s.Inject(ack(0)) // This refills the count.
		refuse(s, 1, count)
		s.Inject(nak(1, rnrNAK))
		s.ExpectSends(sent(0, 1), failed(1, ib.CompletedSend, ib.StatusRNRRetryExceeded, ib.CausePeerNotReady))
	}
	s := newScript(t, rnrRetries(7))
	refuse(s, 0, 255)
	s.ExpectState(ib.StateRTS)
}

func TestReadDepthHoldsUpAllBehind(t *testing.T) {
	s := newScript(t, readDepth(2))
	s.Post(wr(1, ib.OpRead, 0), wr(2, ib.OpAtomicWrite, 0).inline(word(9)), wr(3, ib.OpFetchAdd, 8), send(4, "a"))
	s.Expect(readRequest(0, 0, 0), atomicWrite(1, 0, 9))
	s.Inject(readOnly(0, ""))
	if !s.Busy() {
		t.Error("the QP does not say that it can go on")
	}
	s.Expect(fetchAdd(2, 0, 0), sendOnly(3, "a"))
}

func TestFenceWaitsForReadsOnly(t *testing.T) {
	s := newScript(t)
	s.Post(send(1, "a"), send(2, "b").with(ib.SendFence), wr(3, ib.OpRead, 1), wr(4, ib.OpSend, 1).with(ib.SendFence), send(5, "c"))
	s.Expect(sendOnly(0, "a"), sendOnly(1, "b"), readRequest(2, 0, 1))
	s.Inject(ack(1))
	s.Expect()
	s.Inject(readOnly(2, "x"))
	s.Expect(sendOnly(3, "x"), sendOnly(4, "c"))
}

func TestFencedInvalidateWaitsForAllEarlierRequests(t *testing.T) {
	const window = 0x7701
	s := newScript(t)
	s.Post(bind(1, window, 8), send(2, "a"), wr(3, ib.OpLocalInvalidate, 0).key(window).with(ib.SendFence))
	s.Expect(sendOnly(0, "a"))
	before := s.Memory.Allows(window, base, 8, 0)
	s.Inject(ack(0))
	s.Expect()
	if after := s.Memory.Allows(window, base, 8, 0); !before || after {
		t.Errorf("the window is valid: %v before the ACK, %v after", before, after)
	}
	s.ExpectSends(done(1, ib.CompletedBindWindow, 0), sent(2, 1), done(3, ib.CompletedLocalInvalidate, 0))
}

func TestLongRunOfLocalRequestsDoesNotStall(t *testing.T) {
	s := newScript(t)
	for i := range transport.MaxQueueDepth - 1 {
		s.Post(bind(1, ib.Key(i+1)<<16, 8).unsignaled())
	}
	s.Post(send(2, "a"))
	s.Expect(sendOnly(0, "a"))
}

func TestLongMessageAsksForACKsAndWaitsForThem(t *testing.T) {
	s := newScript(t)
	s.Post(wr(1, ib.OpWrite, 0).local(s.Memory.RegisterVirtual(1 << 24).SGE))
	burst, unasked := s.Drain(), 0
	for _, b := range burst {
		var p wire.Packet
		unasked++
		if p.Decode(b) && p.AckReq {
			unasked = 0
		} else if unasked > 64 {
			t.Fatalf("PSN %d is the 65th in a row without AckReq", p.PSN)
		}
	}
	if len(burst) == 0 || len(burst) == 1<<24/mtu {
		t.Fatalf("%d packets left before the first ACK", len(burst))
	}
	s.Inject(ack(ib.PSN(len(burst) - 1)))
	if !s.Busy() || len(s.Drain()) == 0 {
		t.Error("an ACK did not open the window")
	}
}

func TestRequestsAndResponsesTakeTurns(t *testing.T) {
	s := newScript(t)
	s.Store(0, aaa+bbb)
	s.Inject(readRequest(0, 0, 2*mtu))
	s.Post(wr(1, ib.OpSend, 2*mtu))
	s.Expect(sendFirst(0, aaa), readFirst(0, aaa).msn(1), sendLast(1, bbb), readLast(1, bbb).msn(1))
}
