package transport_test

import (
	"strings"
	"testing"
	"time"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// attrBits has the attributes in the order of libibverbs' ibv_qp_attr_mask.
var attrBits = strings.Fields(`STATE CUR NOTIFY ACCESS PKEY PORT QKEY AV MTU TIMEOUT RETRY RNR_RETRY RQ_PSN MAX_RD ALT
	MIN_RNR SQ_PSN MAX_DEST_RD MIG CAP DEST_QPN`)

func maskOf(names string) (mask ib.AttrMask) {
	for bit, name := range attrBits {
		if strings.Contains(" "+names+" ", " "+name+" ") {
			mask |= 1 << bit
		}
	}
	return mask
}

// transitions is the table that Linux enforces, less the alternate path, which RoCE lacks.
var transitions = []struct{ from, to, types, required, optional string }{
	{"RESET INIT RTR RTS SQD SQE ERR", "RESET", "RC UC UD XRC_INI XRC_TGT", "", ""},
	{"INIT RTR RTS SQD SQE ERR", "ERR", "RC UC UD XRC_INI XRC_TGT", "", ""},
	{"RESET", "INIT", "UD", "PKEY PORT QKEY", ""},
	{"RESET", "INIT", "UC RC XRC_INI XRC_TGT", "PKEY PORT ACCESS", ""},
	{"INIT", "INIT", "UD", "", "PKEY PORT QKEY"},
	{"INIT", "INIT", "UC RC XRC_INI XRC_TGT", "", "PKEY PORT ACCESS"},
	{"INIT", "RTR", "UD", "", "PKEY QKEY"},
	{"INIT", "RTR", "UC XRC_INI", "AV MTU DEST_QPN RQ_PSN", "ACCESS PKEY"},
	{"INIT", "RTR", "RC XRC_TGT", "AV MTU DEST_QPN RQ_PSN MAX_DEST_RD MIN_RNR", "ACCESS PKEY"},
	{"RTR", "RTS", "UD", "SQ_PSN", "CUR QKEY"},
	{"RTR", "RTS", "UC", "SQ_PSN", "CUR ACCESS MIG"},
	{"RTR", "RTS", "RC", "SQ_PSN TIMEOUT RETRY RNR_RETRY MAX_RD", "CUR ACCESS MIG MIN_RNR"},
	{"RTR", "RTS", "XRC_INI", "SQ_PSN TIMEOUT RETRY RNR_RETRY MAX_RD", "CUR ACCESS MIG"},
	{"RTR", "RTS", "XRC_TGT", "SQ_PSN TIMEOUT", "CUR ACCESS MIG MIN_RNR"},
	{"RTS SQD SQE", "RTS", "UD", "", "CUR QKEY"},
	{"RTS SQD", "RTS", "UC XRC_INI", "", "CUR ACCESS MIG"},
	{"RTS SQD", "RTS", "RC XRC_TGT", "", "CUR ACCESS MIG MIN_RNR"},
	{"SQE", "RTS", "UC", "", "CUR ACCESS"},
	{"RTS", "SQD", "RC UC UD XRC_INI XRC_TGT", "", "NOTIFY"},
	{"SQD", "SQD", "UD", "", "PKEY QKEY"},
	{"SQD", "SQD", "UC", "", "AV ACCESS PKEY MIG"},
	{"SQD", "SQD", "RC", "", "AV ACCESS PKEY MIG PORT TIMEOUT RETRY RNR_RETRY MAX_RD MAX_DEST_RD MIN_RNR"},
	{"SQD", "SQD", "XRC_INI", "", "AV ACCESS PKEY MIG PORT TIMEOUT RETRY RNR_RETRY MAX_RD"},
	{"SQD", "SQD", "XRC_TGT", "", "AV ACCESS PKEY MIG PORT TIMEOUT MAX_DEST_RD MIN_RNR"},
}

func transition(service ib.QPType, from, to ib.QPState) (required, optional ib.AttrMask, exists bool) {
	for _, row := range transitions {
		if strings.Contains(row.from, from.String()) && row.to == to.String() && strings.Contains(" "+row.types+" ", " "+service.String()+" ") {
			return maskOf(row.required), maskOf(row.optional), true
		}
	}
	return 0, 0, false
}

func scriptIn(t *testing.T, service ib.QPType, state ib.QPState) *script {
	s := newScript(t, qpType(service), inState(min(state, ib.StateRTS)))
	if state == ib.StateSQE {
		s.Post(send(1, "").malformed())
		s.Expect()
	} else if state > ib.StateRTS {
		s.MoveTo(state)
	}
	s.ExpectState(state)
	return s
}

// ExpectRefusal checks that a modification fails, names the attribute and changes nothing.
func (s *script) ExpectRefusal(a transport.Attr, mask, culprit ib.AttrMask) {
	s.t.Helper()
	before := s.Snapshot()
	err := s.Modify(&a, mask)
	if err == nil || !strings.Contains(err.Error(), culprit.String()) || s.Snapshot() != before {
		s.t.Errorf("%v from %v to %v with %v: error %v, want one about %v and no change", s.Type, before.State, a.State, mask, err, culprit)
	}
}

func TestStateTable(t *testing.T) {
	for _, service := range []ib.QPType{ib.RC, ib.UC, ib.UD, ib.XRCInitiator, ib.XRCTarget} {
		for from := ib.StateReset; from <= ib.StateError; from++ {
			if from == ib.StateSQE && service != ib.UC && service != ib.UD {
				continue
			}
			for to := ib.StateReset; to <= ib.StateError+1; to++ {
				checkTransition(scriptIn(t, service, from), to)
			}
		}
	}
}

func checkTransition(s *script, to ib.QPState) {
	a := scriptAttr()
	a.State, a.CurrentState, a.QKey, a.Timeout = to, s.State, 99, 3
	required, optional, exists := transition(s.Type, s.State, to)
	if !exists {
		s.ExpectRefusal(a, ib.AttrState, ib.AttrState)
		return
	}
	for bit := 1; bit <= len(attrBits); bit++ {
		if attr := ib.AttrMask(1) << bit; attr&optional == 0 {
			s.ExpectRefusal(a, ib.AttrState|(required^attr), attr)
		}
	}
	s.must(s.Check(&a, ib.AttrState|required))
	s.must(s.Modify(&a, ib.AttrState|required|optional))
	s.ExpectState(to)
}

func TestAttributesOutOfRangeAreRefused(t *testing.T) {
	s := scriptIn(t, ib.RC, ib.StateSQD)
	for mask, a := range map[ib.AttrMask]transport.Attr{
		ib.AttrTimeout: {Timeout: 32}, ib.AttrRetryCount: {RetryCount: 8}, ib.AttrRNRRetry: {RNRRetry: 8},
		ib.AttrMinRNRTimer: {MinRNRTimer: 32}, ib.AttrMaxReads: {MaxReads: 129}, ib.AttrMaxPeerReads: {MaxPeerReads: 129},
	} {
		s.ExpectRefusal(a, mask|ib.AttrAccess, mask)
	}
	s.ExpectRefusal(transport.Attr{State: ib.StateRTS, CurrentState: ib.StateRTR}, ib.AttrState|ib.AttrCurrentState, ib.AttrCurrentState)
	s.Inject(readRequest(0, 0, 1))
	s.ExpectRefusal(transport.Attr{MaxPeerReads: 1}, ib.AttrMaxPeerReads, ib.AttrMaxPeerReads)

	s, toRTR := scriptIn(t, ib.UC, ib.StateInit), maskOf("STATE AV MTU DEST_QPN RQ_PSN")
	for _, m := range []ib.MTU{0, 128, 1500, 8192} {
		s.ExpectRefusal(transport.Attr{State: ib.StateRTR, MTU: m}, toRTR, ib.AttrMTU)
	}
	s.ExpectRefusal(transport.Attr{State: ib.StateRTR, MTU: mtu, DestQP: 1 << 24}, toRTR, ib.AttrDestQPN)
}

func TestFirstRequestInRTRRaisesCommEstOnce(t *testing.T) {
	s := newScript(t, inState(ib.StateRTR))
	s.Inject(writeOnly(5, 0, "out of order"))
	s.ExpectEvents()
	s.Inject(writeOnly(0, 0, "a"), writeOnly(1, 0, "b"))
	s.Expect(ack(1).msn(2))
	s.ExpectEvents(event(ib.EventEstablished, ib.CauseNone))

	s = newScript(t, qpType(ib.UC), inState(ib.StateRTR))
	s.Inject(writeOnly(0, 0, "a"), writeOnly(1, 0, "b"))
	s.ExpectEvents(event(ib.EventEstablished, ib.CauseNone))

	s = newScript(t)
	s.Inject(writeOnly(0, 0, "a"))
	s.ExpectEvents()
}

func (s *script) ExpectDraining(want bool) {
	s.t.Helper()
	if got := s.Snapshot().Draining; got != want {
		s.t.Fatalf("draining is %v", got)
	}
}

func TestSQDFinishesWhatHasBegunAndHoldsTheRest(t *testing.T) {
	s := newScript(t)
	s.Post(send(1, aaa+"b"), send(2, "later"))
	s.ExpectNext(sendFirst(0, aaa))
	s.must(s.Modify(&transport.Attr{State: ib.StateSQD, NotifyDrained: true}, ib.AttrState|ib.AttrNotifyDrained))
	s.Expect(sendLast(1, "b"))
	s.Inject(ack(0))
	s.Wait(timeout) // Recovery goes on,
	s.Expect(sendLast(1, "b"))
	s.Inject(writeOnly(0, 0, "x")) // and so does the responder.
	s.Expect(ack(0).msn(1))
	s.ExpectDraining(true)
	s.ExpectEvents()

	s.Inject(ack(1))
	s.ExpectSends(sent(1, mtu+1))
	s.ExpectEvents(event(ib.EventSQDrained, ib.CauseNone))
	s.ExpectDraining(false)
	s.ExpectQuiet(time.Hour)
	s.MoveTo(ib.StateRTS)
	s.Expect(sendOnly(2, "later"))
}

func TestIdleQPDrainsAtOnceAndTellsOnlyIfAsked(t *testing.T) {
	s := newScript(t)
	s.must(s.Modify(&transport.Attr{State: ib.StateSQD, NotifyDrained: true}, ib.AttrState|ib.AttrNotifyDrained))
	s.ExpectEvents(event(ib.EventSQDrained, ib.CauseNone))
	s.MoveTo(ib.StateRTS)
	s.MoveTo(ib.StateSQD)
	s.ExpectDraining(false)
	s.ExpectEvents()
}

func TestWaitingReadFailsIfSQDTakesTheDepthAway(t *testing.T) {
	s := newScript(t, readDepth(1))
	s.Post(wr(1, ib.OpRead, 0), wr(2, ib.OpRead, 0))
	s.Expect(readRequest(0, 0, 0))
	s.MoveTo(ib.StateSQD)
	s.Inject(readOnly(0, ""))
	s.must(s.Modify(&transport.Attr{MaxReads: 0}, ib.AttrMaxReads))
	s.MoveTo(ib.StateRTS)
	s.Expect()
	s.ExpectSends(done(1, ib.CompletedRead, 0), failed(2, ib.CompletedRead, ib.StatusLocalQPOperation, ib.CauseNoReadDepth))
}

func TestResetForgetsEverything(t *testing.T) {
	s := newScript(t, firstPSN(100), postedReceives(1))
	s.Post(send(1, "a"))
	s.Drain()
	s.Inject(readRequest(100, 0, 1), writeOnly(101, 0, "x"), sendFirst(102, aaa))
	s.MoveTo(ib.StateReset)
	s.ExpectQuiet(time.Hour)
	s.must(s.Start(scriptAttr()))
	s.Inject(writeOnly(0, 0, "y"))
	s.Post(send(2, "b"))
	s.Expect(sendOnly(0, "b"), ack(0).msn(1))
}

// A program may fail or destroy its QP as soon as it has the last message.
func TestDeliveredMessageIsAcknowledgedByStoppedQP(t *testing.T) {
	for name, stop := range map[string]func(*script){
		"ERR":     func(s *script) { s.MoveTo(ib.StateError) },
		"Quiesce": func(s *script) { s.Quiesce() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, postedReceives(1))
			s.Inject(sendOnly(0, "bye"))
			s.ExpectReceives(received(1, 3))
			stop(s)
			s.ExpectUnprompted(ack(0).msn(1))
			s.Inject(writeOnly(1, 0, "x"))
			s.ExpectQuiet(time.Hour)
			s.ExpectCount("drop_qp_state", 1)
		})
	}
}
