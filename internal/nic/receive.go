package nic

import (
	"errors"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

func (w *worker) receiveFromWire(frame []byte) {
	switch err := w.envelope.Open(frame); {
	case err == nil:
		w.dispatch(frame, true)
	case errors.Is(err, wire.ErrICRC):
		w.counters[dropICRC]++
	default:
		w.counters[dropMalformed]++
	}
}

// receiveFromInbox takes a frame from this device, which has no ICRC or has had it checked.
func (w *worker) receiveFromInbox(frame []byte) {
	if w.envelope.Split(frame) {
		w.dispatch(frame, false)
	} else {
		w.counters[dropMalformed]++
	}
}

// dispatch hands the packet in w.envelope to the QPs that it is for.
func (w *worker) dispatch(frame []byte, fromWire bool) {
	p := &w.packet
	if !p.Decode(w.envelope.Packet) {
		w.counters[dropMalformed]++
		return
	}
	w.traffic.ReceivedPackets++
	w.traffic.ReceivedBytes += uint64(len(frame))
	q := w.lastQP
	if q == nil || q.number != p.DestQP {
		if q = w.qps[p.DestQP]; q == nil {
			w.dispatchSpecial(frame, fromWire)
			return
		}
		w.lastQP = q
	}
	if q.route != nil && !q.route.IsReply(&w.envelope) || q.typ == ib.UD && !w.isForDevice() {
		w.counters[dropAddress]++
		return
	}
	w.deliver(q, len(frame))
}

// dispatchSpecial takes a packet whose destination is no QP of a client.
func (w *worker) dispatchSpecial(frame []byte, fromWire bool) {
	switch w.packet.DestQP {
	case ib.MulticastQPN:
		w.receiveMulticast(frame, fromWire)
	case managementQPN:
		w.dev.cm.receive(w)
	default:
		w.counters[dropNoQP]++
	}
}

func (w *worker) isForDevice() bool {
	_, dst := w.envelope.Addresses()
	return w.state.IsLocal(dst)
}

func (w *worker) deliver(q *qp, size int) {
	q.traffic.ReceivedPackets++
	q.traffic.ReceivedBytes += uint64(size)
	q.engine.Handle(w.now, &w.envelope, &w.packet)
	if !q.holding && q.engine.ACKDeadline() != transport.Never {
		q.holding = true
		w.held = append(w.held, q)
	}
	w.follow(q)
}

// follow schedules what a packet or a timer has left a QP to do.
func (w *worker) follow(q *qp) {
	if !q.ready && q.engine.Busy() {
		w.enqueue(q)
	}
	w.timers.schedule(q)
}
