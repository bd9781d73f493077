package copies

import (
	"bytes"
	"os"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

// sizes has one that the library copies to its slot, one that it stages, and one that it leaves to the daemon.
var sizes = []int{64, 100_000, 300_000}

func TestABadKeyGivesAnErrorCompletion(t *testing.T) {
	onEveryWay(t, func(t *testing.T, w way) {
		for _, size := range sizes {
			for name, spoil := range map[string]func(*rig.End, *verbs.SGE){
				"wrong":       func(_ *rig.End, s *verbs.SGE) { s.Key++ },
				"outside":     func(e *rig.End, s *verbs.SGE) { s.Addr += uint64(len(e.MR.Bytes()) - size + 1) },
				"far outside": func(_ *rig.End, s *verbs.SGE) { s.Addr = 8 },
				"closed":      func(e *rig.End, _ *verbs.SGE) { rig.Check(t, e.MR.Close()) },
				"of another domain": func(e *rig.End, s *verbs.SGE) {
					s.Key = rig.Must(rig.Must(e.Dev.AllocPD())(t).RegisterMR(e.MR.Bytes(), rig.AllAccess))(t).Key()
				},
			} {
				t.Log(size, "bytes,", name)
				a, b := w.pair(t)
				request := remote(verbs.OpWrite, a, b, 0, size)
				a.Do(request)
				a.Fill(0, size, 1)
				spoil(a, &request.SGEs[0])
				a.Fails(request, verbs.StatusLocalProtection)
				b.ExpectBytes(0, make([]byte, size))

				a, b = w.pair(t)
				buffer := b.Range(0, size)
				spoil(b, &buffer[0])
				rig.Check(t, b.QP.PostRecv(verbs.RecvWR{SGEs: buffer}))
				a.Fails(send(a, 0, size), verbs.StatusRemoteOperation)
				expectStatus(b, verbs.StatusLocalProtection)
			}
		}
	})
}

func expectStatus(e *rig.End, want verbs.Status) {
	e.T.Helper()
	if c := e.Next(); c.Status != want {
		e.T.Fatalf("got %+v, want %v", c, want)
	}
}

// lostRegion returns a region whose memory has gone: that of a file which was then cut short.
func lostRegion(e *rig.End, size int) []verbs.SGE {
	t := e.T
	file := rig.Must(os.CreateTemp(t.TempDir(), ""))(t)
	defer file.Close()
	rig.Check(t, file.Truncate(int64(size)))
	memory := rig.Must(abi.Map(int(file.Fd()), size))(t)
	t.Cleanup(func() { rig.Check(t, unix.Munmap(memory)) })
	mr := rig.Must(e.PD.RegisterMR(memory, rig.AllAccess))(t)
	rig.Check(t, file.Truncate(0))
	return []verbs.SGE{mr.SGE(0, size)}
}

func TestABadAddressGivesAnErrorCompletion(t *testing.T) {
	onEveryWay(t, func(t *testing.T, w way) {
		for _, size := range sizes {
			a, b := w.pair(t)
			a.Fails(verbs.SendWR{Op: verbs.OpWrite, SGEs: lostRegion(a, size), Remote: b.MR.Remote()}, verbs.StatusLocalProtection)

			a, b = w.pair(t)
			want, lost := a.Fill(0, size, 1), lostRegion(b, size)[0]
			a.Post(remote(verbs.OpWrite, a, b, 0, size),
				verbs.SendWR{Op: verbs.OpWrite, SGEs: a.Range(0, size), Remote: verbs.Remote{Addr: lost.Addr, Key: lost.Key}})
			a.Done()
			expectStatus(a, verbs.StatusRemoteAccess)
			b.ExpectBytes(0, want)

			a, b = w.pair(t)
			want = a.Fill(0, size, 2)
			b.Recv(0, 0, size)
			rig.Check(t, b.QP.PostRecv(verbs.RecvWR{SGEs: lostRegion(b, size)}))
			a.Post(send(a, 0, size), send(a, 0, size), remote(verbs.OpWrite, a, b, size, 8))
			for range 3 { // The daemon meets the bad buffer before the library does.
				a.Next()
			}
			b.Done()
			b.ExpectBytes(0, want)
			expectStatus(b, verbs.StatusLocalProtection)
			b.ExpectState(verbs.StateError)
		}
	})
}

func TestAFencedSendSeesWhatTheREADBrought(t *testing.T) {
	onEveryWay(t, func(t *testing.T, w way) {
		for _, size := range sizes {
			a, b := w.pair(t)
			want, fenced := b.Fill(0, size, 1), send(a, 0, size)
			fenced.Flags = verbs.SendFence
			b.Recv(0, size, size)
			b.Recv(0, 2*size, size)
			a.Post(remote(verbs.OpRead, a, b, 0, size), fenced, send(a, 0, size))
			for i := 1; i <= 2; i++ { // The second is behind the fence too.
				b.Done()
				b.ExpectBytes(i*size, want)
			}
		}
	})
}

func TestATailLandsLast(t *testing.T) {
	onEveryWay(t, func(t *testing.T, w way) {
		a, b := w.pair(t)
		for _, size := range []int{64, 4096, 64 << 10} {
			target := b.MR.Bytes()[:size]
			tail := abi.At[atomic.Uint64](target[size-8:])
			for round := range byte(100) {
				want := bytes.Repeat([]byte{round + 1}, size)
				copy(a.MR.Bytes(), want)
				a.Post(remote(verbs.OpWrite, a, b, 0, size))
				for ctx := rig.Context(t); tail.Load() != uint64(round+1)*0x0101010101010101; {
					rig.Check(t, ctx.Err())
				}
				if target[size-9] != round+1 || !bytes.Equal(target, want) {
					t.Fatalf("the tail of %d bytes came before the rest", size)
				}
				a.Done()
			}
		}
	})
}

func TestDataIsInPlaceForAnyThreadThatPolls(t *testing.T) {
	const threads, messages = 4, 100
	onEveryWay(t, func(t *testing.T, w way) {
		a, b := w.pair(t)
		ctx, want, results := rig.Context(t), a.Fill(0, threads*messages*64, 1), make(chan bool, threads*messages)
		for range threads {
			go func() {
				var done [1]verbs.Completion
				for range messages {
					_, err := b.CQ.Wait(ctx, done[:])
					at := done[0].ID
					results <- err == nil && bytes.Equal(b.MR.Bytes()[at:][:64], want[at:][:64])
				}
			}()
		}
		for at := 0; at < len(want); at += 64 {
			b.Recv(uint64(at), at, 64)
			a.Do(send(a, at, 64))
		}
		for range threads * messages {
			if !<-results {
				t.Fatal("a message was not in place")
			}
		}
	})
}

// The receiver polls only at the end.
func TestASENDComesBeforeWhatFollowsIt(t *testing.T) {
	onEveryWay(t, func(t *testing.T, w way) {
		a, b := w.pair(t)
		deliver := func(seed uint32) []byte {
			want := a.Fill(0, 64, seed)
			b.Recv(0, 0, 64)
			a.Do(send(a, 0, 64))
			return want
		}
		want := deliver(1)
		clear(a.MR.Bytes()[:64])
		a.Do(remote(verbs.OpRead, a, b, 0, 64))
		a.ExpectBytes(0, want)

		want = deliver(2)
		a.Do(verbs.SendWR{Op: verbs.OpFetchAdd, SGEs: a.Range(64, 8), Remote: b.MR.Remote()})
		a.ExpectBytes(64, want[:8])

		want = deliver(3)
		copy(want[8:], a.Fill(8, 16, 4))
		a.Do(remote(verbs.OpWrite, a, b, 8, 16))
		for range 3 {
			b.Done()
		}
		b.ExpectBytes(0, want)
	})
}

func TestASENDComesBeforeAWRITEByTheKeyOfAnAllocation(t *testing.T) {
	onEveryWay(t, func(t *testing.T, w way) {
		a, b := w.pair(t)
		allocated := rig.Must(b.PD.AllocMR(4096, rig.AllAccess))(t)
		alias := rig.Must(b.PD.RegisterMR(allocated.Bytes(), rig.AllAccess))(t)
		for round := range uint32(2) {
			want := a.Fill(0, 128, round)[64:]
			rig.Check(t, b.QP.PostRecv(verbs.RecvWR{SGEs: []verbs.SGE{alias.SGE(0, 64)}}))
			a.Do(send(a, 0, 64))
			a.Do(verbs.SendWR{Op: verbs.OpWrite, SGEs: a.Range(64, 64), Remote: allocated.Remote()})
			b.Done()
			if !bytes.Equal(allocated.Bytes()[:64], want) {
				t.Fatal("the SEND has overwritten the WRITE that followed it")
			}
			rig.Check(t, alias.Reregister(b.PD, rig.AllAccess))
		}
	})
}

func TestNothingIsWrittenOnceTheBufferIsTheProgramsAgain(t *testing.T) {
	onEveryWay(t, func(t *testing.T, w way) {
		for name, end := range map[string]func(*rig.End){
			"the region is closed": func(e *rig.End) { rig.Check(t, e.MR.Close()) },
			"it is re-registered":  func(e *rig.End) { rig.Check(t, e.MR.Reregister(e.PD, 0)) },
			"the QP is closed":     func(e *rig.End) { rig.Check(t, e.QP.Close()) },
			"the QP is reset":      func(e *rig.End) { e.MoveTo(verbs.StateReset) },
		} {
			a, b := w.pair(t)
			want, buffer := a.Fill(0, 64, 1), b.MR.Bytes()[:64]
			b.Recv(0, 0, 64)
			a.Do(send(a, 0, 64))
			end(b)
			if !bytes.Equal(buffer, want) {
				t.Errorf("%s: the message is missing", name)
			}
			clear(buffer)
			b.Done()
			if !bytes.Equal(buffer, make([]byte, 64)) {
				t.Errorf("%s: the poll has written to the buffer", name)
			}
		}
	})
}

func TestMessagesBeyondTheLogsRoomArriveWithoutAPoll(t *testing.T) {
	const size, messages = 4000, 128
	onEveryWay(t, func(t *testing.T, w way) {
		a, b := w.pair(t)
		a.Fill(0, size*messages, 1)
		for i := range messages {
			b.Recv(0, i/2*size, size) // Two for each buffer, of which the second stays.
			a.Do(send(a, i*size, size))
		}
		for range messages {
			b.Done()
		}
		want := testhost.Pattern(size*messages, 1)
		for i := 1; i < messages; i += 2 {
			b.ExpectBytes(i/2*size, want[i*size:][:size])
		}
	})
}
