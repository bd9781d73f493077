package verbs_test

import (
	"bytes"
	"encoding/json"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/verbs"
)

// anotherConnection connects two more QPs with the domains and regions of a and b.
func anotherConnection(a, b *rig.End) (from, to *rig.End) {
	from, to = a.Sibling(verbs.QPConfig{}), b.Sibling(verbs.QPConfig{})
	rig.Connect(from, to)
	return from, to
}

func TestRemoteAsJSON(t *testing.T) {
	const want = `{"addr":4096,"key":7}`
	if got := string(must(json.Marshal(verbs.Remote{Addr: 4096, Key: 7}))); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func writeTo(target verbs.Remote) verbs.SendWR {
	return verbs.SendWR{Op: verbs.OpWrite, Inline: []byte("12345678"), Remote: target}
}

// expectNoAccess tries a WRITE on a connection of its own, which the refusal ends.
func expectNoAccess(a, b *rig.End, target verbs.Remote) {
	a.T.Helper()
	from, _ := anotherConnection(a, b)
	from.Fails(writeTo(target), verbs.StatusRemoteAccess)
}

func bindRequest(key verbs.Key, span verbs.SGE, access verbs.Access) verbs.SendWR {
	return verbs.SendWR{Op: verbs.OpBindWindow, Bind: verbs.Binding{Key: key, Range: span, Access: access}}
}

// bindWindow opens 100 bytes at an offset for writing.
func bindWindow(e *rig.End, w *verbs.MW, offset int) verbs.Remote {
	e.T.Helper()
	target := verbs.Remote{Addr: e.MR.Remote().Add(offset).Addr, Key: w.NextKey()}
	e.Post(bindRequest(target.Key, e.MR.SGE(offset, 100), verbs.AccessRemoteWrite))
	e.Expect(verbs.Completion{Op: verbs.CompletedBindWindow})
	return target
}

func TestWindowOfType1(t *testing.T) {
	onEachMemory(t, rig.Options{}, func(t *testing.T, a, b *rig.End) {
		w := rig.Must(b.PD.AllocMW(verbs.MWType1))(t)
		first := bindWindow(b, w, 1000)
		other, _ := anotherConnection(a, b)
		other.Do(writeTo(first.Add(92)))
		b.ExpectBytes(1092, []byte("12345678"))
		expectNoAccess(a, b, first.Add(93))
		expectNoAccess(a, b, first.Add(-1))
		other.Fails(verbs.SendWR{Op: verbs.OpRead, SGEs: a.Range(0, 8), Remote: first}, verbs.StatusRemoteAccess)
		rig.Refused(t, b.MR.Close(), verbs.ErrBusy, "windows")
		rig.Refused(t, b.MR.Reregister(b.PD, 0), verbs.ErrBusy, "windows")
		a.Do(writeTo(b.MR.Remote())) // Those two have left the region's own key alone.

		a.Do(writeTo(first))
		second := bindWindow(b, w, 1000)
		a.Do(writeTo(second))
		expectNoAccess(a, b, first)

		b.Do(bindRequest(w.NextKey(), verbs.SGE{}, 0))
		a.Fails(writeTo(second), verbs.StatusRemoteAccess)
		rig.Check(t, b.MR.Close())
	})
}

func TestWindowOfType2(t *testing.T) {
	for name, end := range map[string]func(a, b *rig.End, w *verbs.MW, key verbs.Key){
		"local invalidate": func(_, b *rig.End, _ *verbs.MW, key verbs.Key) {
			b.Post(verbs.SendWR{Op: verbs.OpLocalInvalidate, Remote: verbs.Remote{Key: key}})
			b.Expect(verbs.Completion{Op: verbs.CompletedLocalInvalidate})
		},
		"SEND with invalidate": func(a, b *rig.End, _ *verbs.MW, key verbs.Key) {
			b.Recv(1, 0, 8)
			a.Do(verbs.SendWR{Op: verbs.OpSendInvalidate, Inline: []byte("over"), Remote: verbs.Remote{Key: key}})
			b.Expect(verbs.Completion{ID: 1, Op: verbs.CompletedRecv, Length: 4, Flags: verbs.WithInvalidate, Imm: uint32(key)})
		},
		"close": func(_, b *rig.End, w *verbs.MW, _ verbs.Key) { rig.Check(b.T, w.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			onEachMemory(t, rig.Options{}, func(t *testing.T, a, b *rig.End) {
				w := rig.Must(b.PD.AllocMW(verbs.MWType2))(t)
				target := bindWindow(b, w, 1000)
				a.Do(writeTo(target))
				b.ExpectBytes(1000, []byte("12345678"))
				expectNoAccess(a, b, target) // Another QP has no way in.
				end(a, b, w, target.Key)
				a.Fails(writeTo(target), verbs.StatusRemoteAccess)
				rig.Check(t, b.MR.Close())
			})
		})
	}
}

func TestABindTakesOnlyTheTagOfItsKey(t *testing.T) {
	devA, devB := rig.Pair(t)
	a, b := rig.Connected(t, devA, devB, rig.Options{})
	bind := func(w *verbs.MW, key verbs.Key) verbs.SendWR {
		request := bindRequest(key, b.MR.SGE(0, 8), verbs.AccessRemoteWrite)
		request.Bind.Window = w
		return request
	}
	for _, typ := range []verbs.MWType{verbs.MWType1, verbs.MWType2} {
		otherKey := rig.Must(b.PD.AllocMW(typ))(t).NextKey()
		for _, key := range []verbs.Key{0x12, otherKey, 0xffffffff} {
			w := rig.Must(b.PD.AllocMW(typ))(t)
			b.Do(bind(w, key))
			a.Do(writeTo(verbs.Remote{Addr: b.MR.Remote().Addr, Key: w.NextKey()&^0xff | key&0xff}))
			rig.Check(t, w.Close())
		}
	}
	rig.Refused(t, b.QP.PostSend(bind(rig.Must(a.PD.AllocMW(verbs.MWType2))(t), 0)), verbs.ErrInvalid, "another device")
	rig.Check(t, b.MR.Close()) // The other windows were never bound.
}

func TestClosingAQPUnbindsItsWindows(t *testing.T) {
	devA, devB := rig.Pair(t)
	a, b := rig.Connected(t, devA, devB, rig.Options{})
	w := rig.Must(b.PD.AllocMW(verbs.MWType2))(t)
	bindWindow(b, w, 0)
	rig.Check(t, b.QP.Close())

	a, b = anotherConnection(a, b)
	key := w.NextKey()
	b.Do(bindRequest(key, b.MR.SGE(500, 100), verbs.AccessRemoteWrite|verbs.AccessZeroBased))
	a.Do(writeTo(verbs.Remote{Addr: 16, Key: key}))
	b.ExpectBytes(516, []byte("12345678"))
}

func TestBadBindsAndInvalidations(t *testing.T) {
	devA, devB := rig.Pair(t)
	a, b := rig.Connected(t, devA, devB, rig.Options{})
	nextKey := func(pd *verbs.PD, typ verbs.MWType) verbs.Key { return rig.Must(pd.AllocMW(typ))(t).NextKey() }
	region := func(access verbs.Access) verbs.SGE { return rig.Must(b.PD.AllocMR(8, access))(t).SGE(0, 8) }
	invalidate := func(key verbs.Key) verbs.SendWR {
		return verbs.SendWR{Op: verbs.OpLocalInvalidate, Remote: verbs.Remote{Key: key}}
	}
	const write = verbs.AccessRemoteWrite
	bound := bindWindow(b, rig.Must(b.PD.AllocMW(verbs.MWType2))(t), 0).Key
	for name, request := range map[string]verbs.SendWR{
		"past the region":            bindRequest(nextKey(b.PD, 1), b.MR.SGE(1, len(b.MR.Bytes())), write),
		"region allows no window":    bindRequest(nextKey(b.PD, 1), region(verbs.AccessLocalWrite), write),
		"region is read-only":        bindRequest(nextKey(b.PD, 1), region(verbs.AccessBindWindow), write),
		"window of another domain":   bindRequest(nextKey(rig.Must(devB.AllocPD())(t), 1), b.MR.SGE(0, 8), write),
		"key of a region":            bindRequest(b.MR.Key(), b.MR.SGE(0, 8), write),
		"type 2 is bound already":    bindRequest(bound^1, b.MR.SGE(0, 8), write),
		"invalidating a region":      invalidate(b.MR.Key()),
		"invalidating on another QP": invalidate(bound),
	} {
		t.Log(name)
		_, e := anotherConnection(a, b)
		e.Fails(request, verbs.StatusWindowBind)
		e.ExpectState(verbs.StateError)
	}
}

func TestReregistration(t *testing.T) {
	onEachMemory(t, rig.Options{}, func(t *testing.T, a, b *rig.End) {
		old := b.MR.Remote()
		rig.Refused(t, b.MR.Reregister(b.PD, verbs.AccessRemoteWrite), verbs.ErrInvalid)
		a.Do(writeTo(old))

		rig.Check(t, b.MR.Reregister(b.PD, verbs.AccessRemoteRead|verbs.AccessZeroBased))
		a.Do(verbs.SendWR{Op: verbs.OpRead, SGEs: a.Range(0, 4), Remote: verbs.Remote{Addr: 4, Key: b.MR.Key()}})
		a.ExpectBytes(0, []byte("5678"))
		expectNoAccess(a, b, b.MR.Remote())
		a.Fails(writeTo(old), verbs.StatusRemoteAccess)

		moved := rig.NewEnd(t, b.Dev, rig.Options{})
		rig.Check(t, b.MR.Reregister(moved.PD, rig.AllAccess))
		expectNoAccess(a, b, b.MR.Remote())
		moved.MR = b.MR
		from, to := anotherConnection(a, moved)
		rig.Everything(from, to, 100)
	})
}

func TestABadLocalKeyMovesNoByte(t *testing.T) {
	const size = 64 << 10
	onEachMemory(t, rig.Options{Size: size, QP: verbs.QPConfig{SendSGE: 2, RecvSGE: 2}}, func(t *testing.T, a, b *rig.End) {
		ours, theirs := a.Fill(0, size, 1), b.Fill(0, size, 2)
		halfGood := func(e *rig.End) []verbs.SGE { return []verbs.SGE{e.MR.SGE(0, 9000), e.MR.SGE(size-1, 2)} }
		for _, op := range []verbs.Op{verbs.OpWrite, verbs.OpRead} {
			from := a.Sibling(verbs.QPConfig{SendSGE: 2})
			rig.Connect(from, b.Sibling(verbs.QPConfig{}))
			from.Fails(verbs.SendWR{Op: op, SGEs: halfGood(a), Remote: b.MR.Remote()}, verbs.StatusLocalProtection)
		}
		rig.Check(t, b.QP.PostRecv(verbs.RecvWR{SGEs: halfGood(b)}))
		a.Fails(verbs.SendWR{Op: verbs.OpSend, SGEs: a.Range(0, 9002)}, verbs.StatusRemoteOperation)
		b.Expect(verbs.Completion{Op: verbs.CompletedRecv, Status: verbs.StatusLocalProtection, Cause: ib.CauseLocalKey})
		a.ExpectBytes(0, ours)
		b.ExpectBytes(0, theirs)
	})
}

func TestAClosedRegionIsLeftAlone(t *testing.T) {
	const size = 1 << 20
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b := rig.Connected(t, devA, devB, rig.Options{Size: size, Registered: true})
		a.Fill(0, size, 1)
		for range 100 {
			a.Post(verbs.SendWR{Op: verbs.OpWrite, SGEs: a.Range(0, size), Remote: b.MR.Remote()})
		}
		a.Done()
		memory := b.MR.Bytes()
		rig.Check(t, b.MR.Close())
		clear(memory)
		a.Post(writeTo(b.MR.Remote())) // It fails even if all the others were in time.
		for c := a.Next(); c.Status != verbs.StatusRemoteAccess; c = a.Next() {
			rig.Check(t, c.Err())
		}
		if !bytes.Equal(memory, make([]byte, size)) {
			t.Error("the device wrote to the memory after Close")
		}
	})
}

func TestRegisteringMemoryThatIsNotGos(t *testing.T) {
	d := rig.Loopback(t, 1)
	a, b := rig.Connected(t, d.Open(t), d.Open(t), rig.Options{})
	page := rig.Must(unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))(t)
	defer func() { rig.Check(t, unix.Munmap(page)) }()
	rig.Refused(t, rig.Err(b.PD.RegisterMR(page, verbs.AccessLocalWrite)), syscall.EFAULT, "read-only")

	mr := rig.Must(b.PD.RegisterMR(page, verbs.AccessRemoteRead))(t)
	a.Fill(0, 8, 1)
	a.Do(verbs.SendWR{Op: verbs.OpRead, SGEs: a.Range(0, 8), Remote: mr.Remote()})
	a.ExpectBytes(0, page[:8])
	rig.Check(t, mr.Close())
}
