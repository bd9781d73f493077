// Package tap wraps a port so that its traffic can be captured, and what it receives mistreated.
package tap

import (
	"sync"
	"sync/atomic"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/wire"
)

// A Tap holds the settings of all ports of a device. Any goroutine may change them without waiting
// for a shard: each port follows them from its next train on.
type Tap struct {
	capture atomic.Pointer[Capture]
	plan    atomic.Pointer[plan] // Nil without faults.
	editing sync.Mutex           // Held to replace the plan.
}

// A port passes all through while its tap has no settings.
type port struct {
	link.Port
	tap   *Tap
	shard int

	capture   *Capture // The one that the inner port is mirrored to.
	injectors injectors

	arrive  func(*link.Train) // Made once, since making a closure allocates.
	deliver func(*link.Train)
	now     transport.Time
	missed  atomic.Uint64
}

// Wrap returns the port of a shard with the tap on it.
func (t *Tap) Wrap(inner link.Port, shard int) link.Port {
	p := &port{Port: inner, tap: t, shard: shard}
	p.arrive = func(train *link.Train) {
		p.followFaults()
		if p.injectors.plan == nil {
			p.deliver(train)
		} else {
			p.injectors.inject(p.now, train, p.deliver)
		}
	}
	return p
}

func (p *port) followCapture() {
	if c := p.tap.capture.Load(); c != p.capture {
		p.mirrorTo(c)
	}
}

func (p *port) mirrorTo(c *Capture) {
	p.capture = c
	if c == nil {
		p.Mirror(nil)
		return
	}
	p.Mirror(func(frame []byte) {
		if !c.record(frame) {
			p.missed.Add(1)
		}
	})
}

func (p *port) followFaults() {
	if next := p.tap.plan.Load(); next != p.injectors.plan {
		p.injectors.follow(next, p.shard, p.deliver)
	}
}

func (p *port) Send(path *link.Path, train []wire.Packet) (bytes int) {
	p.followCapture()
	return p.Port.Send(path, train)
}

func (p *port) Receive(now transport.Time, deliver func(*link.Train)) int {
	p.now, p.deliver = now, deliver
	p.followCapture()
	p.followFaults()
	n := p.Port.Receive(now, p.arrive)
	if p.injectors.plan != nil {
		n += p.injectors.release(now, deliver)
	}
	return n
}

func (p *port) Sleep() transport.Time {
	until := min(p.Port.Sleep(), p.injectors.nextDue())
	if p.tap.plan.Load() != p.injectors.plan {
		return 0
	}
	return until
}

func (p *port) Counters(add func(name string, value uint64)) {
	p.Port.Counters(add)
	add("capture_missed", p.missed.Load())
	add("drop_injected", p.injectors.lost.Load())
	add("injected_duplicates", p.injectors.duplicated.Load())
	add("injected_reorders", p.injectors.reordered.Load())
}
