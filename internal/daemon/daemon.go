// Package daemon is what rxed does between reading its flags and exiting.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/rxed/rxed/bpf"
	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/control"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/auto"
	"github.com/rxed/rxed/internal/link/ethernet"
	"github.com/rxed/rxed/internal/link/loopback"
	"github.com/rxed/rxed/internal/monitor"
	"github.com/rxed/rxed/internal/nic"
	"github.com/rxed/rxed/internal/version"
)

// Config describes a daemon. It has a device for each interface, or else a loopback device.
type Config struct {
	Interfaces []string
	Addresses  []netip.Addr // Those of the interfaces that are served. Empty serves all.
	Link       auto.Choice
	Wait       bool // For interfaces that are missing or down, at the start and later.
	Loopback   bool
	Socket     string
	Group      string         // Whose members may use the socket too, by name or number.
	Allow      []netip.Prefix // The networks that packets may come from. Empty allows all.
	Workers    int            // Of each device.
	CPUs       []int          // Dealt out to the workers in turn.
	XDPMode    ethernet.XDPMode
	ZeroCopy   bool
	BusyPoll   bool
	Metrics    string // Where to serve HTTP, or "" for nowhere.
	Profiling  bool   // Serve pprof there too.
	Log        *zap.Logger
}

var errTooManyNetworks = fmt.Errorf("--allow has too many networks; merge them into at most %d", bpf.MaxNetworks)

func (c Config) check() error {
	switch {
	case c.Loopback == (len(c.Interfaces) > 0):
		return errors.New("say where to run: give either --iface NAME or --loopback")
	case len(slices.Compact(slices.Sorted(slices.Values(c.Interfaces)))) < len(c.Interfaces):
		return errors.New("--iface names an interface twice; name each once")
	case c.Workers < 1 || c.Workers > abi.MaxWorkers:
		return fmt.Errorf("--workers is %d; use 1 to %d", c.Workers, abi.MaxWorkers)
	case c.Loopback && len(c.Allow) > 0:
		return errors.New("a loopback device takes no packets from a network; leave out --allow")
	case c.Loopback && len(c.Addresses) > 0:
		return errors.New("a loopback device has all addresses; leave out --address, or use --iface lo")
	case len(c.Allow) > bpf.MaxNetworks:
		return errTooManyNetworks
	case c.Profiling && c.Metrics == "":
		return errors.New("--pprof has no address to serve at; add --metrics ADDR")
	}
	return nil
}

// A Daemon serves devices on a control socket.
type Daemon struct {
	config  Config
	server  *control.Server
	socket  *controlSocket
	monitor *monitor.Server // Nil unless it was asked for.
	keepers []*keeper       // One for each interface.

	stopWatching func()
	serving      sync.WaitGroup
}

// Start returns once clients can connect. Unlike [Run] it leaves the process as it is.
func Start(c Config) (*Daemon, error) {
	d, err := open(c)
	if err != nil {
		return nil, err
	}
	d.serve()
	return d, nil
}

// open does all that takes privilege, and answers nobody yet.
func open(c Config) (d *Daemon, err error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	d = &Daemon{config: c, stopWatching: func() {}}
	// The devices come first: what is wrong with an interface says more than a taken socket does.
	devices, err := d.openDevices()
	d.server = control.NewServer(c.Log, devices...)
	if err == nil {
		d.socket, err = listen(c.Socket, c.Group)
	}
	if err == nil && c.Metrics != "" {
		d.monitor, err = monitor.Listen(monitor.Config{Address: c.Metrics, Profiling: c.Profiling, Devices: d.server.Devices, Log: c.Log})
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// openDevices also returns the devices that it opened before an error.
func (d *Daemon) openDevices() (devices []*nic.Device, err error) {
	c := d.config
	for i := range max(1, len(c.Interfaces)) {
		var device *nic.Device
		if c.Loopback {
			device, err = c.openLoopback()
		} else {
			d.keepers = append(d.keepers, newKeeper(c, i))
			device, err = d.keepers[i].start()
		}
		if err != nil {
			return devices, err
		}
		devices = append(devices, device)
	}
	return devices, nil
}

func (c Config) openLoopback() (*nic.Device, error) {
	l, err := loopback.Open(c.Log)
	if err != nil {
		return nil, err
	}
	return c.newDevice(0, l)
}

func (c Config) newDevice(index int, l link.Link) (*nic.Device, error) {
	config := nic.Config{Name: fmt.Sprintf("rxed%d", index), Link: l, Workers: c.Workers, Log: c.Log}
	for w := 0; w < c.Workers && len(c.CPUs) > 0; w++ {
		config.CPUs = append(config.CPUs, c.CPUs[(index*c.Workers+w)%len(c.CPUs)])
	}
	return nic.NewDevice(config)
}

func logDevice(log *zap.Logger, device *nic.Device) {
	row := device.Describe()
	log.Info("device started", zap.String("device", row.Name), zap.String("interface", row.Interface),
		zap.String("mode", row.Mode), zap.Int("workers", row.Workers), zap.Uint32("path_mtu", uint32(row.MTU)))
}

func logAllowed(log *zap.Logger, networks []netip.Prefix) {
	if len(networks) == 0 {
		log.Info("taking packets from all sources")
	} else {
		log.Info("taking packets from some sources only", zap.Stringers("allow", networks))
	}
}

// setAllow changes the networks that packets may come from, and ends no connection.
func (d *Daemon) setAllow(networks []netip.Prefix) (err error) {
	if len(networks) > bpf.MaxNetworks {
		return errTooManyNetworks
	}
	for _, k := range d.keepers {
		err = errors.Join(err, k.setAllow(networks))
	}
	if err == nil && !d.config.Loopback {
		logAllowed(d.config.Log, networks)
	}
	return err
}

func (d *Daemon) serve() {
	log := d.config.Log
	for _, device := range d.server.Devices() {
		logDevice(log, device.Device)
	}
	if !d.config.Loopback {
		logAllowed(log, d.config.Allow)
	}
	ctx, stop := context.WithCancel(context.Background())
	d.stopWatching = stop
	for _, k := range d.keepers {
		if d.config.Wait {
			d.serving.Go(func() { k.watch(ctx, d.server) })
		}
	}
	if d.monitor != nil {
		d.serving.Go(d.monitor.Serve)
		log.Info("serving metrics", zap.Stringer("address", d.monitor.Addr()), zap.Bool("pprof", d.config.Profiling))
	}
	d.serving.Go(func() { d.server.Serve(d.socket.listener) })
	log.Info("ready", zap.String("socket", d.config.Socket), zap.String("version", version.String()))
}

// Close disconnects all clients, detaches from the interfaces and removes the socket.
func (d *Daemon) Close() (err error) {
	d.stopWatching()
	if d.monitor != nil {
		err = d.monitor.Close()
	}
	if d.socket != nil {
		err = errors.Join(err, d.socket.listener.Close())
	}
	d.serving.Wait()
	err = errors.Join(err, d.server.Close())
	for _, k := range d.keepers {
		err = errors.Join(err, k.close())
	}
	if d.socket != nil {
		err = errors.Join(err, d.socket.unlock())
	}
	return err
}
