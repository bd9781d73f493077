package runner

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/rxed/rxed/internal/nic/engine"
)

// Patience is how long [Worker.Try] waits before it takes a worker to be stuck. A pass lasts that long
// only in a page fault of a client, such as on a file system that does not answer.
const Patience = 500 * time.Millisecond

// A shardLock is a mutex that favours the control plane. A worker that locks again at once would starve
// other goroutines for a millisecond. So they take gate first and set wanted, and the worker then
// waits its turn at the gate.
type shardLock struct {
	mu, gate sync.Mutex
	wanted   atomic.Bool
	overdue  atomic.Int32 // Callers of Try that have given up, and whose wait has not ended.
}

// enter locks for a pass.
func (l *shardLock) enter() {
	if l.wanted.Load() {
		l.gate.Lock()
		defer l.gate.Unlock()
	}
	l.mu.Lock()
}

func (l *shardLock) leave() { l.mu.Unlock() }

// interrupt locks between two passes.
func (l *shardLock) interrupt() {
	l.gate.Lock()
	l.wanted.Store(true)
	l.mu.Lock()
}

func (l *shardLock) resume() {
	l.wanted.Store(false)
	l.mu.Unlock()
	l.gate.Unlock()
}

// tryInterrupt is interrupt, but gives up on a worker that is stuck.
func (l *shardLock) tryInterrupt() bool {
	if l.overdue.Load() > 0 {
		return false
	}
	if l.gate.TryLock() {
		if l.mu.TryLock() {
			return true
		}
		l.gate.Unlock()
	}
	got, gaveUp := make(chan struct{}), make(chan struct{})
	go func() {
		l.interrupt()
		select {
		case got <- struct{}{}:
		case <-gaveUp:
			l.overdue.Add(-1)
			l.resume()
		}
	}()
	select {
	case <-got:
		return true
	case <-time.After(Patience):
		l.overdue.Add(1)
		close(gaveUp)
		return false
	}
}

// Do runs f on the shard between two passes, as [engine.Shard.Control] does. It waits for as long as
// the worker is stuck, so the caller must hold no lock that others need.
func (w *Worker) Do(f func(*engine.Shard)) {
	w.lock.interrupt()
	w.control(f)
}

// Try is Do, unless the worker is stuck: then f does not run, and Try returns false.
func (w *Worker) Try(f func(*engine.Shard)) bool {
	if !w.lock.tryInterrupt() {
		return false
	}
	w.control(f)
	return true
}

func (w *Worker) control(f func(*engine.Shard)) {
	w.shard.Control(Now(), func() { f(w.shard) })
	w.lock.resume()
	w.Wake() // It may have packets to send now, or an earlier deadline.
}

// Peek is Try for an f that changes nothing, so it lets a sleeping worker sleep.
func (w *Worker) Peek(f func(*engine.Shard)) bool {
	if !w.lock.tryInterrupt() {
		return false
	}
	defer w.lock.resume()
	f(w.shard)
	return true
}

// AwaitPass returns when the worker has finished the pass that it is in.
func (w *Worker) AwaitPass() {
	w.lock.interrupt()
	w.lock.resume()
}
