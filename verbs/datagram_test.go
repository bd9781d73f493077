package verbs_test

import (
	"net/netip"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
)

func datagramEnd(t *testing.T, dev *verbs.Device) *rig.End {
	t.Helper()
	return rig.NewEnd(t, dev, rig.Options{QP: verbs.QPConfig{Type: verbs.UD}})
}

func TestADatagramCanBeAnswered(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b := datagramEnd(t, devA), datagramEnd(t, devB)
		for index, flags := range []verbs.CompletionFlags{verbs.WithGRH | verbs.WithIPv6, verbs.WithGRH} {
			from, to := rig.Must(devA.Query())(t).GIDs[index], rig.Must(devB.Query())(t).GIDs[index]
			data := a.Fill(0, 4096, uint32(index))
			b.Recv(1, 0, verbs.GRHSize+4096)
			a.Do(verbs.SendWR{Op: verbs.OpSendImm, SGEs: a.Range(0, 4096), Imm: rig.Imm, To: a.Destination(to, b.QP.QPN())})
			b.Expect(verbs.Completion{
				ID: 1, Op: verbs.CompletedRecv, Length: verbs.GRHSize + 4096, Flags: flags | verbs.WithImm, Imm: rig.Imm, SrcQP: a.QP.QPN(),
			})
			b.ExpectBytes(verbs.GRHSize, data)

			back := verbs.ReplyPath([verbs.GRHSize]byte(b.MR.Bytes()))
			if back != (verbs.Path{Dest: from, Source: to}) {
				t.Fatalf("the way back is %+v", back)
			}
			a.Recv(2, 0, verbs.GRHSize)
			b.Do(verbs.SendWR{Op: verbs.OpSend, To: verbs.Destination{AH: rig.Must(b.PD.CreateAH(back))(t), QPN: a.QP.QPN(), QKey: rig.QKey}})
			a.Expect(verbs.Completion{ID: 2, Op: verbs.CompletedRecv, Length: verbs.GRHSize, Flags: flags, SrcQP: b.QP.QPN()})
		}
	})
}

func TestUnwantedDatagramsAreCountedAndDropped(t *testing.T) {
	d := rig.Loopback(t, 2)
	a, b := datagramEnd(t, d.Open(t)), datagramEnd(t, d.Open(t))
	to := a.Destination(b.Endpoint().GID, b.QP.QPN())
	send := func(key verbs.QKey, size int) {
		to.QKey = key
		a.Do(verbs.SendWR{Op: verbs.OpSend, SGEs: a.Range(0, size), To: to})
	}
	send(rig.QKey, 1)
	d.AwaitCounter(t, "drop_unreliable", 1) // There is no receive.
	b.Recv(1, 0, verbs.GRHSize+8)
	send(rig.QKey, 9)
	d.AwaitCounter(t, "drop_unreliable", 2)
	send(rig.QKey+1, 2)
	d.AwaitCounter(t, "drop_qkey", 1)
	send(1<<31, 8) // That stands for the sender's own key.
	b.Expect(verbs.Completion{ID: 1, Op: verbs.CompletedRecv, Length: verbs.GRHSize + 8, Flags: verbs.WithGRH})
}

func TestBadDatagramRequests(t *testing.T) {
	devA, devB := rig.Pair(t)
	a, b := datagramEnd(t, devA), datagramEnd(t, devB)
	gid, number := b.Endpoint().GID, b.QP.QPN()
	good, closed := a.Destination(gid, number), a.Destination(gid, number)
	rig.Check(t, closed.AH.Close())
	rig.Refused(t, a.QP.PostSend(verbs.SendWR{Op: verbs.OpSend}), verbs.ErrInvalid, "address handle")
	for _, c := range []struct {
		request verbs.SendWR
		status  verbs.Status
	}{
		{verbs.SendWR{Op: verbs.OpSend, To: good, SGEs: a.Range(0, 4097)}, verbs.StatusLocalLength},
		{verbs.SendWR{Op: verbs.OpWrite, To: good}, verbs.StatusLocalQPOperation},
		{verbs.SendWR{Op: verbs.OpSend, To: closed}, verbs.StatusLocalQPOperation},
		{verbs.SendWR{Op: verbs.OpSend, To: datagramEnd(t, devA).Destination(gid, number)}, verbs.StatusLocalQPOperation},
		{verbs.SendWR{Op: verbs.OpSend, To: b.Destination(gid, number)}, verbs.StatusLocalQPOperation},
	} {
		a.Fails(c.request, c.status)
		a.ExpectState(verbs.StateSQE)
		a.MoveTo(verbs.StateRTS)
	}
	b.Recv(0, 0, verbs.GRHSize)
	a.Do(verbs.SendWR{Op: verbs.OpSend, To: good})
	b.Done()
}

func TestAttachingToAGroup(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b, group := datagramEnd(t, devA), datagramEnd(t, devB), netip.MustParseAddr("239.1.1.1")
		rig.Refused(t, b.QP.AttachMulticast(netip.MustParseAddr("192.0.2.1")), verbs.ErrInvalid, "not a multicast address")
		rig.Refused(t, b.QP.DetachMulticast(group), verbs.ErrInvalid, "not attached")
		rig.Check(t, b.QP.AttachMulticast(group))
		rig.Check(t, b.QP.AttachMulticast(group)) // It still gets one copy.
		for id := range uint64(2) {
			b.Recv(id, 0, 100)
		}
		for size := range 2 {
			a.Do(verbs.SendWR{Op: verbs.OpSend, SGEs: a.Range(0, size), To: a.Destination(group, verbs.MulticastQPN)})
			b.Expect(verbs.Completion{ID: uint64(size), Op: verbs.CompletedRecv, Length: verbs.GRHSize + size, Flags: verbs.WithGRH})
		}
		rig.Refused(t, b.QP.Close(), verbs.ErrBusy, "detach")
		rig.Check(t, b.QP.DetachMulticast(group))
		rig.Check(t, b.QP.Close())
	})
}
