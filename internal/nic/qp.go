package nic

import (
	"net/netip"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic/budget"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A qp is a queue pair as its worker sees it. Making and changing one is in qp_control.go.
type qp struct {
	engine  *transport.QP
	worker  *worker
	route   *route // Nil on UD, and before RTR.
	number  ib.QPN
	peer    ib.QPN
	typ     ib.QPType
	traffic report.Traffic

	// Its places in the worker's lists.
	lanes       *lanes
	nextReady   *qp
	ready       bool
	posted      bool // Its queues may have new entries, which a QP that has failed must flush.
	holding     bool
	touched     bool
	storeFailed bool
	flow        budget.Flow
	timerIndex  int // In the heap, or -1.

	send sendQueue
	recv receiveQueue
	view memoryView

	path    abi.Path
	handles []*qpHandle // One, except for an XRC target.
	onStop  func()      // Called once, when it next goes to ERROR or RESET.
	windows map[*mw]*grant
	groups  map[netip.Addr]func() // Each with the way to leave it.

	// All but an XRC target have these,
	session  *session
	mapping  []byte
	doorbell uint32
	// and only an XRC target these.
	xrcd  *xrcd
	ports map[ib.SRQN]*xrcPort
}

// touch has the worker publish the QP's queue indices at the end of the batch.
func (q *qp) touch() {
	if !q.touched {
		q.touched = true
		q.worker.touched = append(q.worker.touched, q)
	}
}

// StateChanged is part of transport.Observer.
func (q *qp) StateChanged(s ib.QPState) {
	q.checkStopped(s)
	if q.mapping == nil {
		return
	}
	if s == ib.StateReset {
		q.send.discard()
		q.recv.discard()
	}
	q.send.ring.State.Store(uint32(s))
}

func (q *qp) checkStopped(s ib.QPState) {
	if q.onStop != nil && (s == ib.StateError || s == ib.StateReset) {
		q.onStop()
		q.onStop = nil
	}
}

// Event is part of transport.Observer.
func (q *qp) Event(t ib.EventType, cause ib.Cause) {
	q.worker.events = append(q.worker.events, event{q, t, cause})
}

// Unanswered is part of transport.Observer.
func (q *qp) Unanswered() { q.route.hop.Suspect() }
