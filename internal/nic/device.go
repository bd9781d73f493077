// Package nic is the device: it puts shards on a link, and gives the objects of its clients their
// lifetimes. It is also the device's end of QP 1.
//
// A [Client] and its objects are used by one goroutine at a time. They reach a shard only through its
// worker's Do or Try, and never while they hold a lock. docs/architecture.md has the order of locks.
package nic

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/loopback"
	"github.com/rxed/rxed/internal/link/tap"
	"github.com/rxed/rxed/internal/nic/budget"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/internal/nic/memory"
	"github.com/rxed/rxed/internal/nic/runner"
	"github.com/rxed/rxed/transport/ib"
)

// Config describes a device.
type Config struct {
	Name    string
	Link    link.Link // The device takes it over.
	Workers int
	CPUs    []int // Worker i is pinned to CPUs[i mod len]. Empty pins none.
	Log     *zap.Logger

	// A device that is to do the same every time has its passes run only by [Device.Drive], and its
	// own source for keys and for the first QP number.
	Driven bool
	Random func() uint32
}

// A Device is one RoCE NIC with one port.
type Device struct {
	name    string
	guid    uint64
	link    link.Link
	log     *zap.Logger
	hairpin *loopback.Hairpin
	tap     tap.Tap
	shards  []*shard
	budgets budget.Device
	keys    *memory.Table
	cm      *manager

	statusFD     int
	statusMemory []byte
	linkDowns    atomic.Uint64
	lostEvents   atomic.Uint64

	routeMTUWarning sync.Once

	ctx     context.Context // Ends when the device begins to close.
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex // Guards the tables below. It is never held for long: shards take it too.
	clients  map[*Client]struct{}
	qps      map[ib.QPN]*QP
	lastQPN  ib.QPN
	xrcds    map[fileID]*XRCD
	srqs     map[ib.SRQN]*SRQ
	lastSRQN ib.SRQN
	groups   map[netip.Addr][]int // How many members each shard has.
}

// A shard is an engine with the worker that runs it.
type shard struct {
	*runner.Worker
	index    int
	port     link.Port
	counters atomic.Pointer[engine.Counters] // As last read.
}

// NewDevice starts a device. It closes the link if it fails.
func NewDevice(c Config) (*Device, error) {
	if c.Random == nil {
		c.Random = random32
	}
	d := &Device{
		name: c.Name, guid: guidOf(c.Link.State()), link: c.Link, log: c.Log.With(zap.String("device", c.Name)),
		keys: memory.NewTable(c.Random), clients: map[*Client]struct{}{}, qps: map[ib.QPN]*QP{},
		xrcds: map[fileID]*XRCD{}, srqs: map[ib.SRQN]*SRQ{}, groups: map[netip.Addr][]int{},
		// A peer must not mistake a QP of this run for one of the last.
		lastQPN: ib.QPN(c.Random() % (ib.Mask24 / 2)),
	}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	d.cm = newManager(d)
	if err := d.start(c); err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Device) start(c Config) (err error) {
	if c.Workers < 1 || c.Workers > abi.MaxWorkers {
		return fmt.Errorf("%d workers: use 1 to %d", c.Workers, abi.MaxWorkers)
	}
	if d.statusFD, d.statusMemory, err = abi.NewReadOnlyMemory("status", c.Workers*abi.WorkerStatusSize); err != nil {
		return err
	}
	if d.hairpin, err = loopback.NewHairpin(d.link, c.Workers); err != nil {
		return err
	}
	for i := range c.Workers {
		if err := d.addShard(c, i); err != nil {
			return err
		}
	}
	d.running.Go(d.followLink)
	d.running.Go(d.cm.run)
	d.cm.sender.start()
	return nil
}

func (d *Device) addShard(c Config, index int) error {
	port := d.tap.Wrap(d.hairpin.Port(index), index)
	e := engine.New(engine.Config{
		Port: port, State: d.link.State, Budgets: &d.budgets, Copier: d.keys.NewCopier(index, c.Workers), Management: d.cm.receive,
	})
	w, err := runner.New(e, port, &abi.ArrayAt[abi.WorkerStatus](d.statusMemory, c.Workers)[index])
	if err != nil {
		return err
	}
	s := &shard{Worker: w, index: index, port: port}
	s.counters.Store(e.Counters())
	d.shards = append(d.shards, s)
	switch {
	case c.Driven:
		return nil
	case len(c.CPUs) == 0:
		return w.Start(-1)
	}
	return w.Start(c.CPUs[index%len(c.CPUs)])
}

// Interrupt ends the waits for neighbours, so that clients can be disconnected before Close.
func (d *Device) Interrupt() { d.cancel() }

// Close stops the device and closes its link. Its clients must be closed first.
func (d *Device) Close() error {
	d.cancel()
	d.running.Wait()
	d.cm.sender.stop()
	for _, s := range d.shards {
		s.Stop()
	}
	for _, s := range d.shards {
		s.Close()
	}
	if d.hairpin != nil {
		d.hairpin.Close()
	}
	if d.statusMemory != nil {
		abi.Unmap(d.statusMemory)
		abi.CloseAll(d.statusFD)
	}
	return d.link.Close()
}

// Name returns the name that clients know the device by.
func (d *Device) Name() string { return d.name }

// Workers returns the number of shards.
func (d *Device) Workers() int { return len(d.shards) }

// Drive runs one pass of the first shard on the calling thread, and reports whether it may have more
// to do. Its worker stands by for as long as such calls keep coming.
func (d *Device) Drive() (busy bool) { return d.shards[0].Drive() }

// Rest ends that standing by at once.
func (d *Device) Rest() { d.shards[0].Rest() }

func (d *Device) shardOf(n ib.QPN) *shard { return d.shards[link.ShardOf(n, len(d.shards))] }

// followLink turns changes of the link into events for every client.
func (d *Device) followLink() {
	last := d.link.State()
	for {
		select {
		case <-d.ctx.Done():
			return
		case <-d.link.Changed():
		}
		now := d.link.State()
		d.log.Info("link changed", zap.Bool("up", now.Up), zap.Uint32("path_mtu", uint32(now.PathMTU())))
		switch {
		case now.Up && !last.Up:
			d.broadcast(ib.EventPortActive)
		case !now.Up && last.Up:
			d.linkDowns.Add(1)
			d.broadcast(ib.EventPortError)
		}
		if !slices.Equal(now.Addresses, last.Addresses) {
			d.broadcast(ib.EventGIDChange)
		}
		last = now
	}
}

func (d *Device) broadcast(t ib.EventType) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for c := range d.clients {
		c.Events.Raise(t, ib.CauseNone, 0)
	}
}

// guidOf makes an EUI-64 of the MAC address, or of a random one if the link has none.
func guidOf(s *link.State) uint64 {
	m := s.MAC
	if m == (link.MAC{}) {
		binary.BigEndian.PutUint32(m[2:], random32())
		m[0] = 2
	}
	return binary.BigEndian.Uint64([]byte{m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}

func random32() uint32 {
	var b [4]byte
	_, _ = rand.Read(b[:]) // It never fails.
	return binary.BigEndian.Uint32(b[:])
}
