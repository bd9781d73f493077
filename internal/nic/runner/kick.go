package runner

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/alarm"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/transport"
)

// kickInterval is how often a running worker looks for kicks of parked clients.
const kickInterval = 25 * time.Microsecond

// A kickSet holds the eventfds that clients write to when a worker would not see their doorbells. Each
// is watched for edges and never read or written here, so nothing that a client does to it can block
// the worker.
type kickSet struct {
	epoll    int
	clients  map[alarm.Alarm]*engine.Client
	nextRead transport.Time
	unread   bool // A sleep has ended with kicks to read.
	events   [32]unix.EpollEvent
}

func (s *kickSet) open() (err error) {
	if s.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return fmt.Errorf("make an epoll instance: %w; raise the limit on open files", err)
	}
	s.clients = map[alarm.Alarm]*engine.Client{}
	return nil
}

// AddClient makes the worker answer a client's doorbell and kick. It is called inside [Worker.Do].
func (w *Worker) AddClient(bell *abi.Doorbell, kick alarm.Alarm) (*engine.Client, error) {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: int32(kick)}
	if err := unix.EpollCtl(w.kicks.epoll, unix.EPOLL_CTL_ADD, int(kick), &event); err != nil {
		return nil, fmt.Errorf("watch a doorbell: %w; raise fs.epoll.max_user_watches", err)
	}
	w.kicks.clients[kick] = w.shard.AddClient(bell)
	return w.kicks.clients[kick], nil
}

// RemoveClient undoes AddClient, and is called likewise.
func (w *Worker) RemoveClient(kick alarm.Alarm) {
	_ = unix.EpollCtl(w.kicks.epoll, unix.EPOLL_CTL_DEL, int(kick), nil) // It cannot fail, since AddClient has added the descriptor.
	w.shard.RemoveClient(w.kicks.clients[kick])
	delete(w.kicks.clients, kick)
}

func (w *Worker) readKicks() {
	s := &w.kicks
	s.unread = false
	n, _ := unix.EpollWait(s.epoll, s.events[:], 0) // After a signal the kicks are still there.
	for _, event := range s.events[:max(n, 0)] {
		if c := s.clients[alarm.Alarm(event.Fd)]; c != nil {
			w.shard.Kicked(c, Now())
		}
	}
}
