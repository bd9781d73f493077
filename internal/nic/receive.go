package nic

import (
	"errors"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// receive takes a batch from each source, and returns the number of frames.
func (w *worker) receive() int {
	n := w.port.Receive(batch, w.fromWire) + w.inbox.Receive(batch, w.fromInbox)
	if w.injector != nil {
		n += w.receiveDelayed(w.now, 4*batch)
	}
	return n
}

func (w *worker) receiveFromWire(frame []byte) {
	if w.capture != nil {
		w.record(frame)
	}
	if w.injector != nil {
		w.inject(frame, true)
	} else {
		w.accept(frame, true)
	}
}

func (w *worker) receiveFromInbox(frame []byte) {
	if w.injector != nil {
		w.inject(frame, false)
	} else {
		w.accept(frame, false)
	}
}

// accept opens a frame. One from this device has no ICRC, or has had it checked.
func (w *worker) accept(frame []byte, fromWire bool) {
	var err error
	if fromWire {
		err = w.envelope.Open(frame)
	} else if !w.envelope.Split(frame) {
		err = wire.ErrMalformed
	}
	switch {
	case err == nil:
		w.dispatch(frame, fromWire)
	case errors.Is(err, wire.ErrICRC):
		w.counters[dropICRC]++
	default:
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
	q.account()
	w.timers.schedule(q)
}
