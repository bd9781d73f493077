package nic

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/cpu"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport"
)

// A worker reads the doorbells that it watches on every pass. So that idle clients cost nothing,
// it parks those beyond the first few, who then have to kick it as if it were asleep.
const (
	alwaysWatched = 8
	parkAfter     = 10 * time.Millisecond
	kickInterval  = 25 * time.Microsecond // How often a running worker looks for kicks of parked clients.
)

// A bell is one client's doorbell at one worker.
type bell struct {
	shared *abi.Doorbell
	// kick is written by the client. It is watched for edges and never read or written here, so
	// nothing that the client does to it can block the worker.
	kick     link.Alarm
	qps      map[uint32]*qp
	limit    uint32 // Above every number that qps has had.
	lastRung transport.Time
	parked   bool
	lanes    lanes
}

// A bellSet holds a worker's bells.
type bellSet struct {
	epoll     int
	byKick    map[link.Alarm]*bell
	watched   []*bell
	nextCheck transport.Time
	kicked    bool // There are kicks to read.
	numbers   []uint32
	kicks     [batch]unix.EpollEvent
}

func (s *bellSet) open() (err error) {
	if s.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return fmt.Errorf("make an epoll instance: %w; raise the limit on open files", err)
	}
	s.byKick = map[link.Alarm]*bell{}
	return nil
}

func (s *bellSet) close() { abi.CloseAll(s.epoll) }

func (w *worker) addBell(shared *abi.Doorbell) (*bell, error) {
	kick, err := link.NewAlarm()
	if err != nil {
		return nil, err
	}
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: int32(kick)}
	if err := unix.EpollCtl(w.bells.epoll, unix.EPOLL_CTL_ADD, int(kick), &event); err != nil {
		kick.Close()
		return nil, fmt.Errorf("watch a doorbell: %w; raise fs.epoll.max_user_watches", err)
	}
	b := &bell{shared: shared, kick: kick, qps: map[uint32]*qp{}, parked: true}
	w.do(func() {
		w.bells.byKick[kick] = b
		w.watch(b)
	})
	return b, nil
}

func (w *worker) removeBell(b *bell) {
	w.do(func() {
		s := &w.bells
		// Closing would not do it, since the client may still have the descriptor.
		_ = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_DEL, int(b.kick), nil)
		delete(s.byKick, b.kick)
		s.watched = slices.DeleteFunc(s.watched, func(other *bell) bool { return other == b })
	})
	b.kick.Close()
}

func (w *worker) watch(b *bell) {
	if b.lastRung = w.now; b.parked {
		b.parked = false
		b.shared.Parked.Store(0)
		w.bells.watched = append(w.bells.watched, b)
	}
}

// readDoorbells makes ready the QPs that clients have posted to.
func (w *worker) readDoorbells() {
	s := &w.bells
	if len(s.byKick) > alwaysWatched || len(s.byKick) > len(s.watched) {
		if w.now >= s.nextCheck {
			s.nextCheck = w.now.Add(kickInterval)
			w.parkIdleBells()
			w.readKicks()
		}
	}
	for _, b := range s.watched {
		if b.shared.Top.Load() == 0 {
			continue
		}
		b.lastRung, s.numbers = w.now, b.shared.Drain(s.numbers[:0], b.limit)
		for _, n := range s.numbers {
			if q := b.qps[n]; q != nil {
				w.posted(q)
			}
		}
	}
}

func (w *worker) parkIdleBells() {
	s := &w.bells
	for i := len(s.watched) - 1; i >= 0 && len(s.watched) > alwaysWatched; i-- {
		b := s.watched[i]
		if w.now.Sub(b.lastRung) < parkAfter {
			continue
		}
		// A client that rang before it could see the flag does not kick.
		if b.shared.Parked.Store(1); b.shared.Top.Load() != 0 {
			b.shared.Parked.Store(0)
			continue
		}
		b.parked, s.watched = true, slices.Delete(s.watched, i, i+1)
	}
}

// readKicks watches the bells of the clients that have kicked, and lets them kick again.
func (w *worker) readKicks() {
	s := &w.bells
	s.kicked = false
	n, _ := unix.EpollWait(s.epoll, s.kicks[:], 0) // After a signal the kicks are still there.
	for _, event := range s.kicks[:max(n, 0)] {
		if b := s.byKick[link.Alarm(event.Fd)]; b != nil {
			b.shared.Kicked.Store(0)
			w.watch(b)
		}
	}
}

// rung reports whether a watched doorbell has work.
func (s *bellSet) rung() bool {
	return slices.ContainsFunc(s.watched, func(b *bell) bool { return b.shared.Top.Load() != 0 })
}

// hasClientOn reports whether a client last ran on the given CPU.
func (s *bellSet) hasClientOn(id cpu.ID) bool {
	return slices.ContainsFunc(s.watched, func(b *bell) bool { return cpu.ID(b.shared.CPU.Load()) == id })
}
