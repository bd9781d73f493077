package framing

import (
	"encoding/binary"
	"slices"

	"github.com/rxed/rxed/internal/link"
)

const (
	// maxWaiting bounds the bytes that wait for room in an outlet. Only what is sent without asking
	// for room adds up: management datagrams, the last ACKs of QPs that are gone, and forwarded trains.
	maxWaiting = 4 << 20
	lengthSize = 2
)

// An Outlet is a ring of frames, which other shards may be sending to as well.
type Outlet interface {
	// Reserve points frames at room of the given sizes, for as many as fit, and returns their number.
	// It may hold a lock until Commit, which always follows.
	Reserve(frames [][]byte, sizes []int) int
	// Commit hands over the frames that were reserved.
	Commit()
	// Flush is [link.Port.Flush].
	Flush() (backlog bool)
}

// A Queue is one port's way into an outlet. What the outlet has no room for waits here, in order.
type Queue struct {
	Outlet Outlet
	// Internal says that the frames stay inside the device: they need no ICRC and no carrier.
	Internal bool

	waiting  []byte // From next on, frames that each follow their length.
	next     int
	reserved bool // The outlet is owed a Commit.

	// The arguments of Reserve for one waiting frame, which would be allocated on the heap otherwise.
	frame [1][]byte
	size  [1]int
}

// Blocked reports whether frames are waiting for room.
func (q *Queue) Blocked() bool { return len(q.waiting) > q.next }

// reserve is [Outlet.Reserve] with the queue behind the outlet.
func (q *Queue) reserve(frames [][]byte, sizes []int) (n int) {
	q.reserved = !q.Blocked()
	if q.reserved {
		n = q.Outlet.Reserve(frames, sizes)
	}
	if n < len(sizes) && len(q.waiting)-q.next < maxWaiting {
		q.waiting = slices.Grow(q.waiting, (len(sizes)-n)*(lengthSize+link.MaxFrame))
		for ; n < len(sizes); n++ {
			q.waiting = binary.NativeEndian.AppendUint16(q.waiting, uint16(sizes[n]))
			start := len(q.waiting)
			q.waiting = q.waiting[:start+sizes[n]]
			frames[n] = q.waiting[start:]
		}
	}
	return n
}

func (q *Queue) commit() {
	if q.reserved {
		q.Outlet.Commit()
	}
}

// Flush is [link.Port.Flush] for this queue.
func (q *Queue) Flush() (backlog bool) {
	for q.Blocked() {
		rest := q.waiting[q.next:]
		size := int(binary.NativeEndian.Uint16(rest))
		if !q.offer(rest[lengthSize:][:size]) {
			break
		}
		q.next += lengthSize + size
	}
	if q.next > len(q.waiting)/2 {
		q.waiting, q.next = append(q.waiting[:0], q.waiting[q.next:]...), 0
	}
	return q.Outlet.Flush() || q.Blocked()
}

// offer copies a frame to the outlet, and reports whether it had room.
func (q *Queue) offer(frame []byte) bool {
	defer q.Outlet.Commit()
	q.size[0] = len(frame)
	if q.Outlet.Reserve(q.frame[:], q.size[:]) == 0 {
		return false
	}
	copy(q.frame[0], frame)
	return true
}
