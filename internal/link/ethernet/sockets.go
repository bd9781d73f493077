package ethernet

import (
	"sync/atomic"

	"github.com/rxed/rxed/internal/alarm"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/xdp"
)

// sockets are the AF_XDP sockets of one shard. The link may replace them at any time, so each call
// reads the set once.
type sockets struct {
	shard int
	set   atomic.Pointer[socketSet]
	// replaced ends the shard's sleep when the set is replaced.
	replaced    alarm.Alarm
	wasReplaced atomic.Bool

	// These belong to the shard.
	next      int    // The receiver to read first, so that a busy queue starves no other.
	unflushed *queue // The queue that has frames of this shard, and needs a Flush.
	frames    [receiveBatch][]byte

	_ [64]byte // Keeps shards out of each other's cache lines.
}

// A socketSet is never modified.
type socketSet struct {
	receivers   []*xdp.Receiver
	descriptors []int
	sendOn      *queue
}

// assign makes the shard receive on all queues, and send on one of the first senders.
func (s *sockets) assign(queues []*queue, senders int) {
	set := &socketSet{descriptors: []int{int(s.replaced)}, sendOn: queues[s.shard%senders]}
	for _, q := range queues {
		r := q.Receiver(s.shard)
		set.receivers = append(set.receivers, r)
		set.descriptors = append(set.descriptors, r.FD())
	}
	if s.set.Swap(set) != nil {
		s.replaced.Set()
		s.wasReplaced.Store(true)
	}
}

// receive passes up to limit frames to handle, one queue's at a time, and returns their number.
func (s *sockets) receive(limit int, handle func(frames [][]byte)) (n int) {
	receivers, at := s.set.Load().receivers, s.next
	for range receivers {
		r := receivers[at]
		at++
		if at == len(receivers) {
			at = 0
		}
		for n < limit && r.Ready() {
			got := r.ReceiveBatch(s.frames[:limit-n], handle)
			if got == 0 {
				break
			}
			n += got
		}
		if n == limit {
			s.next = at
			break
		}
	}
	return n
}

// Reserve implements [framing.Outlet]. A shard moves to a newly assigned queue only once it has no
// backlog, so that its frames stay in order and none is left behind.
func (s *sockets) Reserve(frames [][]byte, sizes []int) int {
	if s.unflushed == nil {
		s.unflushed = s.set.Load().sendOn
	}
	s.unflushed.sending.Lock()
	sender := s.unflushed.Sender()
	for i, size := range sizes {
		frame := sender.Frame()
		if frame == nil {
			return i
		}
		frames[i] = frame[:size]
		sender.Send(size)
	}
	return len(sizes)
}

// Commit implements [framing.Outlet].
func (s *sockets) Commit() { s.unflushed.sending.Unlock() }

// Flush implements [framing.Outlet].
func (s *sockets) Flush() (backlog bool) {
	q := s.unflushed
	if q == nil {
		return false
	}
	q.sending.Lock()
	backlog = q.Sender().Flush()
	q.sending.Unlock()
	if !backlog || q.removed.Load() {
		s.unflushed = nil
	}
	return backlog
}

func (s *sockets) Descriptors() []int { return s.set.Load().descriptors }

func (s *sockets) Sleep() transport.Time {
	for _, r := range s.set.Load().receivers {
		if r.Ready() {
			return 0
		}
	}
	return transport.Never
}

func (s *sockets) Wake() {
	if s.wasReplaced.Load() && s.wasReplaced.Swap(false) {
		s.replaced.Clear()
	}
}
