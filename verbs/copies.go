package verbs

import (
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/cpu"
	"github.com/rxed/rxed/internal/setting/onoff"
	"github.com/rxed/rxed/transport/ib"
)

// copies is how this process copies small messages of registered regions itself, which saves the daemon
// a system call for each.
type copies struct {
	on atomic.Bool

	lanes atomic.Uint32 // A bit for each that a QP has.

	regions sync.Map      // From Key to *MR, for those of RegisterMR.
	changes atomic.Uint64 // Of that map.

	done     atomic.Uint64 // How far the log has been carried out without a fault.
	mu       sync.Mutex    // Guards the rest.
	mapping  []byte
	log      abi.DeliveryLog
	unmapped map[uint64]bool // The ends of records whose buffer was not there.
}

func (c *copies) open(conn *abi.Conn) {
	if onoff.Off(os.Getenv("RXED_CLIENT_COPY")) {
		return
	}
	fd, mapping, err := abi.NewMemory("deliveries", abi.DeliveryMemorySize)
	if err != nil {
		return
	}
	defer abi.CloseAll(fd)
	c.mu.Lock()
	c.mapping, c.log, c.unmapped = mapping, abi.DeliveryLogIn(mapping), map[uint64]bool{}
	c.mu.Unlock()
	_, err = abi.OpenDeliveries.Do(conn, abi.Empty{}, fd)
	c.on.Store(err == nil)
}

func (c *copies) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	abi.Unmap(c.mapping)
	c.mapping = nil
}

// rekey follows a change of a registered region's key. One that comes or goes has 0 for the other key.
func (c *copies) rekey(mr *MR, from, to Key) {
	c.regions.CompareAndDelete(from, mr)
	if to != 0 {
		c.regions.Store(to, mr)
	}
	c.changes.Add(1)
}

// tryCopy is copy, but reports whether it could do without a fault: a program may have unmapped a region.
func tryCopy(dst, src []byte) (ok bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	copyUnseen(dst, src)
	return true
}

// A sendCopier is a send queue's part in the copies. The queue's lock guards it.
type sendCopier struct {
	// A fenced request, and so every one behind it, must see what earlier READs bring.
	fenced   bool
	fenceEnd uint32

	key     Key // The last that was looked up,
	region  *MR // and its registered region, if it has one.
	changes uint64

	lane *lane
}

func (qp *QP) isFenced() bool {
	s := &qp.copier
	s.fenced = s.fenced && int32(qp.send.ring.Head.Load()-s.fenceEnd) < 0
	return s.fenced
}

// source returns the bytes of an element that is inside a registered region, or nil.
func (qp *QP) source(sge SGE) []byte {
	s, c := &qp.copier, &qp.dev.copies
	if changes := c.changes.Load(); sge.Key != s.key || changes != s.changes {
		found, _ := c.regions.Load(sge.Key)
		s.key, s.changes = sge.Key, changes
		s.region, _ = found.(*MR)
	}
	if s.region == nil {
		return nil
	}
	bytes, offset := s.region.Bytes(), sge.Addr-s.region.addr.Load()
	if offset > uint64(len(bytes)) || uint64(sge.Length) > uint64(len(bytes))-offset {
		return nil
	}
	return bytes[offset:][:sge.Length]
}

// copyData follows the writing of a request to its slot. A small one then holds its data, if it can, and a
// large one, or one in several elements, is marked for staging.
func (qp *QP) copyData(slot []byte, r *SendWR) {
	if len(r.SGEs) == 0 || !carriesData(r.Op) {
		return
	}
	sge, e, rest := r.SGEs[0], abi.At[abi.SendEntry](slot), slot[abi.SendEntrySize:]
	switch data := qp.source(sge); {
	case len(data) == 0, lengthOf(r.SGEs) > maxStaged:
	case len(data) > qp.config.MaxInline, len(r.SGEs) > 1:
		qp.planStaging(e)
	case qp.isFenced():
	case tryCopy(rest, data):
		e.Flags, e.Count, e.Operand, e.Region = e.Flags|ib.SendInline|abi.SendCopied, uint16(sge.Length), sge.Addr, sge.Key
	default:
		putSGEs(rest, r.SGEs)
	}
}

func carriesData(op Op) bool {
	return op == OpWrite || op == OpSend || op == OpWriteImm || op == OpSendImm || op == OpSendInvalidate
}

// deliver puts the data of a completion in place. If its buffer is not there, the completion and its QP fail.
func (d *Device) deliver(c *Completion, end uint64) {
	if end <= d.copies.done.Load() {
		return
	}
	if !d.deliverAll(end) && c.Status == StatusSuccess {
		c.Status, c.Cause = StatusLocalProtection, CauseLocalKey
		_, _ = abi.FailQP.Do(d.conn, abi.FailRequest{QPN: c.QPN, Undelivered: true}) // It may have failed already.
	}
}

// place is tryCopy for a message. Its last bytes land after the others, for a goroutine that watches them.
func place(buffer, data []byte) bool {
	body := max(0, len(data)-abi.TailSize)
	if !tryCopy(buffer, data[:body]) {
		return false
	}
	cpu.OrderStores()
	return tryCopy(buffer[body:], data[body:])
}

// deliverAll carries out the log, and reports whether the record that ends at a position was a success.
func (d *Device) deliverAll(end uint64) (ok bool) {
	c := &d.copies
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.mapping == nil {
		return true
	}
	head := c.log.Head.Load()
	for head%abi.DeliverySize != 0 || !c.log.Head.CompareAndSwap(head, head|abi.ClientDelivers) {
		if d.failed.Load() { // The daemon has died while it was delivering.
			c.log.Head.And(^uint64(abi.DeliverySize - 1))
		}
		cpu.Yield()
		head = c.log.Head.Load()
	}
	for tail := c.log.Tail.Load(); head < tail; {
		addr, data, next := c.log.Record(head)
		if !place(abi.BytesAt(addr, len(data)), data) {
			c.unmapped[next] = true
		}
		head = next
	}
	c.log.Head.Store(head)
	if len(c.unmapped) == 0 {
		c.done.Store(head)
		return true
	}
	ok = !c.unmapped[end]
	delete(c.unmapped, end)
	return ok
}
