package fabric

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/rxed/rxed/internal/alarm"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport"
)

const (
	inboxSize = 256 << 10 // Small enough to stay in a core's cache.
	// Each record starts on a cache line, with its frame's length. The rest of the prefix puts
	// the IP header of an untagged frame on a word boundary.
	recordAlign  = 64
	recordPrefix = 2
	maxRecord    = (recordPrefix + link.MaxFrame + recordAlign - 1) &^ (recordAlign - 1)
)

// An Inbox is a bounded queue of frames in memory, from any number of senders to one receiver.
// To the senders it is a [framing.Outlet].
type Inbox struct {
	// A record never wraps. One that starts near the end runs on into the spare bytes.
	data  *[inboxSize + maxRecord]byte
	fds   [1]int
	taken [trainLength][]byte // The frames that are being received.

	_      [64]byte
	mu     sync.Mutex // Held by a sender from Reserve to Commit.
	filled uint32     // The end of what has been reserved.
	closed bool
	_      [64]byte
	tail   atomic.Uint32
	_      [64]byte
	head   atomic.Uint32
	_      [64]byte
	asleep atomic.Bool
	alarm  alarm.Alarm
}

// NewInbox returns an empty inbox.
func NewInbox() (*Inbox, error) {
	wake, err := alarm.New()
	if err != nil {
		return nil, err
	}
	return &Inbox{data: new([inboxSize + maxRecord]byte), fds: [1]int{int(wake)}, alarm: wake}, nil
}

func (in *Inbox) record(at uint32) *[maxRecord]byte {
	start := int(at % inboxSize)
	return (*[maxRecord]byte)(in.data[start : start+maxRecord : start+maxRecord])
}

func recordSize(frame int) uint32 {
	return uint32(recordPrefix+frame+recordAlign-1) &^ (recordAlign - 1)
}

// Receive passes up to a train's length of frames to open, and returns their number.
func (in *Inbox) Receive(open func(frames [][]byte)) (n int) {
	head, tail := in.head.Load(), in.tail.Load()
	for ; head != tail && n < len(in.taken); n++ {
		record := in.record(head)
		size := int(binary.NativeEndian.Uint16(record[:]))
		in.taken[n] = record[recordPrefix : recordPrefix+size]
		head += recordSize(size)
	}
	if n > 0 {
		open(in.taken[:n])
		in.head.Store(head)
	}
	return n
}

// Descriptors is [link.Port.Descriptors].
func (in *Inbox) Descriptors() []int { return in.fds[:] }

// Sleep is [link.Port.Sleep].
func (in *Inbox) Sleep() transport.Time {
	in.asleep.Store(true)
	if in.head.Load() != in.tail.Load() {
		return 0
	}
	return transport.Never
}

// Wake is [link.Port.Wake].
func (in *Inbox) Wake() {
	if !in.asleep.Swap(false) {
		// A sender took the flag, and sets the alarm before it unlocks.
		in.mu.Lock()
		in.alarm.Clear()
		in.mu.Unlock()
	}
}

// Close ends the receiver's use. Frames sent from then on vanish, as on a cut cable.
func (in *Inbox) Close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.closed {
		in.closed = true
		in.alarm.Close()
	}
}

// reopen undoes Close, for a new receiver. The frames that were waiting are gone.
func (in *Inbox) reopen() error {
	wake, err := alarm.New()
	if err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed, in.alarm, in.fds[0], in.filled = false, wake, int(wake), in.tail.Load()
	in.head.Store(in.filled)
	in.asleep.Store(false)
	return nil
}

// Reserve implements [framing.Outlet].
func (in *Inbox) Reserve(frames [][]byte, sizes []int) (n int) {
	in.mu.Lock()
	filled, head, frames := in.filled, in.head.Load(), frames[:len(sizes)]
	if in.closed {
		head = filled
	}
	for ; n < len(sizes) && filled-head <= inboxSize-maxRecord; n++ {
		record, size := in.record(filled), sizes[n]
		binary.NativeEndian.PutUint16(record[:], uint16(size))
		frames[n] = record[recordPrefix:][:size]
		filled += recordSize(size)
	}
	in.filled = filled
	return n
}

// Commit implements [framing.Outlet].
func (in *Inbox) Commit() {
	if in.filled != in.tail.Load() && !in.closed {
		in.tail.Store(in.filled)
		if in.asleep.Load() && in.asleep.Swap(false) {
			in.alarm.Set()
		}
	}
	in.mu.Unlock()
}

// Flush implements [framing.Outlet]. Commit has left nothing to do.
func (*Inbox) Flush() (backlog bool) { return false }
