package verbs

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rxed/rxed/internal/abi"
)

// spinTime is how long Wait polls before it sleeps. Waking up costs about as much.
const spinTime = 50 * time.Microsecond

// Wait is Poll, but waits until there is at least one completion or the context ends. It polls for
// some tens of microseconds and then sleeps.
func (cq *CQ) Wait(ctx context.Context, into []Completion) (int, error) {
	n, err := cq.Poll(into)
	if n > 0 || err != nil || len(into) == 0 {
		return n, err
	}
	for start := time.Now(); time.Since(start) < spinTime; {
		n, err = cq.Poll(into)
		if n > 0 || err != nil {
			return n, err
		}
	}
	return cq.sleep(ctx, into, abi.ArmedAny)
}

// WaitSolicited is Wait, but if the queue is empty it sleeps on until a solicited message or
// a failure arrives. It then returns the oldest completions, of whatever kind. A Wait on the same
// queue at the same time may wake it early.
func (cq *CQ) WaitSolicited(ctx context.Context, into []Completion) (int, error) {
	return cq.sleep(ctx, into, abi.ArmedSolicited)
}

func (cq *CQ) sleep(ctx context.Context, into []Completion, armed uint32) (int, error) {
	wake := cq.waiters.join()
	defer cq.leave(wake)
	cq.dev.sleepers.Add(1)
	defer cq.dev.sleepers.Add(-1)
	for {
		cq.arm(armed)
		if n, err := cq.Poll(into); n > 0 || err != nil || len(into) == 0 {
			return n, err
		}
		if cq.dev.engine != nil {
			cq.rest()
		}
		select {
		case <-wake:
		case <-cq.dev.gone:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// arm asks for an event, without narrowing what another waiter has asked for.
func (cq *CQ) arm(armed uint32) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.mapping != nil && cq.ring.Armed.Load() < armed {
		cq.ring.Armed.Store(armed)
	}
}

// leave ends a wait. The last waiter withdraws the request for an event.
func (cq *CQ) leave(wake chan struct{}) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if last := cq.waiters.leave(wake); last && cq.mapping != nil {
		cq.ring.Armed.Store(0)
	}
}

// rest hands an embedded device back to its own goroutine. An open CQ keeps the device open.
func (cq *CQ) rest() {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.mapping != nil {
		cq.dev.engine.Rest()
	}
}

// waiters are the goroutines that sleep on a CQ. Their channels are used again, so that waiting
// does not allocate.
type waiters struct {
	mu            sync.Mutex
	active, spare []chan struct{}
}

func (w *waiters) join() (wake chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if last := len(w.spare) - 1; last >= 0 {
		wake, w.spare = w.spare[last], w.spare[:last]
	} else {
		wake = make(chan struct{}, 1)
	}
	w.active = append(w.active, wake)
	return wake
}

func (w *waiters) leave(wake chan struct{}) (last bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-wake:
	default:
	}
	i := slices.Index(w.active, wake)
	w.active, w.spare = slices.Delete(w.active, i, i+1), append(w.spare, wake)
	return len(w.active) == 0
}

func (w *waiters) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, wake := range w.active {
		signal(wake)
	}
}
