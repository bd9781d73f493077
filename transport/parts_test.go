package transport_test

import (
	"strings"
	"testing"
	"time"

	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// answer injects the responses to a READ request for n packets.
func (s *script) answer(first ib.PSN, n int) {
	s.Inject(readFirst(first, aaa))
	for i := 1; i < n-1; i++ {
		s.Inject(readMiddle(first.Add(i), aaa))
	}
	s.Inject(readLast(first.Add(n-1), aaa))
}

func (s *script) ExpectInFlight(want int) {
	s.t.Helper()
	if got := s.InFlight(); got != want {
		s.t.Fatalf("%d PSNs are in flight, want %d", got, want)
	}
}

func TestLongReadGoesInPartsAcrossTheWrapBeforeAFence(t *testing.T) {
	const first ib.PSN = 0xfffff0
	s := newScript(t, recovering(16), readDepth(1), firstPSN(first))
	s.Post(wr(1, ib.OpRead, 40*mtu), send(2, "b").with(ib.SendFence))
	s.Expect(readRequest(first, 0, 32*mtu))
	s.ExpectInFlight(32)
	s.answer(first, 32)
	s.ExpectSends()
	s.Expect(readRequest(16, 32*mtu, 8*mtu))
	s.answer(16, 8)
	s.ExpectSends(done(1, ib.CompletedRead, 40*mtu))
	s.ExpectMemory(0, strings.Repeat(aaa, 40))
	s.Expect(sendOnly(24, "b"))
}

// inTwoParts has asked for the PSNs 0 to 31 of a READ of 40 packets.
func inTwoParts(t *testing.T) *script {
	s := newScript(t, recovering(16), readDepth(2))
	s.Post(wr(1, ib.OpRead, 40*mtu))
	s.Expect(readRequest(0, 0, 16*mtu), readRequest(16, 16*mtu, 16*mtu))
	return s
}

func TestRepairStopsAtTheEndOfItsPart(t *testing.T) {
	s := inTwoParts(t)
	s.Inject(readFirst(0, aaa), readMiddle(18, aaa))
	s.Expect(readRequest(1, mtu, 15*mtu))
	s.answer(1, 15)
	s.ExpectNext(readRequest(16, 16*mtu, 2*mtu))
}

func TestPartThatMayBeUnseenIsResentWhole(t *testing.T) {
	s := inTwoParts(t)
	s.Wait(timeout)
	s.Expect(readRequest(0, 0, 16*mtu))
	s.ExpectInFlight(0)
}

func TestPartThatHasBegunIsResentAPieceAtATime(t *testing.T) {
	s := inTwoParts(t)
	s.Inject(readFirst(0, aaa))
	s.Wait(timeout)
	s.Expect(readRequest(1, mtu, 2*mtu))
	s.answer(1, 2)
	s.Expect(readRequest(3, 3*mtu, 4*mtu))
}

func TestSQDrainsAfterTheLastPart(t *testing.T) {
	s := inTwoParts(t)
	s.Post(send(2, "b"))
	s.MoveTo(ib.StateSQD)
	s.answer(0, 16)
	s.answer(16, 16)
	if !s.Snapshot().Draining {
		t.Error("the queue has drained in the middle of a READ")
	}
	s.Expect(readRequest(32, 32*mtu, 8*mtu))
	s.answer(32, 8)
	s.ExpectSends(done(1, ib.CompletedRead, 40*mtu))
	s.Expect()
	if s.Snapshot().Draining {
		t.Error("the queue has not drained")
	}
}

func TestThrottledPartWaitsWithoutATimer(t *testing.T) {
	s := inTwoParts(t)
	s.Throttle(true)
	s.answer(0, 16)
	s.answer(16, 16)
	s.ExpectQuiet(time.Hour)
	s.ExpectInFlight(0)
	if !s.HeldBack() || s.Timeouts > 0 {
		t.Errorf("held back: %v, after %d timeouts", s.HeldBack(), s.Timeouts)
	}
	s.Throttle(false)
	s.Expect(readRequest(32, 32*mtu, 8*mtu))
}

func TestThrottledResendDoesNotTimeOut(t *testing.T) {
	s := sendingFour(t, retries(0))
	s.Wait(4 * time.Millisecond)
	s.Expect(sendOnly(0, "a"))
	s.Inject(ack(0))
	s.Throttle(true)
	s.Wait(20 * time.Millisecond)
	s.ExpectCount("go_back_n_fallbacks", 1)
	s.ExpectSends(sent(1, 1))
	s.ExpectQuiet(time.Hour)
	s.Throttle(false)
	s.ExpectNext(sendOnly(1, "b"))
}

func TestRestartAfterRNRIsTwoPackets(t *testing.T) {
	s := sendingFour(t)
	s.Inject(nak(0, rnrNAK))
	s.ExpectInFlight(0)
	s.Wait(rnrDelay)
	s.Expect(sendOnly(0, "a"), sendOnly(1, "b"))
}

func TestWindowDoesNotGrowWhileItIsNotTheLimit(t *testing.T) {
	s := newScript(t, recovering(16))
	for psn := range ib.PSN(1000) {
		s.Post(send(1, "a"))
		s.Drain()
		s.Inject(ack(psn))
	}
	for range 100 {
		s.Post(send(1, "a"))
	}
	if n := len(s.Drain()); n != 32 {
		t.Errorf("%d packets left at once, want the 32 that a QP starts with", n)
	}
}

// A worker that loses its CPU after reading the clock finds answers that arrived later than that.
func TestOneRoundTripThatSeemsShortDoesNotShortenThePath(t *testing.T) {
	const long, short = time.Millisecond, time.Microsecond
	s := sendingFour(t)
	s.Wait(long)
	s.Inject(ack(3))
	for i, step := range []struct{ seen, atLeast, atMost time.Duration }{
		{short, long * 7 / 8, long},
		{long, long * 7 / 8, long},
		{short, long * 7 / 8, long},
		{short, short, short}, // Two that agree are believed.
	} {
		s.Post(send(uint64(5+i), "e"))
		s.Drain()
		s.Wait(step.seen)
		s.Inject(ack(ib.PSN(4 + i)))
		if least, _ := s.RoundTrip(); least < step.atLeast || least > step.atMost {
			t.Errorf("sample %d: the least round trip is %v, want %v to %v", i, least, step.atLeast, step.atMost)
		}
	}
}

// expectFifthSetsRoundTrip answers a fifth message after rtt, and requires that to be the only sample that counts.
func expectFifthSetsRoundTrip(t *testing.T, s *script, rtt time.Duration) {
	t.Helper()
	s.Post(send(5, "e"))
	s.Drain()
	s.Wait(rtt)
	s.Inject(ack(4))
	if least, smoothed := s.RoundTrip(); least != rtt || smoothed != rtt {
		t.Errorf("round trips of %v and %v, want %v", least, smoothed, rtt)
	}
}

// One reading of the clock may cover both a send and its answer, however long the path is.
func TestRoundTripOfNoTimeIsNoMeasurement(t *testing.T) {
	const rtt = time.Millisecond
	s := sendingFour(t)
	s.Inject(ack(3))
	expectFifthSetsRoundTrip(t, s, rtt)
}

func TestRoundTripIsNotTakenFromAProbe(t *testing.T) {
	const rtt = 5 * time.Millisecond
	s := sendingFour(t)
	s.Wait(4 * time.Millisecond)
	s.Expect(sendOnly(0, "a"))
	s.Wait(rtt - 4*time.Millisecond)
	s.Inject(ack(3))
	if least, smoothed := s.RoundTrip(); least != 0 || smoothed != 0 {
		t.Errorf("round trips of %v and %v, from a packet that was sent twice", least, smoothed)
	}
	expectFifthSetsRoundTrip(t, s, rtt)
}

func TestPacketsAreKeptAsFarAsTheyKeepComing(t *testing.T) {
	const packets = 2000
	s := newScript(t, recovering(packets))
	for psn := range ib.PSN(packets) {
		s.Inject(writeOnly(psn+1, 0, "b"))
	}
	s.Expect(nak(0, wire.NAKSequence))
	s.Inject(writeOnly(0, 0, "a"))
	s.Expect(ack(packets).msn(packets + 1))
}
