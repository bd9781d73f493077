package tap

import (
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/wire"
)

const (
	// reorderDelay is how much longer than its neighbours a reordered packet takes.
	reorderDelay = 200 * time.Microsecond
	// maxReleased is about how many delayed packets one Receive passes on.
	maxReleased = 128
)

// An injector loses, doubles, reorders and delays the packets that one port gets from one peer, or from all others.
type injector struct {
	faults *Faults
	random *rand.Rand
	// Each line delays all its packets equally, so each stays in order.
	usual, late delayLine
	train       link.Train // The one being passed on.

	*faultCounts
}

// faultCounts counts what the injectors of a port have done.
type faultCounts struct{ lost, duplicated, reordered atomic.Uint64 }

func (in *injector) happens(chance uint32) bool { return in.random.Uint32N(abi.FaultScale) < chance }

// inject decides the fate of each packet of a train. Each takes the same number of draws, so that a
// seed picks the same packets whatever the other settings are.
func (in *injector) inject(now transport.Time, t *link.Train, deliver func(*link.Train)) {
	overhead := t.Bytes
	for i := range t.Packets {
		overhead -= packetSize(&t.Packets[i])
	}
	overhead /= len(t.Packets)
	for i := range t.Packets {
		lost, duplicated, reordered := in.happens(in.faults.Loss), in.happens(in.faults.Duplicate), in.happens(in.faults.Reorder)
		if lost {
			in.lost.Add(1)
			continue
		}
		line, due, copies := &in.usual, now.Add(time.Duration(in.faults.Delay)), 1
		if reordered {
			line, due = &in.late, due.Add(reorderDelay)
			in.reordered.Add(1)
		}
		if duplicated {
			copies++
			in.duplicated.Add(1)
		}
		for range copies {
			if !line.add(due, t.Envelope.IP, &t.Packets[i], overhead+packetSize(&t.Packets[i])) {
				in.lost.Add(1)
			}
		}
	}
	if in.faults.Delay == 0 {
		in.release(now, math.MaxInt, deliver)
	}
}

func packetSize(p *wire.Packet) int { return p.Opcode.HeaderSize() + (len(p.Payload)+3)&^3 }

func (in *injector) nextDue() transport.Time { return min(in.usual.nextDue(), in.late.nextDue()) }

// release passes on trains of the packets that are due by the given time, until it has reached limit
// packets, and returns their number.
func (in *injector) release(by transport.Time, limit int, deliver func(*link.Train)) (n int) {
	for n < limit && in.nextDue() <= by {
		line := &in.usual
		if in.late.nextDue() < line.nextDue() {
			line = &in.late
		}
		line.takeTrain(&in.train)
		n += len(in.train.Packets)
		deliver(&in.train)
	}
	return n
}
