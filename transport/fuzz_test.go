package transport_test

import (
	"slices"
	"testing"

	"github.com/rxed/rxed/internal/test/fakenic"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

var fuzzedTypes = []ib.QPType{ib.RC, ib.UC, ib.UD, ib.XRCInitiator, ib.XRCTarget}

// The input of FuzzHandle is a series of steps: a byte of these flags, a length in words, and a
// packet of that length.
const (
	thenTransmit = 1 << iota
	thenTransmitOne
	thenTimeOut
	thenRevoke
)

// FuzzHandle feeds arbitrary packets to a QP that has work of every kind in flight. The QP must
// not panic, send nonsense or go on sending for ever, and each request must end once, in order.
func FuzzHandle(f *testing.F) {
	for i, service := range fuzzedTypes {
		s := newScript(f, qpType(service))
		for _, trace := range [][]packet{
			{sendFirst(0, aaa), sendLast(1, "b"), sendOnly(1, "again"), sendOnly(5, "gap"), sendOnly(2, ""), sendOnly(3, "")},
			{writeFirst(0, 0, mtu+1, aaa), pkt(wire.WriteLastImm, 1, "b"), pkt(wire.SendOnlyInvalidate, 2, "").key(key)},
			{readRequest(0, 0, 600), fetchAdd(3, 8, 1), readRequest(1, mtu, 600-mtu), compareSwap(4, 8, 1, 2), fetchAdd(3, 8, 1)},
			{atomicWrite(0, 8, 1), writeOnly(1, 0, "x").key(badKey)},
			{nak(0, rnrNAK), ack(1), readFirst(2, aaa), ack(5), readLast(3, "b"), atomicAck(4, 7), nak(5, wire.NAKSequence)},
			{readOnly(2, aaa), nak(1, wire.NAKRemoteAccess)},
		} {
			var input []byte
			for j, p := range trace {
				b := s.encode(p)
				input = append(append(input, byte(j), byte(len(b)/4)), b...)
			}
			f.Add(uint8(i), input)
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, input []byte) {
		srq := newSRQ(receive(1), receive(2))
		domain := config(fakenic.WithXRCDomain(map[ib.SRQN]*fakenic.ReceiveQueue{0: srq}))
		s := newScript(t, qpType(fuzzedTypes[int(kind)%len(fuzzedTypes)]), readDepth(2), retries(2), postedReceives(2), domain)
		s.Post(wr(1, ib.OpSend, mtu+1), wr(2, ib.OpRead, mtu+1), wr(3, ib.OpFetchAdd, 8), bind(4, 0x7701, 8), wr(5, ib.OpWrite, 8), wr(6, ib.OpRead, 0))
		s.fuzzStep(thenTransmit)
		for len(input) >= 2 {
			flags, n := input[0], min(4*int(input[1]), len(input)-2)
			if s.packet.Decode(input[2:][:n]) {
				s.Handle(s.now, &s.envelope, &s.packet)
			}
			s.fuzzStep(flags)
			input = input[2+n:]
		}
		s.MoveTo(ib.StateError)
		if s.Type != ib.XRCTarget {
			expectIDs(t, s.Sends.Poll(), 1, 2, 3, 4, 5, 6)
		}
		if s.Type == ib.XRCTarget {
			expectIDs(t, srq.Poll(), []uint64{1, 2}[:2-srq.Len()]...)
		} else if s.Type != ib.XRCInitiator {
			expectIDs(t, s.Receives.Poll(), 1, 2)
		}
	})
}

func (s *script) fuzzStep(flags byte) {
	if flags&thenTransmitOne != 0 {
		s.next()
	}
	if flags&thenRevoke != 0 {
		s.Memory.Revoke(key)
	}
	if flags&thenTimeOut != 0 {
		s.Wait(timeout)
	}
	for n := 0; flags&thenTransmit != 0; n++ {
		b := s.next()
		if len(b) == 0 {
			return
		}
		if p := new(wire.Packet); !p.Decode(b) || !p.Opcode.Is(wire.First|wire.Last|wire.Payload) || n > 4*memSize/mtu {
			s.t.Fatalf("packet %d in a row is %s", n, describe(b))
		}
	}
}

func expectIDs(t *testing.T, completions []transport.Completion, want ...uint64) {
	t.Helper()
	if !slices.EqualFunc(completions, want, func(c transport.Completion, id uint64) bool { return c.ID == id && c.QPN == qpn }) {
		t.Fatalf("completions %+v, want IDs %v", completions, want)
	}
}
