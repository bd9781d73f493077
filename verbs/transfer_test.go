package verbs_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
)

// onEachEngine runs a test on two embedded devices, and on two clients of a daemon. The daemon
// deals QPs out to its workers in turn.
func onEachEngine(t *testing.T, test func(t *testing.T, devA, devB *verbs.Device)) {
	t.Run("embedded", func(t *testing.T) {
		devA, devB := rig.Pair(t)
		test(t, devA, devB)
	})
	t.Run("daemon", func(t *testing.T) {
		d := rig.Loopback(t, 3)
		test(t, d.Open(t), d.Open(t))
	})
}

// onEachMemory is onEachEngine for two connected ends, with each kind of region.
func onEachMemory(t *testing.T, o rig.Options, test func(t *testing.T, a, b *rig.End)) {
	for name, registered := range map[string]bool{"allocated": false, "registered": true} {
		t.Run(name, func(t *testing.T) {
			onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
				o.Registered = registered
				a, b := rig.Connected(t, devA, devB, o)
				test(t, a, b)
			})
		})
	}
}

func TestEveryOperation(t *testing.T) {
	onEachMemory(t, rig.Options{Size: 4 << 20}, func(_ *testing.T, a, b *rig.End) {
		// The device copies registered memory in runs of 64 KiB, and a message's last 8 bytes apart.
		rig.Everything(a, b, 0, 1, 8, 9, 33, 4096, 4097, 64<<10, 64<<10+1, 3<<20+5)
	})
}

func TestEveryPathMTU(t *testing.T) {
	devA, devB := rig.Pair(t)
	for mtu := 256; mtu <= 4096; mtu *= 2 {
		a, b := rig.Connected(t, devA, devB, rig.Options{MTU: verbs.MTU(mtu)})
		rig.Everything(a, b, mtu-1, mtu, mtu+1, 3*mtu)
		if got := rig.Must(a.QP.Query())(t).MTU; int(got) != mtu {
			t.Errorf("the path MTU is %d, want %d", got, mtu)
		}
	}
}

// A scatterList cuts a message into pieces that alternate between two regions, in reverse order.
type scatterList struct {
	sges   []verbs.SGE
	pieces [][]byte
}

func newScatterList(regions [2]*verbs.MR, lengths ...int) (l scatterList) {
	for i, n := range lengths {
		mr, offset := regions[i%2], (len(lengths)-i)*10000
		l.sges, l.pieces = append(l.sges, mr.SGE(offset, n)), append(l.pieces, mr.Bytes()[offset:][:n])
	}
	return l
}

func (l scatterList) set(data []byte) {
	for _, piece := range l.pieces {
		data = data[copy(piece, data):]
	}
}

func TestScatterListsSpanBothKindsOfMemory(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		const size, room = 13300, 80000
		a, b := rig.Connected(t, devA, devB, rig.Options{Size: room, QP: verbs.QPConfig{SendSGE: 6, RecvSGE: 6}})
		regions := func(e *rig.End) [2]*verbs.MR {
			return [2]*verbs.MR{e.MR, rig.Must(e.PD.RegisterMR(make([]byte, room), rig.AllAccess))(t)}
		}
		ours, theirs := newScatterList(regions(a), 1, 4095, 0, 9000, 197, 7), newScatterList(regions(b), 5000, 3, 4096, 4201)

		data := a.Fill(0, size, 1)
		ours.set(data)
		rig.Check(t, b.QP.PostRecv(verbs.RecvWR{SGEs: theirs.sges}))
		a.Do(verbs.SendWR{Op: verbs.OpSend, SGEs: ours.sges})
		b.Expect(verbs.Completion{Op: verbs.CompletedRecv, Length: size})
		if !slices.Equal(slices.Concat(theirs.pieces...), data) {
			t.Error("the SEND arrived changed")
		}

		a.Do(verbs.SendWR{Op: verbs.OpWrite, SGEs: ours.sges, Remote: b.MR.Remote()})
		b.ExpectBytes(0, data)

		data = b.Fill(0, size, 2)
		a.Do(verbs.SendWR{Op: verbs.OpRead, SGEs: ours.sges, Remote: b.MR.Remote()})
		if !slices.Equal(slices.Concat(ours.pieces...), data) {
			t.Error("the READ arrived changed")
		}
	})
}

func TestLongPiecesOfOnePacketArriveWhole(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b := rig.Connected(t, devA, devB, rig.Options{Size: 80000, QP: verbs.QPConfig{SendSGE: 3}})
		for i, sizes := range [][]int{{2000, 2000}, {1500, 1501}, {3, 1025}, {1024, 1024, 4}, {4095}} {
			list := newScatterList([2]*verbs.MR{a.MR, a.MR}, sizes...)
			data := a.Fill(0, len(slices.Concat(list.pieces...)), uint32(i))
			list.set(data)
			a.Do(verbs.SendWR{Op: verbs.OpWrite, SGEs: list.sges, Remote: b.MR.Remote()})
			b.ExpectBytes(0, data)
		}
	})
}

func TestInlineDataIsCopiedByThePost(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		size := rig.Must(devA.Query())(t).MaxInline
		a, b := rig.Connected(t, devA, devB, rig.Options{MTU: 256, QP: verbs.QPConfig{MaxInline: size}})
		want := a.Fill(0, size, 1)
		data := slices.Clone(want)
		a.Post(verbs.SendWR{Op: verbs.OpSend, Inline: data})
		clear(data)
		b.Recv(1, 0, size) // Only now can the message be delivered.
		b.Expect(verbs.Completion{ID: 1, Op: verbs.CompletedRecv, Length: size})
		b.ExpectBytes(0, want)
	})
}

func TestOnlySignaledRequestsComplete(t *testing.T) {
	onEachMemory(t, rig.Options{Unsignaled: true, QP: verbs.QPConfig{SendDepth: 4}}, func(_ *testing.T, a, b *rig.End) {
		for round := range 3 { // The one completion frees all four slots.
			want := a.Fill(0, 400, uint32(round))
			batch := make([]verbs.SendWR, 4)
			for i := range batch {
				batch[i] = verbs.SendWR{ID: uint64(i), Op: verbs.OpWrite, SGEs: a.Range(100*i, 100), Remote: b.MR.Remote().Add(100 * i)}
			}
			batch[3].Flags = verbs.SendSignaled
			a.Post(batch...)
			a.Expect(verbs.Completion{ID: 3, Op: verbs.CompletedWrite, Length: 100})
			b.ExpectBytes(0, want)
		}
		a.ExpectNone()
	})
}

func TestFenceWaitsForARead(t *testing.T) {
	const size = 20000
	onEachMemory(t, rig.Options{}, func(_ *testing.T, a, b *rig.End) {
		want := b.Fill(0, size, 1)
		a.Post(
			verbs.SendWR{Op: verbs.OpRead, SGEs: a.Range(0, size), Remote: b.MR.Remote()},
			verbs.SendWR{Op: verbs.OpWrite, SGEs: a.Range(0, size), Remote: b.MR.Remote().Add(size), Flags: verbs.SendFence},
		)
		a.Done()
		a.Done()
		b.ExpectBytes(size, want)
	})
}

func TestAtomicWrite(t *testing.T) {
	onEachMemory(t, rig.Options{}, func(_ *testing.T, a, b *rig.End) {
		want := a.Fill(0, 8, 1)
		a.Post(verbs.SendWR{Op: verbs.OpAtomicWrite, SGEs: a.Range(0, 8), Remote: b.MR.Remote().Add(8)})
		a.Expect(verbs.Completion{Op: verbs.CompletedAtomicWrite, Length: 8})
		a.Fails(verbs.SendWR{Op: verbs.OpAtomicWrite, SGEs: a.Range(0, 8), Remote: b.MR.Remote().Add(1)}, verbs.StatusRemoteInvalidRequest)
		b.ExpectBytes(0, slices.Concat(make([]byte, 8), want, make([]byte, 8)))
	})
}

func TestAtomicsOfSeveralWorkersDoNotCollide(t *testing.T) {
	const connections, each = 4, 100
	onEachMemory(t, rig.Options{}, func(_ *testing.T, a, b *rig.End) {
		add := slices.Repeat([]verbs.SendWR{{Op: verbs.OpFetchAdd, SGEs: a.Range(0, 8), Remote: b.MR.Remote(), Operand: 1}}, each)
		var senders []*rig.End
		for range connections {
			from := a.Sibling(verbs.QPConfig{})
			rig.Connect(from, b.Sibling(verbs.QPConfig{}))
			senders = append(senders, from)
		}
		for _, from := range senders {
			from.Post(add...)
		}
		for range connections * each {
			a.Done()
		}
		b.ExpectBytes(0, rig.Word(connections*each))
	})
}

func TestGoroutinesShareAQP(t *testing.T) {
	const goroutines, each = 4, 100
	onEachMemory(t, rig.Options{QP: verbs.QPConfig{SendDepth: goroutines * each}}, func(t *testing.T, a, b *rig.End) {
		var posting sync.WaitGroup
		defer posting.Wait()
		for g := range goroutines {
			posting.Go(func() {
				for i := range each {
					id := g*each + i
					request := verbs.SendWR{ID: uint64(id), Op: verbs.OpWrite, Inline: rig.Word(uint64(id)), Remote: b.MR.Remote().Add(8 * id)}
					if err := a.QP.PostSend(request); err != nil {
						t.Error(err)
					}
				}
			})
		}
		var next [goroutines]uint64
		for range goroutines * each {
			id := a.Done().ID
			if id%each != next[id/each] {
				t.Fatalf("request %d completed out of its goroutine's order", id)
			}
			next[id/each]++
			b.ExpectBytes(8*int(id), rig.Word(id))
		}
	})
}

func TestABatchIsPostedWholeOrNotAtAll(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b := rig.Connected(t, devA, devB, rig.Options{QP: verbs.QPConfig{SendDepth: 4, RecvDepth: 4}})
		send, two := verbs.SendWR{ID: 1, Op: verbs.OpSend}, slices.Repeat(a.Range(0, 1), 2)
		for words, bad := range map[string]verbs.SendWR{
			"2 SGEs":          {SGEs: two},
			"65 inline bytes": {Inline: make([]byte, 65)},
			"beside SGEs":     {Inline: []byte{1}, SGEs: a.Range(0, 1)},
			"READ":            {Inline: []byte{1}, Op: verbs.OpRead},
		} {
			rig.Refused(t, a.QP.PostSend(send, bad), verbs.ErrInvalid, "request 1", words)
		}
		rig.Refused(t, a.QP.PostSend(slices.Repeat([]verbs.SendWR{send}, 5)...), verbs.ErrQueueFull)
		rig.Refused(t, b.QP.PostRecv(verbs.RecvWR{ID: 1}, verbs.RecvWR{SGEs: two}), verbs.ErrInvalid, "request 1")
		rig.Refused(t, b.QP.PostRecv(make([]verbs.RecvWR, 5)...), verbs.ErrQueueFull)

		send.ID = 2
		a.Post(slices.Repeat([]verbs.SendWR{send}, 4)...)
		rig.Refused(t, a.QP.PostSend(send), verbs.ErrQueueFull)
		rig.Check(t, b.QP.PostRecv(slices.Repeat([]verbs.RecvWR{{ID: 2}}, 4)...))
		for range 4 {
			a.Expect(verbs.Completion{ID: 2, Op: verbs.CompletedSend})
			b.Expect(verbs.Completion{ID: 2, Op: verbs.CompletedRecv})
		}
	})
}

func TestUnreliableConnection(t *testing.T) {
	onEachMemory(t, rig.Options{QP: verbs.QPConfig{Type: verbs.UC}}, func(_ *testing.T, a, b *rig.End) {
		rig.Messages(a, b, 0, 1, 4097, 60000)

		// A message that is too long, or has a wrong key, costs only itself.
		b.Recv(1, 0, 10)
		a.Do(verbs.SendWR{Op: verbs.OpSend, SGEs: a.Range(0, 11)})
		a.Do(verbs.SendWR{Op: verbs.OpWriteImm, SGEs: a.Range(0, 5)})
		a.Do(verbs.SendWR{Op: verbs.OpSend, SGEs: a.Range(0, 10)})
		b.Expect(verbs.Completion{ID: 1, Op: verbs.CompletedRecv, Length: 10})
		b.ExpectState(verbs.StateRTS)
	})
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	onEachMemory(t, rig.Options{}, func(_ *testing.T, a, b *rig.End) { rig.ExpectNoAllocation(a, b) })
}
