package nic

import (
	"errors"
	"time"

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
	if w.endRun(); w.mixed {
		w.mixed = false
		w.port.ExpectBursts()
	}
	return n
}

// handler returns what takes the frames of the wire, or those of the inbox.
func (w *worker) handler(fromWire bool) func([]byte) {
	return func(frame []byte) {
		if w.capture != nil && fromWire {
			w.record(frame)
		}
		if w.injector != nil {
			w.inject(frame, fromWire)
		} else {
			w.accept(frame, fromWire)
		}
	}
}

// accept hands a frame to the QPs that it is for. One from this device has no ICRC, or has had it
// checked.
func (w *worker) accept(frame []byte, fromWire bool) {
	var err error
	if fromWire {
		err = w.envelope.Open(frame)
	} else if !w.envelope.Split(frame) {
		err = wire.ErrMalformed
	}
	p := &w.packet
	if err != nil || !p.Decode(w.envelope.Packet) {
		w.countUnreadable(err)
		return
	}
	w.traffic.ReceivedPackets++
	w.traffic.ReceivedBytes += uint64(len(frame))
	q := w.lastQP
	if q == nil || q.number != p.DestQP {
		w.mixed = true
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

func (w *worker) countUnreadable(err error) {
	if errors.Is(err, wire.ErrICRC) {
		w.counters[dropICRC]++
	} else {
		w.counters[dropMalformed]++
	}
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
	if q != w.receiving {
		w.endRun()
		w.receiving = q
	}
	q.traffic.ReceivedPackets++
	q.traffic.ReceivedBytes += uint64(size)
	q.engine.Handle(w.now, &w.envelope, &w.packet)
}

// endRun follows up on a QP once for all the packets that it has had in a row.
func (w *worker) endRun() {
	q := w.receiving
	if q == nil {
		return
	}
	w.receiving, w.mixed = nil, w.mixed || q.typ == ib.UC || q.typ == ib.UD
	if !q.holding && q.engine.ACKDeadline() != transport.Never {
		q.holding = true
		w.held = append(w.held, q)
	}
	q.flow.Received(time.Duration(w.now))
	w.follow(q)
}

// follow schedules what a packet or a timer has left a QP to do.
func (w *worker) follow(q *qp) {
	if !q.ready && q.engine.Busy() {
		w.enqueue(q)
	}
	w.timers.schedule(q)
}
