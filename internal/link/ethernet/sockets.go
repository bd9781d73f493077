package ethernet

import (
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/alarm"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/xdp"
)

// sockets are the AF_XDP sockets of one shard. The link may replace them at any time, so each call
// reads the set once.
type sockets struct {
	shard    int
	busyPoll bool
	// epoll holds the sockets if they may be zero-copy ones, and is -1 otherwise. Polling such a socket makes
	// the NIC interrupt, and epoll polls only those that have had frames.
	epoll     int
	withdrawn *atomic.Bool // The link's own.
	set       atomic.Pointer[socketSet]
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
	released    *atomic.Bool // In a set without sockets, where the shard says that it uses none of the last.
}

// noSockets is the set of a shard between two modes.
func (s *sockets) noSockets() *socketSet { return &socketSet{descriptors: []int{int(s.replaced)}} }

func newSockets(c Config, shard int) (s *sockets, err error) {
	s = &sockets{shard: shard, busyPoll: c.BusyPoll, epoll: -1}
	s.replaced, err = alarm.New()
	if err != nil || !c.ZeroCopy {
		return s, err
	}
	s.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		s.close()
		return nil, fmt.Errorf("make an epoll set: %w; raise the limit on open files (ulimit -n)", err)
	}
	return s, nil
}

func (s *sockets) close() {
	s.replaced.Close()
	if s.epoll >= 0 {
		_ = unix.Close(s.epoll) // It holds no data.
	}
}

// assign makes the shard receive on all queues, and send on one of the first senders.
func (s *sockets) assign(queues []*queue, senders int) error {
	set := s.noSockets()
	set.sendOn = queues[s.shard%senders]
	if s.epoll >= 0 {
		set.descriptors = append(set.descriptors, s.epoll)
	}
	for _, q := range queues {
		r := q.Receiver(s.shard)
		set.receivers = append(set.receivers, r)
		if s.epoll < 0 {
			set.descriptors = append(set.descriptors, r.FD())
			continue
		}
		err := unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, r.FD(), &unix.EpollEvent{Events: unix.EPOLLIN})
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("watch an AF_XDP socket: %w; raise fs.epoll.max_user_watches", err)
		}
	}
	s.replace(set)
	return nil
}

// withdraw takes all sockets from the shard, which sets withdrawn once it has let go of them.
func (s *sockets) withdraw() {
	set := s.noSockets()
	set.released = new(atomic.Bool)
	s.withdrawn = set.released
	s.replace(set)
}

func (s *sockets) replace(set *socketSet) {
	if s.set.Swap(set) != nil {
		s.replaced.Set()
		s.wasReplaced.Store(true)
	}
}

// receive passes up to limit frames to handle, one queue's at a time, and returns their number.
func (s *sockets) receive(limit int, handle func(frames [][]byte)) (n int) {
	set := s.set.Load()
	receivers, at := set.receivers, s.next
	if at >= len(receivers) {
		at = 0
	}
	if set.released != nil {
		s.unflushed = nil
		set.released.Store(true)
		return 0
	}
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
	if n == 0 && s.busyPoll {
		s.next = (at + 1) % len(receivers)
		receivers[s.next].Drive()
	}
	return n
}

// Reserve implements [framing.Outlet]. A shard moves to a newly assigned queue only once it has no
// backlog, so that its frames stay in order and none is left behind.
func (s *sockets) Reserve(frames [][]byte, sizes []int) int {
	if s.unflushed == nil {
		s.unflushed = s.set.Load().sendOn
	}
	if s.unflushed == nil {
		return 0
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
func (s *sockets) Commit() {
	if s.unflushed != nil {
		s.unflushed.sending.Unlock()
	}
}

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
		if r.Drive(); r.Ready() {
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
