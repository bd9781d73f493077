package link

import (
	"encoding/binary"
	"sync"
	"sync/atomic"
)

const (
	inboxSize = 256 << 10 // Small enough to stay in a core's cache.
	// Each record starts on a cache line, with its frame's length. The rest of the prefix puts
	// the IP header of an untagged frame on a word boundary.
	recordAlign  = 64
	recordPrefix = 2
	maxRecord    = (recordPrefix + MaxFrame + recordAlign - 1) &^ (recordAlign - 1)
)

// An Inbox is a bounded queue of frames in memory, from any number of senders to one receiver.
// When it is full, senders wait: it never drops.
type Inbox struct {
	// A record never wraps. One that starts near the end runs on into the spare bytes.
	data *[inboxSize + maxRecord]byte
	fds  [1]int

	_      [64]byte
	mu     sync.Mutex // Held by a sender for a batch.
	filled uint32     // The end of that batch so far.
	closed bool
	_      [64]byte
	tail   atomic.Uint32
	_      [64]byte
	head   atomic.Uint32
	_      [64]byte
	asleep atomic.Bool
	alarm  Alarm
}

// NewInbox returns an empty inbox.
func NewInbox() (*Inbox, error) {
	alarm, err := NewAlarm()
	if err != nil {
		return nil, err
	}
	return &Inbox{data: new([inboxSize + maxRecord]byte), fds: [1]int{int(alarm)}, alarm: alarm}, nil
}

func (in *Inbox) record(at uint32) *[maxRecord]byte {
	start := int(at % inboxSize)
	return (*[maxRecord]byte)(in.data[start : start+maxRecord : start+maxRecord])
}

func recordSize(frame int) uint32 {
	return uint32(recordPrefix+frame+recordAlign-1) &^ (recordAlign - 1)
}

// Receive is [Port.Receive].
func (in *Inbox) Receive(limit int, handle func(frame []byte)) (n int) {
	head, tail := in.head.Load(), in.tail.Load()
	for ; head != tail && n < limit; n++ {
		record := in.record(head)
		size := int(binary.NativeEndian.Uint16(record[:]))
		handle(record[recordPrefix : recordPrefix+size])
		head += recordSize(size)
	}
	if n > 0 {
		in.head.Store(head)
	}
	return n
}

// ExpectBursts is [Port.ExpectBursts]. An inbox has one size.
func (in *Inbox) ExpectBursts() {}

// Descriptors is [Port.Descriptors].
func (in *Inbox) Descriptors() []int { return in.fds[:] }

// Sleep is [Port.Sleep].
func (in *Inbox) Sleep() bool {
	in.asleep.Store(true)
	return in.head.Load() == in.tail.Load()
}

// Wake is [Port.Wake].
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

// An InboxSender is one goroutine's way into an inbox. It is a [Sender].
type InboxSender struct {
	in     *Inbox
	locked bool
}

// NewSender returns a new way in.
func (in *Inbox) NewSender() *InboxSender { return &InboxSender{in: in} }

// Frame is [Sender.Frame].
func (s *InboxSender) Frame() []byte {
	in := s.in
	if !s.locked {
		in.mu.Lock()
		s.locked = true
	}
	if in.filled-in.head.Load() > inboxSize-maxRecord && !in.closed {
		return nil
	}
	return in.record(in.filled)[recordPrefix:][:MaxFrame]
}

// Send is [Sender.Send].
func (s *InboxSender) Send(n int) {
	in := s.in
	binary.NativeEndian.PutUint16(in.record(in.filled)[:], uint16(n))
	in.filled += recordSize(n)
}

// Flush is [Sender.Flush].
func (s *InboxSender) Flush() (backlog bool) {
	if !s.locked {
		return false
	}
	in := s.in
	if in.filled != in.tail.Load() && !in.closed {
		in.tail.Store(in.filled)
		if in.asleep.Load() && in.asleep.Swap(false) {
			in.alarm.Set()
		}
	}
	s.locked = false
	in.mu.Unlock()
	return false
}
