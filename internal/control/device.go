package control

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic"
	"github.com/rxed/rxed/internal/report"
)

// A Device is a device that is being served.
type Device struct {
	*nic.Device
	used     [numResources]atomic.Int64 // By all its clients.
	sessions sync.WaitGroup             // Those that have it open.
	conns    map[*abi.Conn]struct{}     // Theirs. The server's lock guards it.
}

func newDevice(d *nic.Device) *Device { return &Device{Device: d, conns: map[*abi.Conn]struct{}{}} }

func (d *Device) count(c cost, sign int64) {
	for r, n := range c[:len(limits)] {
		if n != 0 {
			d.used[r].Add(sign * n)
		}
	}
}

// Stats returns the device's counters, and how many objects its clients have.
func (d *Device) Stats() report.Stats {
	stats := d.Device.Stats()
	for r, l := range limits {
		stats.Objects[l.name] = d.used[r].Load()
	}
	return stats
}

func (s *session) device(index uint32) (*Device, error) {
	devices := s.server.Devices()
	if uint64(index) >= uint64(len(devices)) {
		return nil, abi.Refuse(unix.ENODEV, "there is no device %d; see rxe devices", index)
	}
	return devices[index], nil
}

func (s *session) queryDevice(r abi.DeviceRequest) (abi.DeviceReply, error) {
	d, err := s.device(r.Index)
	if err != nil {
		return abi.DeviceReply{}, err
	}
	return d.Query(), nil
}

func (s *session) open(r abi.DeviceRequest) (abi.OpenReply, error) {
	d, err := s.device(r.Index)
	if err != nil {
		return abi.OpenReply{}, err
	}
	if s.dev != nil {
		return abi.OpenReply{}, abi.Refuse(unix.EBUSY, "this connection has a device open; make another connection")
	}
	if err := s.account.charge(d.openCost()); err != nil {
		return abi.OpenReply{}, err
	}
	d = s.server.enter(s.conn, r.Index) // One that has just replaced it has as many workers, and so the same cost.
	s.dev = d
	d.count(cost{resourceConnections: 1}, 1)
	if err := s.attach(); err != nil {
		s.close()
		return abi.OpenReply{}, err
	}
	return abi.OpenReply{Workers: uint32(d.Workers()), Features: s.features()}, nil
}

// openCost covers the doorbells, their eventfds, the event channel and the client's memory.
func (d *Device) openCost() cost {
	return cost{
		resourceMappings: 1, resourceDescriptors: int64(d.Workers()) + 2,
		resourceAddressSpace: wholePages(d.Workers() * abi.DoorbellSize),
	}
}

// attach makes what every client of a device has, in the order that the reply lists it.
func (s *session) attach() error {
	events, err := s.newChannel()
	if err != nil {
		return err
	}
	if err = s.give(s.dev.StatusFD()); err == nil {
		s.doorbells, err = s.share("doorbells", s.dev.Workers()*abi.DoorbellSize)
	}
	if err != nil {
		events.Close()
		return err
	}
	if s.client, err = s.dev.Open(*s.creds, events, s.doorbells); err != nil {
		return err
	}
	for _, kick := range s.client.Kicks() {
		if err := s.give(kick); err != nil {
			return err
		}
	}
	return nil
}

// close frees all that the session has on its device.
func (s *session) close() {
	if s.dev == nil {
		return
	}
	// Objects go before those that they use, so none refuses.
	for _, o := range slices.SortedFunc(maps.Values(s.objects), func(a, b object) int { return cmp.Compare(a.base().kind, b.base().kind) }) {
		_ = s.remove(o)
	}
	s.detachMemory()
	if s.client != nil {
		s.client.Close()
	}
	abi.Unmap(s.doorbells)
	s.account.refund(s.dev.openCost())
	s.dev.count(cost{resourceConnections: 1}, -1)
	s.server.leave(s.conn, s.dev)
	s.dev, s.client, s.doorbells = nil, nil, nil
}
