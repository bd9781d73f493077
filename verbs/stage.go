package verbs

import (
	"math/bits"

	"github.com/rxed/rxed/internal/abi"
)

// maxStaged is the largest message that is staged.
const maxStaged = abi.LaneSize / 4

// A lane is memory that the daemon maps, to which one QP copies its large sends. That takes less time than the
// daemon's system calls would. A request that finds no room is published all the same, and staged by a later post, so
// a lane that fits in the processor's cache serves a queue of any depth.
type lane struct {
	number       int
	next         uint32 // The first request that has not been looked at.
	head, tail   uint64 // The bytes in use. Positions only grow.
	first, end   uint8
	reservations [256]reservation
}

type reservation struct {
	request uint32
	end     uint64
}

// planStaging marks a request that is about to be published as one to stage. The first QPs to ask get the lanes.
func (qp *QP) planStaging(e *abi.SendEntry) {
	s, lanes := &qp.copier, &qp.dev.copies.lanes
	if s.lane == nil {
		used := lanes.Load()
		number := bits.TrailingZeros32(^used)
		if number >= abi.Lanes || !lanes.CompareAndSwap(used, used|1<<number) {
			return
		}
		s.lane = &lane{number: number, next: qp.send.tail}
	}
	e.Flags, e.Compare = e.Flags|abi.SendStaged, 0
}

// releaseLane follows the closing of the send queue.
func (qp *QP) releaseLane() {
	if l := qp.copier.lane; l != nil {
		qp.dev.copies.lanes.And(^(1 << l.number))
	}
}

// stageSends comes before new requests are published on a QP that has a lane, since the device would not wait
// for their copies.
func (qp *QP) stageSends(l *lane) {
	q := &qp.send
	l.reclaim(q.ring.Head.Load())
	for ; l.next != q.tail && !qp.isFenced(); l.next++ {
		slot := q.ring.Slot(l.next)
		if abi.At[abi.SendEntry](slot).Flags&abi.SendStaged != 0 && !qp.stage(l, slot) {
			return
		}
	}
}

// reclaim frees the bytes of the requests before head.
func (l *lane) reclaim(head uint32) {
	for ; l.first != l.end && int32(l.reservations[l.first].request-head) < 0; l.first++ {
		l.head = l.reservations[l.first].end
	}
	if l.first == l.end { // The start is the most likely to be in the cache.
		l.head, l.tail = 0, 0
	}
	if int32(l.next-head) < 0 {
		l.next = head
	}
}

// stage copies the data of a request, unless that is out of reach. It returns false if it has to wait for room.
func (qp *QP) stage(l *lane, slot []byte) bool {
	list := abi.ArrayAt[SGE](slot[abi.SendEntrySize:], int(abi.At[abi.SendEntry](slot).Count))
	start, size := l.tail, (lengthOf(list)+63)&^63
	if start%abi.LaneSize+size > abi.LaneSize {
		start += abi.LaneSize - start%abi.LaneSize
	}
	if start+size-l.head > abi.LaneSize || l.end+1 == l.first {
		return false
	}
	offset := uint64(l.number)*abi.LaneSize + start%abi.LaneSize
	if qp.gather(qp.dev.copies.mapping[abi.LanesOffset+offset:], list) {
		l.tail = start + size
		l.reservations[l.end] = reservation{l.next, l.tail}
		l.end++
		abi.StagedAt(slot).Store(offset + 1)
	}
	return true
}

// gather copies the elements of a list, and reports whether all were within reach.
func (qp *QP) gather(dst []byte, list []SGE) bool {
	for _, sge := range list {
		data := qp.source(sge)
		if data == nil || !tryCopy(dst, data) {
			return false
		}
		dst = dst[len(data):]
	}
	return true
}

func lengthOf(list []SGE) (n uint64) {
	for _, sge := range list {
		n += uint64(sge.Length)
	}
	return n
}
