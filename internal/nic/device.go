// Package nic is the device: it puts the transport on a link and serves it to clients.
//
// It has two halves. The control plane (server.go, session.go and a file for each kind of object)
// runs on one goroutine per client, under Device.mu. The data path (worker.go and the files it
// names) runs on the workers. Each QP belongs to one worker, and the control plane touches it only
// through worker.do. Locks are taken in this order: the device, one worker, its port, and then one
// of an inbox, a CQ, an SRQ or the key table; event channels come last.
//
// Nothing that a client can write is trusted: see queue.go and cq.go.
package nic

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/budget"
	"github.com/rxed/rxed/transport/ib"
)

// Config describes a device.
type Config struct {
	Name    string
	Link    link.Link // The device takes it over.
	Workers int
	CPUs    []int // Worker i is pinned to CPUs[i mod len]. Empty pins none.
	Log     *zap.Logger
}

// A Device is one RoCE NIC with one port.
type Device struct {
	name    string
	guid    uint64
	link    link.Link
	log     *zap.Logger
	workers []*worker
	budgets budget.Device

	statusFD     int
	statusMemory []byte

	keys    keyTable
	srqs    srqTable
	atomics sync.Mutex                               // Orders all atomic operations on client memory.
	members atomic.Pointer[map[netip.Addr]workerSet] // Which workers have QPs in each multicast group.

	cm         *manager
	lostEvents atomic.Uint64

	ctx     context.Context // Ends when the device closes.
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	sessions map[*session]struct{}
	qps      map[ib.QPN]*qp
	lastQPN  ib.QPN
	xrcds    map[fileID]*xrcd
}

// NewDevice starts a device. It closes the link if it fails.
func NewDevice(c Config) (*Device, error) {
	d := &Device{
		name: c.Name, guid: guidOf(c.Link.State()), link: c.Link, log: c.Log.With(zap.String("device", c.Name)), statusFD: -1,
		sessions: map[*session]struct{}{}, qps: map[ib.QPN]*qp{}, xrcds: map[fileID]*xrcd{},
		// A peer must not mistake a QP of this run for one of the last.
		lastQPN: ib.QPN(random32() % (ib.Mask24 / 2)),
	}
	d.keys.grants, d.srqs.byNumber = map[keyIndex]*grant{}, map[ib.SRQN]*srq{}
	d.members.Store(&map[netip.Addr]workerSet{})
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
	status := abi.ArrayAt[abi.WorkerStatus](d.statusMemory, c.Workers)
	for i := range c.Workers {
		w, err := newWorker(d, i, &status[i])
		if err != nil {
			return err
		}
		d.workers = append(d.workers, w)
	}
	reserveProcessors(c.Workers)
	for i, w := range d.workers {
		for _, other := range d.workers {
			w.local = append(w.local, other.inbox.NewSender())
		}
		pinned := make(chan error)
		d.running.Go(func() {
			var err error
			if len(c.CPUs) > 0 {
				err = pin(c.CPUs[i%len(c.CPUs)])
			}
			pinned <- err
			w.run()
		})
		if err := <-pinned; err != nil {
			return err
		}
	}
	d.running.Go(d.followLink)
	d.running.Go(d.cm.run)
	return nil
}

var (
	processorsMu   sync.Mutex
	runningWorkers int
)

// reserveProcessors keeps GOMAXPROCS two above the number of workers, which may all be spinning
// while the control plane and the runtime have work.
func reserveProcessors(workers int) {
	processorsMu.Lock()
	defer processorsMu.Unlock()
	if runningWorkers += workers; runtime.GOMAXPROCS(0) < runningWorkers+2 {
		runtime.GOMAXPROCS(runningWorkers + 2)
	}
}

// Close stops the device and closes its link. Its server must be closed first.
func (d *Device) Close() error {
	d.cancel()
	for _, w := range d.workers {
		w.stopped.Store(true)
		w.alarm.Set()
	}
	d.running.Wait()
	for _, w := range d.workers {
		w.close()
	}
	if len(d.workers) > 0 && d.workers[0].local != nil {
		reserveProcessors(-len(d.workers))
	}
	if d.statusMemory != nil {
		abi.Unmap(d.statusMemory)
		abi.CloseAll(d.statusFD)
	}
	return d.link.Close()
}

// Drive runs one pass of the first worker on the calling thread. Its own goroutine stands by for
// as long as such calls keep coming.
func (d *Device) Drive() { d.workers[0].drive() }

// Rest ends that standing by at once.
func (d *Device) Rest() { d.workers[0].rest() }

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
		d.log.Info("link changed", zap.Bool("up", now.Up), zap.Uint32("path_mtu", uint32(pathMTU(now))))
		switch {
		case now.Up && !last.Up:
			d.broadcast(ib.EventPortActive)
		case !now.Up && last.Up:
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
	for s := range d.sessions {
		s.events.raise(t, ib.CauseNone, 0)
	}
}

// barrier returns when every worker has finished the pass that it was in.
func (d *Device) barrier() {
	for _, w := range d.workers {
		w.lock()
		w.unlock()
	}
}

// workerOf returns the index of the worker that owns a QP number. The XDP program does the same.
func (d *Device) workerOf(n ib.QPN) int {
	if n < firstQPN || n == ib.MulticastQPN {
		return 0
	}
	return int(n) % len(d.workers)
}

// maxOverhead is the most that IPv6, UDP, the transport headers and the ICRC add to a payload.
const maxOverhead = 88

// pathMTU returns the largest path MTU whose packets fit the link, or the smallest there is.
func pathMTU(s *link.State) ib.MTU {
	m := ib.MTU(4096)
	for m > 256 && int(m)+maxOverhead > s.MTU {
		m /= 2
	}
	return m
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
