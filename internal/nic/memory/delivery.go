package memory

import (
	"slices"
	"sync"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/wire"
)

const (
	// clientPatience is how long a copy waits for a client that is delivering to the same bytes. The client
	// needs microseconds, unless it has been stopped just then.
	clientPatience = 500 * time.Millisecond
	// recordsAtOnce is how many records of a delivery log share a system call.
	recordsAtOnce = 256
)

// deliveries is the device's end of a client's [abi.DeliveryLog]. The client can write all of it, and
// reaches no memory but its own by that.
type deliveries struct {
	lanes *grant

	mu      sync.Mutex
	log     abi.DeliveryLog
	tail    uint64
	head    uint64    // As last seen.
	stopped uint64    // A Head that outlasted clientPatience. It is not waited for again.
	writing time.Time // When a shard let go of the lock to write records, if one is doing so.
}

// UseDeliveries has small messages left in a log from now on, for the client to copy to their buffers.
func (p *Process) UseDeliveries(mapping []byte) {
	p.deliveries.Store(&deliveries{lanes: lanesIn(mapping), log: abi.DeliveryLogIn(mapping)})
}

// TakeDelivery returns where the record of the message that has just been placed ends, or 0 if it has none.
func (c *Copier) TakeDelivery() (end uint64) {
	end, c.delivery = c.delivery, 0
	return end
}

// deliver puts a run that is one whole, small SEND into the client's log, and reports whether it did.
func (c *Copier) deliver(g *grant, run []wire.Packet, addr uint64) bool {
	first, d := run[0].Opcode, g.process.deliveries.Load()
	if d == nil || !first.Is(wire.Send) || !first.Is(wire.First) || !run[len(run)-1].Opcode.Is(wire.Last) {
		return false
	}
	size := uint64(0)
	for i := range run {
		size += uint64(len(run[i].Payload))
	}
	if size > abi.MaxDelivery || g.access&abi.AccessAliased != 0 || !g.contains(addr, size) {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.hasRoom(size) {
		return false
	}
	data, end := d.log.Put(d.tail, abi.Delivery{Addr: g.offset(addr), Length: size})
	for i := range run {
		data = data[copy(data, run[i].Payload):]
	}
	d.tail, c.delivery = end, end
	d.log.Tail.Store(end)
	return true
}

func (d *deliveries) hasRoom(size uint64) bool {
	limit := abi.DeliveryLogSize - 2*abi.DeliverySize - size
	if d.tail-d.head > limit {
		d.refresh()
	}
	return d.tail-d.head <= limit
}

// refresh reads Head and returns it, with its bits. It takes no position that is impossible.
func (d *deliveries) refresh() uint64 {
	word := d.log.Head.Load()
	if head := word &^ (abi.DeliverySize - 1); head >= d.head && head <= d.tail && d.writing.IsZero() {
		d.head = head
	}
	return word
}

// settle comes before the device reaches for some pieces of a process. It reports whether all earlier
// messages for those bytes are in place.
func (c *Copier) settle(p *Process, pieces []piece) bool {
	d := p.deliveries.Load()
	if d == nil {
		return true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	var deadline time.Time
	for earlier := d.tail; d.head < earlier; d.sleep() {
		word := d.refresh()
		switch {
		case d.head >= earlier:
			return true
		case !d.writing.IsZero():
			// A page that never comes holds up only the shards that need it.
			if time.Since(d.writing) > stuckAfter && !d.overlaps(pieces, earlier) {
				return true
			}
		case word == d.head && d.log.Head.CompareAndSwap(word, word|abi.DeviceDelivers):
			c.carryOut(p, d)
			return !d.overlaps(pieces, earlier)
		case !d.overlaps(pieces, earlier):
			return true
		case deadline.IsZero() && word != d.stopped:
			deadline = time.Now().Add(clientPatience)
		case time.Now().After(deadline):
			d.stopped = word
			return false
		}
	}
	return true
}

// sleep lets go of the lock for a moment.
func (d *deliveries) sleep() {
	d.mu.Unlock()
	time.Sleep(time.Microsecond)
	d.mu.Lock()
}

// carryOut does the client's part. It stops at a record that it cannot write, which the client will then
// fail on too, and report.
func (c *Copier) carryOut(p *Process, d *deliveries) {
	defer func() { d.log.Head.Store(d.head) }()
	for tail := d.tail; d.head < tail; {
		c.records = c.records[:0]
		end, size := d.head, 0
		for end < tail && len(c.records) < recordsAtOnce {
			addr, data, next := d.log.Record(end)
			if len(data) == 0 || next > tail {
				return // The client has overwritten the log.
			}
			c.records, end, size = appendPayload(c.records, data, addr, true), next, size+len(data)
		}
		d.writing = time.Now()
		d.mu.Unlock()
		written := c.writePieces(p, c.records)
		d.mu.Lock()
		d.writing = time.Time{}
		if written < size {
			d.advance(written)
			return
		}
		d.head = end
	}
}

// advance passes the records that some bytes cover.
func (d *deliveries) advance(bytes int) {
	for {
		_, data, next := d.log.Record(d.head)
		if len(data) > bytes || next > d.tail {
			return
		}
		d.head, bytes = next, bytes-len(data)
	}
}

// overlaps reports whether a record that waits before end is for bytes of some pieces.
func (d *deliveries) overlaps(pieces []piece, end uint64) bool {
	for at := d.head; at < end; {
		addr, data, next := d.log.Record(at)
		if slices.ContainsFunc(pieces, func(p piece) bool { return addr < p.end() && p.addr < addr+uint64(len(data)) }) {
			return true
		}
		at = next
	}
	return false
}
