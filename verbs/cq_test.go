package verbs_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/verbs"
)

// A waitResult is what a wait for one completion returned.
type waitResult struct {
	verbs.Completion
	err error
}

// startWaiters starts n waits for one completion each, and returns when the CQ is armed.
func startWaiters(ctx context.Context, t *testing.T, cq *verbs.CQ, n int, wait func(context.Context, []verbs.Completion) (int, error)) <-chan waitResult {
	t.Helper()
	results := make(chan waitResult, n)
	for range n {
		go func() {
			var done [1]verbs.Completion
			_, err := wait(ctx, done[:])
			results <- waitResult{done[0], err}
		}()
	}
	testhost.Eventually(t, "a waiter to sleep", cq.IsArmed)
	return results
}

func emptyWrites(first, n int) (list []verbs.SendWR) {
	for i := range n {
		list = append(list, verbs.SendWR{ID: uint64(first + i), Op: verbs.OpWrite})
	}
	return list
}

func TestWaitEndsWithItsContext(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, _ := rig.Connected(t, devA, devB, rig.Options{})
		ctx, cancel := context.WithCancel(rig.Context(t))
		results := startWaiters(ctx, t, a.CQ, 3, a.CQ.Wait)

		// This one's deadline must count while the others have the CQ.
		brief, stop := context.WithTimeout(t.Context(), time.Millisecond)
		defer stop()
		rig.Refused(t, rig.Err(a.CQ.Wait(brief, make([]verbs.Completion, 1))), context.DeadlineExceeded)
		rig.Refused(t, rig.Err(devA.NextEvent(brief)), context.DeadlineExceeded)

		cancel()
		for range 3 {
			rig.Refused(t, (<-results).err, context.Canceled)
		}
		a.Do(verbs.SendWR{Op: verbs.OpWrite})
	})
}

func TestEachCompletionWakesOneWaiter(t *testing.T) {
	const waiters = 6
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, _ := rig.Connected(t, devA, devB, rig.Options{})
		for range 20 {
			results := startWaiters(rig.Context(t), t, a.CQ, waiters, a.CQ.Wait)
			a.Post(emptyWrites(0, waiters/2)...)
			for _, request := range emptyWrites(waiters/2, waiters/2) {
				a.Post(request)
			}
			var seen [waiters]bool
			for range waiters {
				r := <-results
				if r.err != nil || r.Op != verbs.CompletedWrite || seen[r.ID] {
					t.Fatalf("got %+v after %v", r, seen)
				}
				seen[r.ID] = true
			}
		}
	})
}

func TestWaitSolicitedSleepsThroughOtherMessages(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b := rig.Connected(t, devA, devB, rig.Options{})
		rig.Check(t, b.QP.PostRecv(verbs.RecvWR{ID: 1}, verbs.RecvWR{ID: 2}, verbs.RecvWR{ID: 3}))
		results := startWaiters(rig.Context(t), t, b.CQ, 1, b.CQ.WaitSolicited)
		testhost.Eventually(t, "the waiter's last poll", func() bool { return isBlockedIn("verbs.(*CQ).sleep") })
		a.Do(verbs.SendWR{Op: verbs.OpSend})
		if !b.CQ.IsArmed() {
			t.Fatal("an ordinary message raised the event")
		}
		a.Do(verbs.SendWR{Op: verbs.OpSend, Flags: verbs.SendSolicited})
		if r := <-results; r.err != nil || r.ID != 1 {
			t.Fatalf("got %+v, want the oldest completion", r)
		}
		b.Expect(verbs.Completion{ID: 2, Op: verbs.CompletedRecv, Flags: verbs.WithSolicited})

		results = startWaiters(rig.Context(t), t, b.CQ, 1, b.CQ.WaitSolicited)
		b.MoveTo(verbs.StateError)
		if r := <-results; !errors.Is(r.Err(), verbs.StatusFlushed) {
			t.Fatalf("got %+v, want the flush", r)
		}
	})
}

func TestCompletionsCarryTheMonotonicTime(t *testing.T) {
	now := func() time.Duration {
		var ts unix.Timespec
		rig.Check(t, unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts))
		return time.Duration(ts.Nano())
	}
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, _ := rig.Connected(t, devA, devB, rig.Options{})
		// A completion has the time at which its worker's pass began, which may be before the post.
		start := now()
		a.ExpectState(verbs.StateRTS)
		first := a.Do(verbs.SendWR{Op: verbs.OpWrite}).Time
		second := a.Do(verbs.SendWR{Op: verbs.OpWrite}).Time
		if times := []time.Duration{start, first, second, now()}; !slices.IsSorted(times) || first == second {
			t.Errorf("the start, two completions and the end have the times %v", times)
		}
	})
}

func TestCQOverrunFailsTheQP(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		small := rig.Must(devA.CreateCQ(4))(t)
		a, b := rig.NewEnd(t, devA, rig.Options{QP: verbs.QPConfig{SendCQ: small}}), rig.NewEnd(t, devB, rig.Options{})
		rig.Connect(a, b)
		a.Post(emptyWrites(0, 5)...)
		a.ExpectEvent(verbs.Event{Type: verbs.EventCQError, Cause: ib.CauseCQOverrun, CQ: small})
		a.ExpectEvent(verbs.Event{Type: verbs.EventQPFatal, Cause: ib.CauseCQOverrun, QP: a.QP})
		a.ExpectState(verbs.StateError)

		done := make([]verbs.Completion, 8)
		if n := rig.Must(small.Poll(done))(t); n != 4 || done[3].ID != 3 {
			t.Errorf("the CQ kept %+v", done[:n])
		}
		rig.Refused(t, rig.Err(small.Wait(rig.Context(t), done)), verbs.ErrOverrun)
	})
}

func TestResizeKeepsCompletions(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b := rig.Connected(t, devA, devB, rig.Options{})
		rig.Check(t, b.CQ.Resize(4))
		next := uint64(0)
		deliver := func(n int) {
			for range n {
				b.Recv(next, 0, 0)
				a.Do(verbs.SendWR{Op: verbs.OpSend})
				next++
			}
		}
		deliver(3)
		b.Done()
		b.Done()
		deliver(3) // These wrap round the ring.
		rig.Refused(t, b.CQ.Resize(3), verbs.ErrInvalid, "4 entries")
		rig.Check(t, b.CQ.Resize(10))
		if depth := b.CQ.Depth(); depth < 10 {
			t.Fatalf("the depth is %d", depth)
		}
		deliver(6)
		for id := uint64(2); id < next; id++ {
			b.Expect(verbs.Completion{ID: id, Op: verbs.CompletedRecv})
		}

		results := startWaiters(rig.Context(t), t, b.CQ, 1, b.CQ.Wait)
		rig.Check(t, b.CQ.Resize(2))
		deliver(1)
		rig.Check(t, (<-results).err)
	})
}
