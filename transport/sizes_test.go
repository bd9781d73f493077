package transport_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// transfer moves one message between virtual regions, across the PSN wrap, and then a second.
func transfer(t *testing.T, op ib.Op, m ib.MTU, size uint32) {
	t.Helper()
	const first ib.PSN = 0xfffffe
	a, b := newScript(t, pathMTU(m), firstPSN(first)), newScript(t, pathMTU(m), firstPSN(first))
	near, far := a.Memory.RegisterVirtual(size), b.Memory.RegisterVirtual(size)
	w, target, opcode := wr(1, op, 0).local(near.SGE).key(far.Key), far, ib.CompletedWrite
	w.RemoteAddr = far.Addr
	var arrivals []completion
	switch op {
	case ib.OpRead:
		target, opcode = near, ib.CompletedRead
	case ib.OpSend:
		b.PostReceive(receiveInto(1, far.SGE))
		opcode, arrivals = ib.CompletedSend, []completion{received(1, int(size))}
	default:
	}
	a.Post(w, wr(2, ib.OpRead, 1))
	exchange(a, b)
	a.ExpectSends(done(1, opcode, int(size)), done(2, ib.CompletedRead, 1))
	b.ExpectReceives(arrivals...)
	if target.Stored != uint64(size) || target.WrongStores > 0 {
		t.Errorf("%v of %d bytes at MTU %d stored %d, with %d packets wrong", op, size, m, target.Stored, target.WrongStores)
	}
	packets := max(1, (int(size)+int(m)-1)/int(m))
	if got, want := b.Snapshot(), first.Add(packets+1); got.RecvPSN != want || got.MSN != 2 {
		t.Errorf("%v of %d bytes at MTU %d ends at PSN %#x and MSN %d, want %#x and 2", op, size, m, got.RecvPSN, got.MSN, want)
	}
}

func TestEverySizeAtEveryMTU(t *testing.T) {
	for m := ib.MTU(256); m <= 4096; m *= 2 {
		n := uint32(m)
		for _, size := range []uint32{0, 1, 2, 3, 4, 33, n - 1, n, n + 1, 2*n - 1, 2 * n, 2*n + 1, 3 * n, 1 << 20, 1<<20 + 1} {
			for _, op := range []ib.Op{ib.OpSend, ib.OpWrite, ib.OpRead} {
				transfer(t, op, m, size)
			}
		}
	}
}

func skipUnderRace(t *testing.T) {
	if testhost.Race() {
		t.Skip("the race detector allocates")
	}
}

// At MTU 256 the largest message has 2^23 packets: half of all PSNs.
func TestLargestMessagesArriveWithoutAllocating(t *testing.T) {
	skipUnderRace(t)
	for _, c := range []struct {
		op  ib.Op
		mtu ib.MTU
	}{{ib.OpWrite, 256}, {ib.OpRead, 256}, {ib.OpSend, 512}, {ib.OpWrite, 1024}, {ib.OpRead, 2048}, {ib.OpSend, 4096}} {
		t.Run(fmt.Sprint(c.op, "/", c.mtu), func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			transfer(t, c.op, c.mtu, ib.MaxMessage)
			runtime.ReadMemStats(&after)
			if after.Mallocs-before.Mallocs > 1000 {
				t.Errorf("%d allocations, which setting up cannot explain", after.Mallocs-before.Mallocs)
			}
		})
	}
}

func TestLargestReadWaitsUntilPSNsAreUnambiguous(t *testing.T) {
	s := newScript(t)
	s.Post(send(1, "a"), wr(2, ib.OpRead, 0).local(s.Memory.RegisterVirtual(ib.MaxMessage).SGE), send(3, "b"))
	s.Expect(sendOnly(0, "a"))
	s.Inject(ack(0))
	s.Expect(readRequest(1, 0, ib.MaxMessage))
	s.Wait(timeout)
	s.Expect(readRequest(1, 0, ib.MaxMessage))
}

func TestLargestReadCanBeRepeated(t *testing.T) {
	s := newScript(t)
	s.region.Length = ib.MaxMessage // Only its start is read.
	s.Store(0, aaa)
	for range 2 {
		s.Inject(readRequest(0, 0, ib.MaxMessage))
		s.ExpectNext(readFirst(0, aaa).msn(1))
	}
}

func TestSteadyStateDoesNotAllocate(t *testing.T) {
	skipUnderRace(t)
	reliable := []work{wr(1, ib.OpRead, 600), wr(2, ib.OpFetchAdd, 8), wr(3, ib.OpCompareSwap, 8), wr(4, ib.OpAtomicWrite, 8), wr(5, ib.OpWrite, 600)}
	for service, requests := range map[ib.QPType][]work{ib.RC: reliable, ib.UC: {wr(1, ib.OpWrite, 600)}, ib.UD: nil} {
		a, b := newScript(t, qpType(service)), newScript(t, qpType(service))
		requests = append(requests, send(6, "inline"), wr(7, ib.OpSendImm, 600))
		buffer := receive(1)
		succeeded := 0
		a.Sends.OnCompletion = func(c transport.Completion) {
			if c.Status == ib.StatusSuccess {
				succeeded++
			}
		}
		b.Receives.OnCompletion = a.Sends.OnCompletion
		const rounds = 100
		// One long run, as AllocsPerRun rounds down. It makes another first, in which rings grow.
		allocations := testing.AllocsPerRun(1, func() {
			succeeded = 0
			for round := range rounds {
				b.PostReceive(buffer, buffer)
				a.Post(requests...)
				if service == ib.RC && round%2 == 0 {
					a.next() // A loss must not allocate either.
				}
				exchange(a, b)
			}
		})
		if want := rounds * (len(requests) + 2); allocations != 0 || succeeded != want {
			t.Errorf("%v: %v allocations, and %d of %d requests succeeded", service, allocations, succeeded, want)
		}
	}
}
