package tap

import (
	"bytes"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/wire"
)

// A delay line grows with use from minDelayed packets to maxDelayed. Like a real queue it drops the rest.
const minDelayed, maxDelayed = 64, 1 << 16

// A delayLine holds copies of packets until they are due, in order.
type delayLine struct {
	packets    []delayed // A ring, whose buffers are kept for the next round.
	head, tail uint
}

type delayed struct {
	due         transport.Time
	packet      wire.Packet
	ip, payload []byte
	frameSize   int
}

func (l *delayLine) at(i uint) *delayed { return &l.packets[i&uint(len(l.packets)-1)] }

func (l *delayLine) grow() {
	old := *l
	l.packets = make([]delayed, max(minDelayed, 2*len(old.packets)))
	for i := l.head; i != l.tail; i++ {
		*l.at(i) = *old.at(i)
	}
}

func (l *delayLine) nextDue() transport.Time {
	if l.head == l.tail {
		return transport.Never
	}
	return l.at(l.head).due
}

// add reports whether there was room.
func (l *delayLine) add(due transport.Time, ip []byte, p *wire.Packet, frameSize int) bool {
	if l.tail-l.head == maxDelayed {
		return false
	}
	if l.tail-l.head == uint(len(l.packets)) {
		l.grow()
	}
	d := l.at(l.tail)
	d.due, d.frameSize, d.ip, d.payload = due, frameSize, append(d.ip[:0], ip...), append(d.payload[:0], p.Payload...)
	d.packet = *p
	d.packet.Payload = d.payload
	l.tail++
	return true
}

// takeTrain removes the oldest packet and those that came with it. They are valid until the next add.
func (l *delayLine) takeTrain(t *link.Train) {
	first := l.at(l.head)
	t.Envelope, t.Packets, t.Bytes = wire.Envelope{IP: first.ip}, t.Packets[:0], 0
	for {
		d := l.at(l.head)
		t.Packets, t.Bytes = append(t.Packets, d.packet), t.Bytes+d.frameSize
		l.head++
		if l.nextDue() != first.due || len(t.Packets) == link.MaxTrain || !first.sharesTrain(l.at(l.head)) {
			return
		}
	}
}

func (d *delayed) sharesTrain(next *delayed) bool {
	service := d.packet.Opcode.Service()
	return service != wire.UD && service == next.packet.Opcode.Service() && d.packet.DestQP == next.packet.DestQP && bytes.Equal(d.ip, next.ip)
}
