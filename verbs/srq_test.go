package verbs_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/verbs"
)

// fillSRQ posts receives of 8 bytes, each at 8 times its ID.
func fillSRQ(e *rig.End, srq *verbs.SRQ, first, n int) {
	e.T.Helper()
	for id := first; id < first+n; id++ {
		rig.Check(e.T, srq.PostRecv(verbs.RecvWR{ID: uint64(id), SGEs: e.Range(8*id, 8)}))
	}
}

// sharing returns a connection whose second end receives from a new SRQ.
func sharing(t *testing.T, devA, devB *verbs.Device, depth int) (a, b *rig.End, srq *verbs.SRQ) {
	t.Helper()
	a, b = rig.NewEnd(t, devA, rig.Options{}), rig.NewEnd(t, devB, rig.Options{})
	srq = rig.Must(b.PD.CreateSRQ(verbs.SRQConfig{Depth: depth}))(t)
	b = b.Sibling(verbs.QPConfig{SRQ: srq})
	rig.Connect(a, b)
	return a, b, srq
}

func TestWorkersShareAnSRQ(t *testing.T) {
	const connections, each = 6, 100
	d := rig.Loopback(t, 3)
	a, b, srq := sharing(t, d.Open(t), d.Open(t), 64)
	rig.Refused(t, b.QP.PostRecv(verbs.RecvWR{}), verbs.ErrInvalid, "SRQ")
	next := map[verbs.QPN]uint64{}
	for range connections {
		from, to := a.Sibling(verbs.QPConfig{}), b.Sibling(verbs.QPConfig{SRQ: srq})
		rig.Connect(from, to)
		next[to.QP.QPN()] = uint64(from.QP.QPN()) << 32
		for i := range uint64(each) {
			from.Post(verbs.SendWR{Op: verbs.OpSend, Inline: rig.Word(next[to.QP.QPN()] + i)})
		}
	}
	fillSRQ(b, srq, 0, 64)
	seen := map[uint64]bool{}
	for i := range connections * each {
		c := b.Done()
		if seen[c.ID] {
			t.Fatalf("receive %d was used twice", c.ID)
		}
		b.ExpectBytes(8*int(c.ID), rig.Word(next[c.QPN]))
		seen[c.ID] = true
		next[c.QPN]++
		fillSRQ(b, srq, 64+i, 1)
	}
}

func TestSRQLimitRaisesOneEvent(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b, srq := sharing(t, devA, devB, 8)
		fillSRQ(b, srq, 0, 8)
		rig.Refused(t, srq.Arm(9), verbs.ErrInvalid, "srq_limit")
		rig.Check(t, srq.Arm(6))
		// Events keep their order, so one that is raised on purpose shows what came before it.
		expectAfterSends := func(n int, events ...verbs.Event) {
			t.Helper()
			for range n {
				a.Do(verbs.SendWR{Op: verbs.OpSend})
			}
			rig.Check(t, b.QP.Modify(verbs.QPAttr{State: verbs.StateSQD, NotifyDrained: true}, verbs.AttrState|verbs.AttrNotifyDrained))
			b.MoveTo(verbs.StateRTS)
			for _, e := range append(events, verbs.Event{Type: verbs.EventSQDrained, QP: b.QP}) {
				b.ExpectEvent(e)
			}
		}
		limit := verbs.Event{Type: verbs.EventSRQLimit, SRQ: srq}
		expectAfterSends(2)
		expectAfterSends(1, limit)
		expectAfterSends(2)
		rig.Check(t, srq.Arm(6))
		expectAfterSends(1, limit)
	})
}

func TestResizeKeepsReceives(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b, srq := sharing(t, devA, devB, 4)
		deliver := func(first, n int) {
			t.Helper()
			for id := first; id < first+n; id++ {
				a.Do(verbs.SendWR{Op: verbs.OpSend, Inline: rig.Word(uint64(id))})
				b.Expect(verbs.Completion{ID: uint64(id), Op: verbs.CompletedRecv, Length: 8})
				b.ExpectBytes(8*id, rig.Word(uint64(id)))
			}
		}
		fillSRQ(b, srq, 0, 3)
		deliver(0, 3)
		fillSRQ(b, srq, 3, 4) // These wrap round the ring.
		rig.Refused(t, srq.PostRecv(verbs.RecvWR{}), verbs.ErrQueueFull)
		rig.Refused(t, srq.Resize(2), verbs.ErrInvalid, "4 entries")
		rig.Check(t, srq.Resize(16))
		fillSRQ(b, srq, 7, 12)
		rig.Refused(t, srq.PostRecv(verbs.RecvWR{}), verbs.ErrQueueFull)
		deliver(3, 15)
		rig.Check(t, srq.Resize(1))
		deliver(18, 1)
	})
}

func TestAFailedQPLeavesTheSRQToOthers(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b, srq := sharing(t, devA, devB, 4)
		fillSRQ(b, srq, 0, 2)
		a.Fails(verbs.SendWR{Op: verbs.OpSend, SGEs: a.Range(0, 9)}, verbs.StatusRemoteInvalidRequest)
		b.ExpectEvent(verbs.Event{Type: verbs.EventLastWQE, QP: b.QP})
		b.Expect(verbs.Completion{ID: 0, Op: verbs.CompletedRecv, Status: verbs.StatusLocalLength})
		b.ExpectNone()

		a, b = a.Sibling(verbs.QPConfig{}), b.Sibling(verbs.QPConfig{SRQ: srq})
		rig.Connect(a, b)
		a.Do(verbs.SendWR{Op: verbs.OpSend})
		b.Expect(verbs.Completion{ID: 1, Op: verbs.CompletedRecv})
		b.MoveTo(verbs.StateError)
		b.ExpectEvent(verbs.Event{Type: verbs.EventLastWQE, QP: b.QP})
	})
}

func TestAnXRCTargetLivesUntilAllHaveClosedIt(t *testing.T) {
	d := rig.Loopback(t, 2)
	file := rig.Must(os.Create(filepath.Join(t.TempDir(), "domain")))(t)
	defer file.Close()
	initiator := rig.NewEnd(t, d.Open(t), rig.Options{QP: verbs.QPConfig{Type: verbs.XRCInitiator}})
	target := rig.Options{QP: verbs.QPConfig{Type: verbs.XRCTarget}}
	maker, guest := rig.NewEnd(t, d.Open(t), target), rig.NewEnd(t, d.Open(t), target)
	maker.QP = rig.Must(rig.Must(maker.Dev.OpenXRCD(file))(t).CreateQP())(t)
	rig.Connect(initiator, maker)

	rig.Refused(t, rig.Err(rig.Must(guest.Dev.OpenXRCD(nil))(t).OpenQP(maker.QP.QPN())), verbs.ErrInvalid, "no target")
	domain := rig.Must(guest.Dev.OpenXRCD(file))(t)
	guest.QP = rig.Must(domain.OpenQP(maker.QP.QPN()))(t)
	srq := rig.Must(guest.PD.CreateSRQ(verbs.SRQConfig{XRCD: domain, CQ: guest.CQ}))(t)
	fillSRQ(guest, srq, 1, 1)
	rig.Check(t, maker.Dev.Close())

	initiator.Do(verbs.SendWR{Op: verbs.OpSend, SRQ: srq.Number()})
	guest.Expect(verbs.Completion{ID: 1, Op: verbs.CompletedRecv, SrcQP: verbs.QPN(srq.Number())})

	// Keys are those of the SRQ's domain.
	foreign := rig.Must(rig.Must(guest.Dev.AllocPD())(t).AllocMR(8, rig.AllAccess))(t)
	initiator.Fails(verbs.SendWR{Op: verbs.OpWrite, Inline: []byte{1}, SRQ: srq.Number(), Remote: foreign.Remote()}, verbs.StatusRemoteAccess)
	guest.ExpectEvent(verbs.Event{Type: verbs.EventQPAccessError, Cause: ib.CauseRemoteKey, QP: guest.QP})
	rig.Check(t, guest.QP.Close())
	if qps := d.QPs(t); len(qps) != 1 {
		t.Errorf("these QPs are left: %+v", qps)
	}
}
