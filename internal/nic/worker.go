package nic

import (
	"cmp"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/budget"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// batch is how many frames a pass receives from each source, and how many it sends.
const batch = 32

// recoveryBuffers is how many packets a worker keeps while they wait for a gap to be filled.
const recoveryBuffers = 4096

// A worker runs the QPs whose numbers name it. The steps of its pass are in receive.go,
// publish.go, doorbell.go, timers.go and transmit.go, and what it does between passes in idle.go.
type worker struct {
	dev    *Device
	index  int
	status *abi.WorkerStatus
	alarm  link.Alarm

	stopped atomic.Bool
	asleep  atomic.Bool // Its goroutine is in a sleep that the alarm has not been set for.
	lease   lease

	// A worker that locks again at once would starve other goroutines for a millisecond. So they
	// take gate first and set wanted, and the worker then waits its turn at the gate.
	gate   sync.Mutex
	wanted atomic.Bool

	mu         sync.Mutex // Held for a pass. It guards all below, and the worker's QPs.
	now        transport.Time
	drainedAt  transport.Time // All frames that had arrived by then have been received.
	state      *link.State
	port       link.Port
	inbox      *link.Inbox
	local      []*link.InboxSender // To each worker, this one too.
	backlog    bool                // The port has frames that it could not send yet.
	stalled    bool                // The last pass had frames to send and no room for any.
	completed  bool                // The last pass made a completion.
	placed     bool                // It finished a message in a client's memory, which a program may be watching.
	mixed      bool                // This pass has received for another QP than the one before, or for one without a window.
	controlled bool                // The control plane has it, and expects queues to be flushed to the end.

	qps       map[ib.QPN]*qp
	lastQP    *qp // The last that a packet was for.
	receiving *qp // The same, until endRun.
	groups    map[netip.Addr][]*qp
	bells     bellSet
	ready     readyQueue
	held      []*qp // Those that hold an ACK back.
	timers    timerHeap
	budget    *budget.Budget[*session]
	catchUp   budget.CatchUp
	pool      *transport.Pool

	touched     []*qp
	completions []completion
	events      []event

	envelope            wire.Envelope
	packet              wire.Packet
	fromWire, fromInbox func([]byte) // Made once, since making a closure allocates.
	datagram            datagram
	parting             []partingACK // They wait behind the datagram.
	late                lateCopy
	reader              runReader
	writer              runWriter
	word                [8]byte
	discard             [link.MaxFrame]byte

	capture  *capture  // Nil unless one is running,
	injector *injector // and likewise. Both change only with the device locked too.

	pace              pace
	traffic           report.Traffic
	counters          [numCounters]uint64
	transportCounters transport.Counters
}

func newWorker(d *Device, index int, status *abi.WorkerStatus) (w *worker, err error) {
	w = &worker{
		dev: d, index: index, status: status, port: d.link.Port(index), state: d.link.State(),
		qps: map[ib.QPN]*qp{}, groups: map[netip.Addr][]*qp{}, budget: budget.New[*session](&d.budgets),
		pool: transport.NewPool(recoveryBuffers),
	}
	w.fromWire, w.fromInbox = w.handler(true), w.handler(false)
	w.alarm, w.lease.timer, w.bells.epoll = -1, -1, -1
	if w.alarm, err = link.NewAlarm(); err == nil {
		w.inbox, err = link.NewInbox()
	}
	if err == nil {
		err = cmp.Or(w.bells.open(), w.lease.open())
	}
	if err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (w *worker) close() {
	w.alarm.Close()
	w.lease.timer.Close()
	w.bells.close()
	if w.inbox != nil {
		w.inbox.Close()
	}
}

func (w *worker) run() {
	for !w.stopped.Load() {
		if w.lease.held.Load() {
			w.standBy()
			continue
		}
		w.enter()
		next := w.plan(w.pass())
		w.mu.Unlock()
		switch next {
		case stepYield:
			w.yield()
		case stepSleep:
			w.sleep()
		case stepSpin:
		}
	}
}

// pass does a bounded amount of each kind of work, and reports whether there was any.
func (w *worker) pass() (worked bool) {
	w.now, w.state, w.completed, w.placed = now(), w.dev.link.State(), false, false
	received := w.receive()
	if received < batch {
		w.drainedAt = w.now
	}
	if received > 0 {
		w.writer.flush()
		w.publish()
	}
	w.readDoorbells()
	w.fireTimers(transport.Time(w.catchUp.Horizon(time.Duration(w.now), received, received >= batch)))
	w.budget.SetDepth(w.state.ReceiveDepth)
	w.budget.Admit()
	sent := w.transmit()
	w.budget.Admit()
	w.stalled = sent == 0 && w.hasOutput()
	w.publish()
	return received+sent > 0
}

// enter locks the worker for a pass.
func (w *worker) enter() {
	if w.wanted.Load() {
		w.gate.Lock()
		defer w.gate.Unlock()
	}
	w.mu.Lock()
}

// lock stops the worker between two passes.
func (w *worker) lock() {
	w.gate.Lock()
	w.wanted.Store(true)
	w.mu.Lock()
}

func (w *worker) unlock() {
	w.wanted.Store(false)
	w.mu.Unlock()
	w.gate.Unlock()
}

// do lets the control plane act on the worker's QPs. Completions and events that f causes have
// been delivered when it returns.
func (w *worker) do(f func()) {
	w.lock()
	w.now, w.state = now(), w.dev.link.State()
	w.controlled = true
	f()
	w.publish()
	w.controlled = false
	w.budget.Admit()
	w.stalled = false
	w.unlock()
	w.wake() // It may have frames to send now, or an earlier deadline.
}

// silence resets a QP and takes it out of all lists. What it has delivered is still acknowledged:
// a program may well destroy a QP as soon as it has the last message.
func (w *worker) silence(q *qp) {
	if q.route != nil {
		q.engine.Quiesce()
		w.sendPartingACK(q)
	}
	_ = q.engine.Modify(&transport.Attr{}, ib.AttrState) // Any state can go to RESET.
	q.flow.Leave()
	q.route.release()
	q.route, q.path, q.storeFailed = nil, abi.Path{}, false
	w.timers.remove(q)
	if w.lastQP == q {
		w.lastQP = nil
	}
	// The other lists drop a QP in RESET when they next come to it, and touch no shared memory.
}

func (w *worker) portMTU() ib.MTU { return pathMTU(w.state) }
