package rig

import (
	"runtime"
	"time"

	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

// ExpectNoAllocation requires that every RC operation, once warmed up, makes the whole process
// allocate nothing: neither the client nor the workers, if those are in it.
//
// It does not use testing.AllocsPerRun, which would take the workers' processors away, and
// rounds down.
func ExpectNoAllocation(a, b *End) {
	t := a.T
	t.Helper()
	if testhost.Race() {
		t.Skip("the race detector allocates")
	}
	round := newRound(a, b)
	var fewest uint64 = 1<<64 - 1
	// Lists grow while they warm up, and the runtime allocates now and then. One clean run is proof.
	for attempt := 0; attempt < 20 && fewest > 0; attempt++ {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for i := range 50 {
			if err := round(); err != nil {
				t.Fatal(err)
			}
			if i%10 == 0 {
				time.Sleep(2 * time.Millisecond) // Falling asleep and waking must not allocate either.
			}
		}
		runtime.ReadMemStats(&after)
		fewest = min(fewest, after.Mallocs-before.Mallocs)
	}
	if fewest > 0 {
		t.Errorf("50 rounds made at least %d allocations", fewest)
	}
}

func newRound(a, b *End) func() error {
	there, ctx := b.MR.Remote(), Context(a.T)
	receives := []verbs.RecvWR{{SGEs: b.Range(0, 10000)}, {SGEs: b.Range(0, 64)}, {}}
	requests := []verbs.SendWR{
		{Op: verbs.OpSend, SGEs: a.Range(0, 10000)},
		{Op: verbs.OpSendImm, Inline: make([]byte, 64)},
		{Op: verbs.OpWriteImm, SGEs: a.Range(0, 10000), Remote: there},
		{Op: verbs.OpRead, SGEs: a.Range(0, 10000), Remote: there},
		{Op: verbs.OpFetchAdd, SGEs: a.Range(0, 8), Remote: there},
		{Op: verbs.OpCompareSwap, SGEs: a.Range(0, 8), Remote: there},
	}
	done := make([]verbs.Completion, 1)
	return func() error {
		if err := b.QP.PostRecv(receives...); err != nil {
			return err
		}
		if err := a.QP.PostSend(requests...); err != nil {
			return err
		}
		for i := range len(requests) + len(receives) {
			cq := a.CQ
			if i >= len(requests) {
				cq = b.CQ
			}
			if _, err := cq.Wait(ctx, done); err != nil {
				return err
			}
			if err := done[0].Err(); err != nil {
				return err
			}
		}
		return nil
	}
}
