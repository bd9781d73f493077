package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/bpf"
	"github.com/rxed/rxed/internal/control"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/auto"
	"github.com/rxed/rxed/internal/link/loopback"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/internal/nic"
)

// retryInterval is the time between two tries on an interface that exists and cannot be served. No event
// hurries those, since a try may reset the NIC and so cause events of its own.
const retryInterval = 10 * time.Second

// A keeper keeps one interface served. If the daemon waits, a device that is down stands in while the
// interface is missing, and the keeper swaps the two.
type keeper struct {
	config Config
	index  int // Of the interface and of its device.
	name   string
	log    *zap.Logger
	host   *netif.Host
	// program is loaded ahead, so that the capabilities for loading one need not be kept.
	program *bpf.Program

	// These belong to whoever opens devices: first the daemon's start, then watch.
	ifindex int // Of the interface that is served, or 0.
	failure string

	mu    sync.Mutex // Guards the rest.
	link  auto.Link  // Nil while the interface is not served.
	allow []netip.Prefix
}

func newKeeper(c Config, index int) *keeper {
	name := c.Interfaces[index]
	return &keeper{config: c, index: index, name: name, log: c.Log.With(zap.String("interface", name)), allow: c.Allow}
}

// start returns the interface's first device.
func (k *keeper) start() (device *nic.Device, err error) {
	if k.config.Wait {
		err = k.prepare()
	}
	if err != nil {
		return nil, err
	}
	device, err = k.open()
	if k.config.Wait && isLate(err) {
		k.report(err)
		return k.standIn()
	}
	return device, err
}

func (k *keeper) prepare() (err error) {
	k.host, err = netif.Open(netif.Interfaces)
	if err != nil || link.Kind(k.config.Link) == link.UDP {
		return err
	}
	k.program, err = bpf.Load(k.config.Workers)
	if err != nil && link.Kind(k.config.Link) != link.XDP {
		k.log.Warn(auto.Fallback, zap.Error(err))
		k.config.Link = auto.Choice(link.UDP)
		return nil
	}
	return err
}

// isLate reports whether an error is that of an interface which the host has yet to set up.
func isLate(err error) bool {
	return errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENETDOWN) || errors.Is(err, unix.EADDRNOTAVAIL)
}

func (k *keeper) report(err error) {
	switch {
	case err.Error() == k.failure:
	case isLate(err):
		k.log.Warn("waiting for the interface", zap.Error(err))
	default:
		k.log.Error("cannot serve the interface; trying again", zap.Error(err), zap.Duration("every", retryInterval))
	}
	k.failure = err.Error()
}

func (k *keeper) open() (*nic.Device, error) {
	var iface netif.Interface
	if k.host != nil {
		// It is read before the link opens, so that one which is replaced meanwhile counts as replaced.
		var err error
		iface, err = k.host.Choose(k.name)
		if err != nil {
			return nil, err
		}
	}
	addresses, err := k.addresses(iface)
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	c := k.config
	l, err := auto.Open(auto.Config{
		Link: c.Link, Interface: k.name, Addresses: addresses, Workers: c.Workers, Allow: k.allow,
		XDPMode: c.XDPMode, ZeroCopy: c.ZeroCopy, BusyPoll: c.BusyPoll, Program: k.program, Log: c.Log,
	})
	if err != nil {
		return nil, err
	}
	device, err := c.newDevice(k.index, l)
	if err == nil {
		k.link, k.ifindex, k.failure = l, iface.Index, ""
	}
	return device, err
}

// addresses returns this interface's share of those that the daemon serves.
func (k *keeper) addresses(iface netif.Interface) (own []netip.Addr, err error) {
	c := k.config
	switch {
	case len(c.Addresses) == 0 || len(c.Interfaces) == 1:
		return c.Addresses, nil
	case !c.Wait:
		return netif.Deal(c.Addresses, c.Interfaces, k.name)
	}
	served, _, err := k.host.Served(iface, c.Addresses)
	for _, a := range served {
		own = append(own, a.IP)
	}
	if err == nil && len(own) == 0 {
		err = fmt.Errorf("%w: it has none of the addresses; name one of its own too", unix.EADDRNOTAVAIL)
	}
	return own, err
}

func (k *keeper) standIn() (*nic.Device, error) {
	return k.config.newDevice(k.index, loopback.Absent(k.name))
}

// watch follows the interface's comings and goings until the context ends.
func (k *keeper) watch(ctx context.Context, server *control.Server) {
	changed := make(chan struct{}, 1)
	var removals removals
	k.host.Watch(func(e netif.Event) {
		removals.add(e.Removed)
		netif.Signal(changed)
	})
	for {
		events, retry := (<-chan struct{})(changed), (<-chan time.Time)(nil)
		if err := k.update(server, removals.take()); err != nil {
			k.report(err)
			if !isLate(err) {
				events, retry = nil, time.After(retryInterval)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-events:
		case <-retry:
		}
	}
}

// update takes the interfaces that were removed lately too, since one that returns from another
// namespace has its old index.
func (k *keeper) update(server *control.Server, removed map[int]bool) error {
	if k.ifindex != 0 {
		if _, err := k.host.InterfaceByIndex(k.ifindex); !errors.Is(err, unix.ENODEV) && !removed[k.ifindex] && !k.nameHasMoved() {
			return err
		}
		if err := k.release(server); err != nil {
			return err
		}
	}
	device, err := k.open()
	if err != nil {
		return err
	}
	err = server.Replace(k.index, device)
	logDevice(k.config.Log, device)
	return err
}

// nameHasMoved reports whether the served interface was renamed and another has taken its name, as happens
// while udev sorts out a host's NICs.
func (k *keeper) nameHasMoved() bool {
	named, err := k.host.InterfaceByName(k.name)
	return err == nil && named.Index != k.ifindex
}

// release gives up a device whose interface has gone.
func (k *keeper) release(server *control.Server) error {
	device, err := k.standIn()
	if err != nil {
		return err
	}
	k.mu.Lock()
	k.link, k.ifindex = nil, 0
	k.mu.Unlock()
	return server.Replace(k.index, device)
}

func (k *keeper) setAllow(networks []netip.Prefix) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.link != nil {
		if err := k.link.SetAllow(networks); err != nil {
			return fmt.Errorf("interface %q: %w", k.name, err)
		}
	}
	k.allow = networks
	return nil
}

// usesXDP reports whether the interface has that link, or may come to.
func (k *keeper) usesXDP() bool {
	return k.program != nil || k.link != nil && k.link.State().Kind == link.XDP
}

// close follows that of the device.
func (k *keeper) close() (err error) {
	if k.host != nil {
		err = k.host.Close()
	}
	if k.program != nil {
		err = errors.Join(err, k.program.Close())
	}
	return err
}

// removals collects the indexes of removed interfaces.
type removals struct {
	mu      sync.Mutex
	indexes map[int]bool
}

func (r *removals) add(index int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.indexes == nil {
		r.indexes = map[int]bool{}
	}
	r.indexes[index] = true
}

func (r *removals) take() (indexes map[int]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	indexes, r.indexes = r.indexes, nil
	return indexes
}
