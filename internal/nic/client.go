package nic

import (
	"sync/atomic"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/alarm"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/internal/nic/memory"
	"github.com/rxed/rxed/internal/nic/queue"
	"github.com/rxed/rxed/internal/nic/runner"
)

// A Channel carries events to a client.
type Channel = queue.Channel

// NewChannel returns a channel and the client's end of it.
func (d *Device) NewChannel() (c *Channel, theirs int, err error) {
	return queue.NewChannel(&d.lostEvents)
}

// A Client is one program's use of a device.
type Client struct {
	Events *Channel // For the events of the device, and of objects that have no other channel.
	// Process is the client's address space, once it has attached that.
	Process atomic.Pointer[memory.Process]

	dev       *Device
	creds     unix.Ucred
	doorbells []doorbell // One for each shard.
	numbers   numberPool // By which its doorbells name its QPs.
	addresses addressTable
}

// A doorbell is how a client gets one shard's attention. The shard knows of it only while the client
// has QPs there, so that coming and going waits for no worker.
type doorbell struct {
	shared *abi.Doorbell
	kick   alarm.Alarm
	qps    int
	paused bool
	client *engine.Client // Nil while qps is 0.
}

// Open adds a client. It takes over the channel, and has its doorbells in a mapping with one for each worker.
func (d *Device) Open(creds unix.Ucred, events *Channel, doorbells []byte) (*Client, error) {
	c := &Client{Events: events, dev: d, creds: creds}
	shared := abi.ArrayAt[abi.Doorbell](doorbells, len(d.shards))
	for i := range shared {
		kick, err := alarm.New()
		if err != nil {
			c.Close()
			return nil, err
		}
		c.doorbells = append(c.doorbells, doorbell{shared: &shared[i], kick: kick})
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.clients[c] = struct{}{}
	d.log.Debug("client opened the device", zap.Int32("pid", creds.Pid))
	return c, nil
}

// StatusFD returns the memory in which the workers publish their [abi.WorkerStatus].
func (d *Device) StatusFD() int { return d.statusFD }

// Kicks returns the eventfds that wake the workers.
func (c *Client) Kicks() (fds []int) {
	for _, b := range c.doorbells {
		fds = append(fds, int(b.kick))
	}
	return fds
}

// Close removes a client that has no objects left.
func (c *Client) Close() {
	c.dev.mu.Lock()
	delete(c.dev.clients, c)
	c.dev.mu.Unlock()
	abi.CloseAll(c.Kicks()...)
	c.Events.Close()
	c.dev.log.Debug("client left", zap.Int32("pid", c.creds.Pid))
}

// enter counts one more QP of the client on a shard, which is locked.
func (c *Client) enter(s *shard) (_ *engine.Client, err error) {
	b := &c.doorbells[s.index]
	if b.qps == 0 {
		if b.client, err = s.AddClient(b.shared, b.kick); err != nil {
			return nil, err
		}
	}
	b.qps++
	return b.client, nil
}

// leave undoes enter.
func (c *Client) leave(s *shard) {
	b := &c.doorbells[s.index]
	b.qps--
	if b.qps == 0 {
		s.RemoveClient(b.kick)
		b.client = nil
	}
}

// CatchUp runs a pass of each shard that the client has QPs on, so that requests which were posted
// before, and complete at once, have done so.
func (c *Client) CatchUp() {
	for i, b := range c.doorbells {
		if b.qps > 0 {
			c.dev.shards[i].Try(func(e *engine.Shard) { e.Pass(runner.Now()) })
		}
	}
}

// SetPaused starts or ends a time in which the shards keep away from the client's memory.
func (c *Client) SetPaused(paused bool) {
	for i := range c.doorbells {
		switch b, s := &c.doorbells[i], c.dev.shards[i]; {
		case b.qps == 0:
		case paused:
			b.paused = s.Try(func(e *engine.Shard) { e.Pause(b.client) }) || b.paused
		case b.paused:
			s.Do(func(e *engine.Shard) { e.Resume(b.client) })
			b.paused = false
		}
	}
}

// A numberPool hands out small numbers, the freed ones first.
type numberPool struct {
	free []uint32
	next uint32
}

func (p *numberPool) get(limit uint32) (uint32, bool) {
	if last := len(p.free) - 1; last >= 0 {
		n := p.free[last]
		p.free = p.free[:last]
		return n, true
	}
	if p.next == limit {
		return 0, false
	}
	p.next++
	return p.next - 1, true
}

func (p *numberPool) put(n uint32) { p.free = append(p.free, n) }
