package transport_test

import (
	"testing"
	"time"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

func recovering(buffers int) option {
	return config(func(c *transport.Config) { c.Recovery = transport.NewPool(buffers) })
}

// sendingFour has sent the SENDs 1 to 4 with the PSNs 0 to 3.
func sendingFour(t *testing.T, options ...option) *script {
	s := newScript(t, append(options, recovering(16))...)
	s.Post(send(1, "a"), send(2, "b"), send(3, "c"), send(4, "d"))
	s.Expect(sendOnly(0, "a"), sendOnly(1, "b"), sendOnly(2, "c"), sendOnly(3, "d"))
	return s
}

func TestResponderExecutesKeptPacketsInOrder(t *testing.T) {
	s := newScript(t, recovering(16), firstPSN(0xfffffe), postedReceives(5))
	s.Inject(sendOnly(2, "e"), sendOnly(0xffffff, "b"), sendOnly(0, "c"), sendOnly(0, "c"))
	s.Expect(nak(0xfffffe, wire.NAKSequence))
	s.ExpectReceives()
	s.Inject(sendOnly(0xfffffe, "a"))
	s.ExpectUnprompted(nak(1, wire.NAKSequence).msn(3))
	s.Inject(sendOnly(1, "d"))
	s.ExpectUnprompted(ack(2).msn(5))
	s.ExpectReceives(received(1, 1), received(2, 1), received(3, 1), received(4, 1), received(5, 1))
	for n, want := range "abcde" {
		s.ExpectMemory(slot(uint64(n)+1), string(want))
	}
}

// Soft-RoCE hangs on an ACK of the last packet of a message that it is still resending.
func TestFarACKStopsShortOfALongMessagesEnd(t *testing.T) {
	s := newScript(t, recovering(16), postedReceives(1))
	s.Inject(sendMiddle(1, bbb), sendMiddle(2, ccc), sendLast(3, "d"))
	s.Expect(nak(0, wire.NAKSequence))
	s.Inject(sendFirst(0, aaa))
	s.Expect(ack(2).msn(1))
	s.Inject(sendMiddle(1, bbb).ackReq(true))
	s.Expect(ack(2).msn(1))
	s.Inject(sendLast(3, "d"))
	s.Expect(ack(3).msn(1))
	s.ExpectReceives(received(1, 3*mtu+1))
}

// The peer is still going back N when the second of two lost packets arrives.
func TestFarACKStopsShortAfterAWideGap(t *testing.T) {
	s := newScript(t, recovering(16), postedReceives(1))
	s.Inject(sendMiddle(2, ccc), sendLast(3, "d"))
	s.Expect(nak(0, wire.NAKSequence))
	s.Inject(sendFirst(0, aaa))
	s.Inject(sendMiddle(1, bbb))
	s.Expect(ack(2).msn(1))
}

// A second NAK would make Soft-RoCE start again, and meet the ACK that its first resends draw.
func TestSecondGapIsLeftToAPeerThatGoesBackN(t *testing.T) {
	s := newScript(t, recovering(16), postedReceives(1))
	s.Inject(sendMiddle(1, bbb), sendLast(3, "d"))
	s.Expect(nak(0, wire.NAKSequence))
	s.Inject(sendFirst(0, aaa))
	s.Expect(ack(1))
	s.Inject(sendMiddle(1, bbb), sendMiddle(2, ccc))
	s.Expect()
	s.Inject(sendLast(3, "d"))
	s.Expect(ack(3).msn(1))
}

// Soft-RoCE fails on an old ACK in the middle of a READ's reply.
func TestDuplicatesBeforeALongReadAreAcknowledgedOnlyIfRepeated(t *testing.T) {
	s := newScript(t, recovering(16), postedReceives(2))
	s.Store(4096, aaa+bbb)
	for range 2 {
		s.Inject(sendOnly(0, "a"), sendOnly(1, "b"), readRequest(2, 4096, 2*mtu))
		s.Expect(readFirst(2, aaa).msn(3), readLast(3, bbb).msn(3))
	}
	s.Inject(sendOnly(0, "a"))
	s.Expect()
	s.Inject(sendOnly(0, "a"))
	s.Expect(ack(1).msn(3))
}

func TestKeptPacketsAreDroppedAtAnRNR(t *testing.T) {
	s := newScript(t, recovering(16), postedReceives(1))
	s.Inject(sendOnly(1, "b"), sendOnly(2, "c"), sendOnly(0, "a"))
	s.Expect(nak(1, rnrNAK).msn(1))
	s.PostReceive(receive(2), receive(3))
	s.Inject(sendOnly(2, "c"), sendOnly(1, "b"))
	s.Expect(ack(1).msn(2))
}

func TestPacketsFarAheadAreNotKept(t *testing.T) {
	s := newScript(t, recovering(16), postedReceives(1))
	s.Inject(sendOnly(513, "x"), sendOnly(0, "a"))
	s.Expect(ack(0).msn(1))
	s.ExpectCount("kept_out_of_order", 0)
}

func TestRequesterResendsOnlyWhatIsMissing(t *testing.T) {
	s := sendingFour(t)
	s.Inject(nak(1, wire.NAKSequence), nak(1, wire.NAKSequence))
	s.Expect(sendOnly(1, "b"))
	s.Inject(ack(3))
	s.ExpectSends(sent(1, 1), sent(2, 1), sent(3, 1), sent(4, 1))
	s.ExpectQuiet(time.Second)
}

func TestRequesterGoesBackNWhenThePeerDiscards(t *testing.T) {
	s := sendingFour(t)
	s.Inject(nak(0, wire.NAKSequence))
	s.Expect(sendOnly(0, "a"))
	s.Inject(ack(0))
	s.Expect(sendOnly(1, "b"), sendOnly(2, "c"), sendOnly(3, "d"))
}

func TestRepairsGrowWhileTheHoleGoesOn(t *testing.T) {
	s := sendingFour(t)
	s.Inject(nak(0, wire.NAKSequence))
	s.Expect(sendOnly(0, "a"))
	s.Inject(nak(1, wire.NAKSequence))
	s.Expect(sendOnly(1, "b"), sendOnly(2, "c"))
}

func TestLostTailIsProbedAfterAFewRoundTrips(t *testing.T) {
	s := sendingFour(t)
	s.Wait(20 * time.Microsecond)
	s.Inject(ack(2))
	s.Wait(40 * time.Microsecond)
	s.Expect()
	s.Wait(500 * time.Microsecond)
	s.Expect(sendOnly(3, "d"))
}

func TestProbesDoNotMoveRetryExceeded(t *testing.T) {
	s := sendingFour(t, retries(2))
	start := s.now
	for s.State != ib.StateError {
		s.Wait(s.Deadline().Sub(s.now))
		s.Drain()
	}
	if took := s.now.Sub(start); took != 3*timeout || s.Counters()["sent_probes"] == 0 {
		t.Errorf("failed after %v and %d probes, want %v and some", took, s.Counters()["sent_probes"], 3*timeout)
	}
}

func TestReadIsRepeatedForTheHoleAlone(t *testing.T) {
	s := newScript(t, recovering(16))
	s.Post(wr(1, ib.OpRead, 3*mtu), wr(2, ib.OpFetchAdd, 8).local(span(4096, 8)), send(3, "c"))
	s.Expect(readRequest(0, 0, 3*mtu), fetchAdd(3, 0, 0), sendOnly(4, "c"))
	s.Inject(readFirst(0, aaa), readLast(2, ccc), atomicAck(3, 7), ack(4))
	s.Expect(readRequest(1, mtu, mtu))
	s.ExpectSends()
	s.Inject(readOnly(1, bbb))
	s.ExpectSends(done(1, ib.CompletedRead, 3*mtu), done(2, ib.CompletedFetchAdd, 8), sent(3, 1))
	s.ExpectMemory(0, aaa+bbb+ccc)
	s.ExpectMemory(4096, word(7))
	s.ExpectQuiet(time.Second)
}

// withOpenWindow has a read depth of 1, has read so much over a path with the given round trip that
// its window is open, and has the PSN 0 next.
func withOpenWindow(t *testing.T, rtt time.Duration) *script {
	const packets = 1 << 13
	first := firstPSN(ib.PSN(0).Add(-packets))
	s, peer := newScript(t, recovering(16), readDepth(1), first), newScript(t, first)
	far := peer.Memory.RegisterVirtual(packets * mtu)
	w := wr(1, ib.OpRead, 0).local(s.Memory.RegisterVirtual(packets * mtu).SGE).key(far.Key)
	w.RemoteAddr = far.Addr
	s.Post(w)
	for range packets {
		s.sendTo(peer)
		s.now = s.now.Add(rtt)
		peer.sendTo(s)
	}
	s.ExpectSends(done(1, ib.CompletedRead, packets*mtu))
	return s
}

func TestProbeOfALongReadAsksForLittle(t *testing.T) {
	const length = 40 * mtu
	s := withOpenWindow(t, time.Microsecond)
	s.Post(wr(1, ib.OpRead, length))
	s.Expect(readRequest(0, 0, length))
	s.Inject(readFirst(0, aaa))
	s.Wait(500 * time.Microsecond)
	s.Expect(readRequest(1, mtu, 32*mtu))
	for psn := ib.PSN(1); psn < 32; psn++ {
		s.Inject(readMiddle(psn, bbb))
	}
	s.Inject(readLast(32, bbb))
	s.Wait(time.Millisecond)
	s.Expect(readRequest(33, 33*mtu, 7*mtu))
}

func TestHugeReadThatHasNotBegunIsProbedOnce(t *testing.T) {
	const length = 1000 * mtu
	s := withOpenWindow(t, time.Millisecond)
	s.Post(wr(1, ib.OpRead, length))
	s.Expect(readRequest(0, 0, length))
	for s.Timeouts == 0 {
		s.Wait(s.Deadline().Sub(s.now))
		s.Drain()
	}
	s.ExpectCount("sent_probes", 1)
}

func TestHoleIsAnsweredWithoutCuttingOffTheRest(t *testing.T) {
	s := newScript(t, recovering(16))
	s.Store(0, aaa+bbb+ccc)
	s.Inject(readRequest(0, 0, 3*mtu))
	s.ExpectNext(readFirst(0, aaa).msn(1))
	s.ExpectNext(readMiddle(1, bbb))
	s.Inject(readRequest(0, 0, mtu))
	s.Expect(readOnly(0, aaa).msn(1), readLast(2, ccc).msn(1))
}

func TestThrottleLetsRepairsThrough(t *testing.T) {
	s := sendingFour(t)
	s.Throttle(true)
	s.Post(send(5, "e"))
	s.Inject(nak(1, wire.NAKSequence))
	s.Expect(sendOnly(1, "b"))
	if !s.HeldBack() || s.InFlight() != 3 {
		t.Errorf("held back: %v, in flight: %d", s.HeldBack(), s.InFlight())
	}
	s.Throttle(false)
	s.Expect(sendOnly(4, "e"))
}

func TestThrottleHoldsBackAResendOfEverything(t *testing.T) {
	s := sendingFour(t)
	s.Inject(nak(0, rnrNAK))
	s.Throttle(true)
	s.Wait(rnrDelay)
	s.Expect()
	if !s.HeldBack() || s.InFlight() != 0 {
		t.Errorf("held back: %v, in flight: %d", s.HeldBack(), s.InFlight())
	}
}

func cnp() packet { return pkt(wire.CNP, 0, string(make([]byte, 16))).verbatim() }

func TestMarkedPacketsDrawOneCNPPerInterval(t *testing.T) {
	s := newScript(t, recovering(16), postedReceives(3))
	s.envelope.IP[1] |= 3
	s.Inject(sendOnly(0, "a"), sendOnly(1, "b"))
	s.Expect(cnp(), ack(1).msn(2))
	s.Wait(50 * time.Microsecond)
	s.Inject(sendOnly(2, "c"))
	s.Expect(cnp(), ack(2).msn(3))
}

func TestCNPsLowerTheRateUntilTheyStop(t *testing.T) {
	s := newScript(t, recovering(16))
	for range 18 {
		s.Inject(cnp())
		s.Wait(55 * time.Microsecond)
	}
	s.Inject(cnp())
	burst := func() int {
		for id := range uint64(8) {
			s.Post(send(id, aaa))
		}
		return len(s.Drain())
	}
	if n := burst(); n == 0 || n > 4 || s.Deadline().Sub(s.now) > 100*time.Microsecond {
		t.Fatalf("%d of 8 packets left at once, and the next is due in %v", n, s.Deadline().Sub(s.now))
	}
	s.Inject(ack(s.Snapshot().SendPSN.Add(-1)))
	s.Wait(20 * time.Millisecond)
	if n := burst(); n < 8 {
		t.Errorf("long after the last CNP only %d packets left at once", n)
	}
}
