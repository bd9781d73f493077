package verbs_test

import (
	"net/netip"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/verbs"
)

func TestAnInvalidTransitionChangesNothing(t *testing.T) {
	devA, devB := rig.Pair(t)
	a, b := rig.NewEnd(t, devA, rig.Options{}), rig.NewEnd(t, devB, rig.Options{})
	refuse := func(attr verbs.QPAttr, mask verbs.AttrMask, target error, words string) {
		t.Helper()
		before := rig.Must(a.QP.Query())(t)
		rig.Refused(t, a.QP.Modify(attr, mask), target, words)
		if after := rig.Must(a.QP.Query())(t); after != before {
			t.Errorf("\nbefore %+v\nafter  %+v", before, after)
		}
	}
	const toRTR = verbs.AttrState | verbs.AttrPath | verbs.AttrMTU | verbs.AttrDestQPN | verbs.AttrRecvPSN | verbs.AttrMaxPeerReads | verbs.AttrMinRNRTimer
	rtr := func(change func(*verbs.QPAttr)) verbs.QPAttr {
		attr := verbs.QPAttr{State: verbs.StateRTR, Path: verbs.Path{Dest: b.Endpoint().GID}, MTU: 1024, DestQP: 5, RecvPSN: 6, MaxPeerReads: 1}
		change(&attr)
		return attr
	}
	refuse(verbs.QPAttr{State: verbs.StateRTS}, verbs.AttrState, verbs.ErrInvalid, "qp_state")
	refuse(rtr(func(*verbs.QPAttr) {}), toRTR&^verbs.AttrRecvPSN, verbs.ErrInvalid, "rq_psn")
	refuse(rtr(func(*verbs.QPAttr) {}), toRTR|verbs.AttrQKey, verbs.ErrInvalid, "qkey")
	refuse(rtr(func(a *verbs.QPAttr) { a.MTU = 1000 }), toRTR, verbs.ErrInvalid, "path_mtu")
	refuse(rtr(func(a *verbs.QPAttr) { a.DestQP = 1 << 24 }), toRTR, verbs.ErrInvalid, "dest_qp_num")
	refuse(rtr(func(a *verbs.QPAttr) { a.MinRNRTimer = 32 }), toRTR, verbs.ErrInvalid, "min_rnr_timer")
	refuse(rtr(func(a *verbs.QPAttr) { a.MaxPeerReads = 129 }), toRTR, verbs.ErrInvalid, "max_dest_rd_atomic")
	refuse(rtr(func(a *verbs.QPAttr) { a.Path.Dest = netip.MustParseAddr("239.1.1.1") }), toRTR, verbs.ErrInvalid, "ah_attr")
	refuse(rtr(func(a *verbs.QPAttr) { a.Path.Dest = netip.MustParseAddr("192.0.2.9") }), toRTR, syscall.EHOSTUNREACH, "192.0.2.9")

	rig.Connect(a, b)
	refuse(verbs.QPAttr{State: verbs.StateRTR}, verbs.AttrState, verbs.ErrInvalid, "qp_state")
	refuse(verbs.QPAttr{Timeout: 1, Access: 0}, verbs.AttrTimeout|verbs.AttrAccess, verbs.ErrInvalid, "timeout")
	rig.Everything(a, b, 1)
}

func TestAFailureFlushesBothQueues(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b := rig.Connected(t, devA, devB, rig.Options{Unsignaled: true})
		a.Recv(1, 0, 8)
		b.Recv(2, 0, 8)
		a.Post(
			verbs.SendWR{ID: 3, Op: verbs.OpWrite, SGEs: a.Range(0, 8)}, // It has no key.
			verbs.SendWR{ID: 4, Op: verbs.OpRead, SGEs: a.Range(0, 8)},
			verbs.SendWR{ID: 5, Op: verbs.OpSendImm},
		)
		a.Expect(verbs.Completion{ID: 3, Op: verbs.CompletedWrite, Status: verbs.StatusRemoteAccess, Cause: ib.CausePeerRefusedAccess})
		a.ExpectState(verbs.StateError)
		a.Expect(verbs.Completion{ID: 4, Op: verbs.CompletedRead, Status: verbs.StatusFlushed})
		a.Expect(verbs.Completion{ID: 5, Op: verbs.CompletedSend, Status: verbs.StatusFlushed})
		a.Expect(verbs.Completion{ID: 1, Op: verbs.CompletedRecv, Status: verbs.StatusFlushed})
		b.ExpectEvent(verbs.Event{Type: verbs.EventQPAccessError, Cause: ib.CauseRemoteKey, QP: b.QP})
		b.Expect(verbs.Completion{ID: 2, Op: verbs.CompletedRecv, Status: verbs.StatusFlushed})

		// So is what is posted afterwards.
		a.Post(verbs.SendWR{ID: 6, Op: verbs.OpFetchAdd})
		a.Expect(verbs.Completion{ID: 6, Op: verbs.CompletedFetchAdd, Status: verbs.StatusFlushed})
		a.Recv(7, 0, 8)
		a.Expect(verbs.Completion{ID: 7, Op: verbs.CompletedRecv, Status: verbs.StatusFlushed})
	})
}

func TestResetDiscardsWorkAndAllowsANewConnection(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b := rig.Connected(t, devA, devB, rig.Options{})
		a.Recv(9, 0, 8)
		a.Post(verbs.SendWR{ID: 9, Op: verbs.OpSend}) // It finds no receive.
		a.MoveTo(verbs.StateReset)
		rig.Refused(t, a.QP.PostRecv(verbs.RecvWR{}), verbs.ErrInvalid, "RESET")
		b = b.Sibling(verbs.QPConfig{})
		rig.Connect(a, b)
		rig.Everything(a, b, 5000)
	})
}

func TestSQDDrainsAndThenPauses(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b := rig.Connected(t, devA, devB, rig.Options{})
		// The WRITE completes only once the SEND behind it, which has to wait, has started too.
		a.Post(verbs.SendWR{ID: 1, Op: verbs.OpWrite}, verbs.SendWR{ID: 2, Op: verbs.OpSend})
		a.Expect(verbs.Completion{ID: 1, Op: verbs.CompletedWrite})
		rig.Check(t, a.QP.Modify(verbs.QPAttr{State: verbs.StateSQD, NotifyDrained: true}, verbs.AttrState|verbs.AttrNotifyDrained))
		a.Post(verbs.SendWR{ID: 3, Op: verbs.OpWrite})
		if !rig.Must(a.QP.Query())(t).Draining {
			t.Error("the QP is not draining")
		}

		b.Recv(0, 0, 0)
		b.Done()
		a.ExpectEvent(verbs.Event{Type: verbs.EventSQDrained, QP: a.QP})
		a.Expect(verbs.Completion{ID: 2, Op: verbs.CompletedSend})
		rig.Reads(b, a, 100) // It still answers.
		if got := rig.Must(a.QP.Query())(t); got.Draining || got.SendPSN != a.Endpoint().PSN.Add(2) {
			t.Errorf("after draining: %+v", got)
		}
		a.MoveTo(verbs.StateRTS)
		a.Expect(verbs.Completion{ID: 3, Op: verbs.CompletedWrite})
	})
}

func TestSQEStopsOnlyTheSendQueue(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b := rig.Connected(t, devA, devB, rig.Options{QP: verbs.QPConfig{Type: verbs.UC}})
		a.Fails(verbs.SendWR{Op: verbs.OpRead, SGEs: a.Range(0, 8)}, verbs.StatusLocalQPOperation)
		a.ExpectState(verbs.StateSQE)
		a.Fails(verbs.SendWR{Op: verbs.OpSend}, verbs.StatusFlushed)
		rig.Messages(b, a, 100)
		a.MoveTo(verbs.StateRTS)
		rig.Messages(a, b, 100)
	})
}

func TestEventsOfTheResponder(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b := rig.NewEnd(t, devA, rig.Options{}), rig.NewEnd(t, devB, rig.Options{})
		peer := a.Endpoint()
		rig.Check(t, b.QP.Modify(
			verbs.QPAttr{State: verbs.StateRTR, Path: verbs.Path{Dest: peer.GID}, MTU: peer.MTU, DestQP: peer.QPN, RecvPSN: peer.PSN, Access: verbs.AccessRemoteWrite},
			verbs.AttrState|verbs.AttrPath|verbs.AttrMTU|verbs.AttrDestQPN|verbs.AttrRecvPSN|verbs.AttrMaxPeerReads|verbs.AttrMinRNRTimer|verbs.AttrAccess))
		a.ConnectTo(b.Endpoint())
		a.Do(verbs.SendWR{Op: verbs.OpWrite})
		b.ExpectEvent(verbs.Event{Type: verbs.EventEstablished, QP: b.QP})
		a.Fails(verbs.SendWR{Op: verbs.OpRead}, verbs.StatusRemoteInvalidRequest)
		b.ExpectEvent(verbs.Event{Type: verbs.EventQPRequestError, Cause: ib.CauseOperationDisabled, QP: b.QP})
	})
}

func TestEventsOfAClosedQPAreLeftOut(t *testing.T) {
	devA, devB := rig.Pair(t)
	_, closed := rig.Connected(t, devA, devB, rig.Options{})
	_, open := rig.Connected(t, devA, devB, rig.Options{})
	for _, e := range []*rig.End{closed, open} {
		rig.Check(t, e.QP.Modify(verbs.QPAttr{State: verbs.StateSQD, NotifyDrained: true}, verbs.AttrState|verbs.AttrNotifyDrained))
	}
	rig.Check(t, closed.QP.Close())
	open.ExpectEvent(verbs.Event{Type: verbs.EventSQDrained, QP: open.QP})
}
