package verbs

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
)

// An Option says which device to open. [WithSocket] and [WithDevice] make them.
type Option interface {
	option
}

// option keeps the internal type out of Option's documentation.
type option = dial.Option

// WithSocket names the daemon's control socket. The default, which "" also gives, is
// $RXED_SOCKET, or else /run/rxed/rxed.sock, or else that of the daemon which "rxe up" has started.
func WithSocket(path string) Option { return dial.Setter(func(o *dial.Options) { o.Socket = path }) }

// WithDevice picks a device by its name or by that of its interface. The default, which "" also
// gives, is the first.
func WithDevice(name string) Option { return dial.Setter(func(o *dial.Options) { o.Device = name }) }

// DeviceInfo describes a device and its one port.
type DeviceInfo struct {
	Name      string
	Interface string // Empty for a loopback or in-memory device.
	GUID      uint64
	Workers   int
	Up        bool
	MTU       MTU // The largest path MTU that the link carries.
	// GIDs is the GID table: the device's IP addresses. Index 0 is the link-local IPv6 address
	// and index 1 the first IPv4 address. A free slot holds the zero Addr.
	GIDs []netip.Addr

	MaxQueueDepth, MaxCQDepth, MaxSGE, MaxInline, MaxReads int
}

func queryDevice(conn *abi.Conn, index int) (DeviceInfo, error) {
	r, err := abi.QueryDevice.Do(conn, abi.DeviceRequest{Index: uint32(index)})
	if err != nil {
		return DeviceInfo{}, err
	}
	info := DeviceInfo{
		Name: r.Name.String(), Interface: r.Interface.String(), GUID: r.GUID, Workers: int(r.Workers), Up: r.Up, MTU: r.MTU,
		MaxQueueDepth: abi.MaxQueueDepth, MaxCQDepth: abi.MaxCQDepth, MaxSGE: abi.MaxSGE, MaxInline: abi.MaxInline, MaxReads: abi.MaxReads,
	}
	used := len(r.GIDs)
	for used > 0 && r.GIDs[used-1].GID == (abi.GID{}) {
		used--
	}
	info.GIDs = make([]netip.Addr, used)
	for i := range info.GIDs {
		info.GIDs[i] = r.GIDs[i].GID.Addr()
	}
	return info, nil
}

// Devices lists the daemon's devices.
func Devices(options ...Option) ([]DeviceInfo, error) {
	conn, n, err := dial.Connect(dial.Collect(options))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	list := make([]DeviceInfo, n)
	for i := range list {
		if list[i], err = queryDevice(conn, i); err != nil {
			return nil, fmt.Errorf("list devices: %w", err)
		}
	}
	return list, nil
}

// A Device is an open connection to one of the daemon's devices.
type Device struct {
	conn     *abi.Conn
	index    int
	engine   dial.Engine // Set if the device is embedded.
	bells    doorbells
	copies   copies
	features uint32 // The daemon's.

	sleepers atomic.Int32 // Goroutines that sleep on a CQ.

	channel *net.UnixConn
	events  eventQueue
	gone    chan struct{} // Closed when the channel has ended.
	failed  atomic.Bool   // The same, for the data path.

	attach sync.Mutex // Guards hasMemory.
	// hasMemory says that the daemon can reach this process's memory.
	hasMemory bool

	closing sync.Once
	freeing sync.WaitGroup // Objects that have left the map, but may still be using the doorbells.
	mu      sync.Mutex
	objects map[abi.Handle]object // Nil once it is closed.
}

// openDevices keeps each device until Close. Nothing else may refer to one whose daemon is gone,
// and the runtime ends a program in which it collects a region that is still pinned.
var openDevices sync.Map

// Open connects to the daemon and opens a device.
func Open(options ...Option) (*Device, error) {
	o := dial.Collect(options)
	conn, n, err := dial.Connect(o)
	if err != nil {
		return nil, err
	}
	d := &Device{conn: conn, engine: o.Engine, gone: make(chan struct{}), objects: map[abi.Handle]object{}}
	d.events.arrived = make(chan struct{}, 1)
	if err := d.open(o.Device, n); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("open device: %w", err)
	}
	openDevices.Store(d, nil)
	go d.readEvents()
	return d, nil
}

func (d *Device) open(name string, devices int) error {
	for ; name != ""; d.index++ {
		if d.index == devices {
			return &abi.Error{Errno: syscall.ENODEV, Text: fmt.Sprintf("rxed has no device %q; see rxe devices", name)}
		}
		info, err := queryDevice(d.conn, d.index)
		if err != nil {
			return err
		}
		if info.Name == name || info.Interface == name {
			break
		}
	}
	reply, fds, err := abi.Open.Exchange(d.conn, abi.DeviceRequest{Index: uint32(d.index)})
	if err != nil {
		return err
	}
	d.features = reply.Features
	if err := d.bells.open(int(reply.Workers), fds[1:]); err != nil {
		abi.CloseAll(fds[0])
		return err
	}
	if d.channel, err = abi.AdoptSocket(fds[0]); err != nil {
		d.bells.close()
	}
	return err
}

// Query returns the device's present state.
func (d *Device) Query() (DeviceInfo, error) {
	info, err := queryDevice(d.conn, d.index)
	return info, d.wrap("query device", err)
}

// Close closes the device and all its objects. The bytes of allocated regions must not be used
// afterwards.
func (d *Device) Close() (err error) {
	d.closing.Do(func() {
		d.mu.Lock()
		objects := d.objects
		d.objects = nil
		d.mu.Unlock()
		// The daemon closes the event channel last, when it no longer touches this process's memory.
		_ = d.conn.CloseWrite()
		<-d.gone
		d.deliverAll(0)
		for _, o := range objects {
			o.free()
		}
		d.freeing.Wait()
		openDevices.Delete(d)
		d.bells.close()
		d.copies.close()
		err = errors.Join(d.conn.Close(), d.channel.Close())
		if d.engine != nil {
			err = errors.Join(err, d.engine.Close())
		}
	})
	return err
}

// wrap gives an error its operation, and tells a device that was closed from one that was lost.
func (d *Device) wrap(operation string, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, ErrDeviceLost) {
		err = d.whyGone()
	}
	return fmt.Errorf("%s: %w", operation, err)
}

func (d *Device) whyGone() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.objects == nil {
		return ErrClosed
	}
	return ErrDeviceLost
}
