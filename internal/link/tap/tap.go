// Package tap wraps a port so that its traffic can be captured, and what it receives mistreated.
package tap

import (
	"sync/atomic"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/wire"
)

// A Tap holds the settings of all ports of a device. Any goroutine may change them without waiting
// for a shard: each port follows them from its next train on.
type Tap struct {
	capture atomic.Pointer[Capture]
	faults  atomic.Pointer[Faults]
}

// A port passes all through while its tap has no settings.
type port struct {
	link.Port
	tap   *Tap
	shard int

	capture  *Capture // The one that the inner port is mirrored to.
	injector injector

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
		if p.injector.faults == nil {
			p.deliver(train)
		} else {
			p.injector.inject(p.now, train, p.deliver)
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
	if f := p.tap.faults.Load(); f != p.injector.faults {
		p.injector.restart(f, p.shard, p.deliver)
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
	if p.injector.faults != nil {
		n += p.injector.release(now, maxReleased, deliver)
	}
	return n
}

func (p *port) Sleep() transport.Time {
	until := min(p.Port.Sleep(), p.injector.nextDue())
	if p.tap.faults.Load() != p.injector.faults {
		return 0
	}
	return until
}

func (p *port) Counters(add func(name string, value uint64)) {
	p.Port.Counters(add)
	add("capture_missed", p.missed.Load())
	add("drop_injected", p.injector.lost.Load())
	add("injected_duplicates", p.injector.duplicated.Load())
	add("injected_reorders", p.injector.reordered.Load())
}
