package nic

import (
	"math/bits"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A datagram is a UD packet on its way out. Where it goes is known only once it has been built,
// so it is built here, and waits here if there is no room for it yet.
type datagram struct {
	route  *route // Nil if there is none.
	from   *qp    // Nil for the device's own.
	size   int
	packet [link.MaxFrame]byte
}

func (d *datagram) waiting() bool { return d.route != nil }

// transmitDatagrams is transmitFrom for UD.
func (w *worker) transmitDatagrams(q *qp, limit int) (sent int, more bool) {
	d := &w.datagram
	for ; sent < limit && !d.waiting(); sent++ {
		if d.size = q.engine.Transmit(w.now, d.packet[:]); d.size == 0 {
			return sent, false
		}
		d.route, d.from = q.send.dest, q
		w.sendDatagram()
	}
	return sent, true
}

// tryDatagram sends the waiting datagram, if there is one and it has room.
func (w *worker) tryDatagram() {
	d := &w.datagram
	if !d.waiting() {
		return
	}
	r := *d.route
	r.SetMACs(w.state.MAC, r.hop.MAC())
	var p wire.Packet
	p.Decode(d.packet[:d.size])
	out := w.senderFor(&r, p.DestQP)
	if frame := out.Frame(); frame != nil {
		copy(frame[r.Size():], d.packet[:d.size])
		size := w.seal(&r, frame, d.size)
		w.countSent(d.from, 1, size)
		if p.DestQP == ib.MulticastQPN && r.dest.IsMulticast() {
			w.forward(frame[:size], (*w.dev.members.Load())[r.dest])
		}
		out.Send(size)
		d.route, d.from = nil, nil
	}
	if r.local {
		out.Flush()
	}
}

// forward copies a multicast frame to some workers. One that is too far behind misses it.
func (w *worker) forward(frame []byte, to workerSet) {
	for ; to != 0; to &= to - 1 {
		out := w.local[bits.TrailingZeros64(uint64(to))]
		if room := out.Frame(); len(room) >= len(frame) {
			out.Send(copy(room, frame))
		} else {
			w.counters[dropInboxFull]++
		}
		out.Flush()
	}
}
