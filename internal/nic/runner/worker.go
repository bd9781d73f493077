// Package runner gives each shard a thread: a worker, which runs its passes, and spins, yields or
// sleeps between them. An embedding program may run the passes on its own thread instead.
package runner

import (
	"cmp"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/alarm"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/transport"
)

// A Worker runs one shard.
type Worker struct {
	status *abi.WorkerStatus
	alarm  alarm.Alarm
	lease  lease
	idle   idlePolicy // Its goroutine's own.

	running sync.WaitGroup
	started bool
	stopped atomic.Bool
	asleep  atomic.Bool // Its goroutine is in a sleep that the alarm has not been set for.

	lock     shardLock // Held for a pass. It guards all below, and the shard's QPs.
	shard    *engine.Shard
	port     link.Port
	kicks    kickSet
	lastPass transport.Time
}

// New returns a worker that has not been started, for a shard and its port.
func New(shard *engine.Shard, port link.Port, status *abi.WorkerStatus) (w *Worker, err error) {
	w = &Worker{shard: shard, port: port, status: status}
	w.lease.timer, w.kicks.epoll = -1, -1
	w.alarm, err = alarm.New()
	if err == nil {
		err = cmp.Or(w.kicks.open(), w.lease.open())
	}
	if err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Start starts the worker's goroutine, on one CPU unless that is negative.
func (w *Worker) Start(cpu int) error {
	reserveProcessors(1)
	w.started = true
	pinned := make(chan error)
	w.running.Go(func() {
		var err error
		if cpu >= 0 {
			err = pin(cpu)
		}
		pinned <- err
		w.run()
	})
	return <-pinned
}

// Stop ends the worker's goroutine, and waits for that.
func (w *Worker) Stop() {
	w.stopped.Store(true)
	w.alarm.Set()
	w.running.Wait()
}

// Close releases a worker that is not running.
func (w *Worker) Close() {
	if w.started {
		reserveProcessors(-1)
	}
	w.alarm.Close()
	w.lease.timer.Close()
	abi.CloseAll(w.kicks.epoll)
}

func (w *Worker) run() {
	for !w.stopped.Load() {
		if w.lease.held.Load() {
			w.standBy()
			continue
		}
		w.lock.enter()
		next := w.plan(w.pass())
		w.lock.leave()
		switch next {
		case stepYield:
			w.idle.yield()
		case stepSleep:
			w.sleep(0)
		case stepHandOver:
			w.handOver()
		case stepSpin:
		}
	}
}

// pass runs a pass of the shard, which is locked.
func (w *Worker) pass() engine.Progress {
	now := Now()
	w.lastPass = now
	if w.shard.HasParked() && now >= w.kicks.nextRead {
		w.kicks.nextRead = now.Add(kickInterval)
		w.readKicks()
	}
	return w.shard.Pass(now)
}

// pin ties the calling goroutine to one CPU for the rest of its life.
func pin(id int) error {
	runtime.LockOSThread()
	var set unix.CPUSet
	set.Set(id)
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		return fmt.Errorf("pin a worker to CPU %d: %w; list only CPUs that this process may use", id, err)
	}
	return nil
}

var processors struct {
	sync.Mutex
	workers int
}

// reserveProcessors keeps GOMAXPROCS two above the number of workers, which may all be spinning
// while the control plane and the runtime have work.
func reserveProcessors(workers int) {
	processors.Lock()
	defer processors.Unlock()
	processors.workers += workers
	if runtime.GOMAXPROCS(0) < processors.workers+2 {
		runtime.GOMAXPROCS(processors.workers + 2)
	}
}
