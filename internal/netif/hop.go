package netif

import (
	"context"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
)

const (
	// recheckInterval is for changes that come with no event.
	recheckInterval = 10 * time.Second
	// eventPause bounds the work that a storm of events can cause.
	eventPause = 5 * time.Millisecond
	// probePatience is how long a suspect has to answer at its old address. It is short so that
	// a changed address is found before a QP with usual settings runs out of retries.
	probePatience = 50 * time.Millisecond
	// suspectInterval is the least time between two probes of a suspect.
	suspectInterval = 250 * time.Millisecond
)

// A hop follows the route and the neighbour of one path, on its own goroutine.
//
// Unless the path is passive, the kernel sees none of our traffic, so it would let the neighbour's entry
// go stale and then drop it. The hop keeps the entry in use, and keeps the last address whatever becomes of it.
type hop struct {
	host *Host
	log  *zap.Logger
	path path
	stop context.CancelFunc

	users int // Guarded by the resolver's lock.

	via      atomic.Pointer[neighbour]
	mac      atomic.Pointer[link.MAC]
	resolved chan struct{} // Closed once there is a MAC.

	// learnedMTU is the route's after the last probe. The kernel forgets it within minutes.
	learnedMTU atomic.Int32

	outdated, suspected chan struct{}
}

func newHop(host *Host, log *zap.Logger, p path, stop context.CancelFunc) *hop {
	return &hop{
		host: host, log: log, path: p, stop: stop,
		resolved: make(chan struct{}), outdated: make(chan struct{}, 1), suspected: make(chan struct{}, 1),
	}
}

// MAC returns the neighbour's last known address.
func (h *hop) MAC() link.MAC { return *h.mac.Load() }

// Suspect has the route and the neighbour checked.
func (h *hop) Suspect() { Signal(h.suspected) }

func (h *hop) run(ctx context.Context) {
	recheck := time.NewTicker(recheckInterval)
	defer recheck.Stop()
	suspected := h.suspected   // Nil for a while after each suspicion.
	var rearm <-chan time.Time // The end of that while.
	for {
		h.report(h.refresh())
		time.Sleep(eventPause)
		select {
		case <-ctx.Done():
			return
		case <-h.outdated:
		case <-recheck.C:
		case <-rearm:
			suspected = h.suspected
		case <-suspected:
			suspected, rearm = nil, time.After(suspectInterval)
			h.report(h.challenge())
		}
	}
}

func (h *hop) report(err error) {
	if err != nil {
		h.log.Debug("next hop not updated", zap.Stringer("destination", h.path.dst), zap.Error(err))
	}
}

// refresh takes over what the kernel knows, and has it ask if it does not know or is not sure.
func (h *hop) refresh() error {
	via, err := h.host.route(h.path)
	if err != nil {
		return err
	}
	h.via.Store(&via) // First, so that no event after the reading is missed.
	e := entry{hasMAC: true, foreign: true}
	if via != direct {
		e, err = h.host.entry(via)
	}
	if err != nil {
		return err
	}
	first := h.mac.Load() == nil
	if e.hasMAC && first {
		h.discoverMTU(via)
		defer close(h.resolved)
	}
	switch {
	case e.hasMAC:
		h.mac.Store(&e.mac)
	case e.idle() && first && h.path.passive:
		return h.host.nudge(h.path)
	}
	if e.idle() && !h.path.passive {
		return h.host.solicit(via)
	}
	return nil
}

// discoverMTU has the kernel learn the MTU of a path that leads through a router.
func (h *hop) discoverMTU(via neighbour) {
	if via != direct && via.ip != h.path.dst {
		h.report(h.host.discoverMTU(h.path))
		if r, err := h.host.find(h.path); err == nil {
			h.learnedMTU.Store(int32(r.MTU))
		}
	}
}

// challenge asks the neighbour at its known address. If it is silent, the kernel is made to
// forget that address, so that the next refresh asks everyone. Left alone, the kernel would take
// up to a minute to get there.
func (h *hop) challenge() error {
	via := *h.via.Load() // Only a hop that was resolved can be suspected.
	defer h.discoverMTU(via)
	if h.path.passive {
		return nil
	}
	e, err := h.host.entry(via)
	if err != nil || e.foreign || !e.hasMAC {
		return err
	}
	if err := h.host.probe(via); err != nil {
		return err
	}
	time.Sleep(probePatience)
	e, err = h.host.entry(via)
	if err != nil || e.state != unix.NUD_PROBE {
		return err
	}
	return h.host.forget(via)
}
