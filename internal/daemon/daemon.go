// Package daemon is what rxed does between reading its flags and exiting.
package daemon

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/ethernet"
	"github.com/rxed/rxed/internal/link/loopback"
	"github.com/rxed/rxed/internal/nic"
)

// Config describes a daemon. It has a device for each interface, or else a loopback device.
type Config struct {
	Interfaces []string
	Loopback   bool
	Socket     string
	Workers    int   // Of each device.
	CPUs       []int // Dealt out to the workers in turn.
	XDPMode    ethernet.XDPMode
	ZeroCopy   bool
	Log        *zap.Logger
}

// A Daemon serves devices on a control socket.
type Daemon struct {
	socket  *controlSocket
	server  *nic.Server
	stopped chan struct{}
}

// Start returns once clients can connect.
func Start(c Config) (*Daemon, error) {
	switch {
	case c.Loopback == (len(c.Interfaces) > 0):
		return nil, errors.New("say where to run: give either --iface NAME or --loopback")
	case c.Workers < 1 || c.Workers > abi.MaxWorkers:
		return nil, fmt.Errorf("--workers is %d; use 1 to %d", c.Workers, abi.MaxWorkers)
	}
	// The devices come first: what is wrong with an interface says more than a taken socket does.
	devices, err := openDevices(c)
	d := &Daemon{server: nic.NewServer(c.Log, devices...), stopped: make(chan struct{})}
	if err == nil {
		d.socket, err = listen(c.Socket)
	}
	if err != nil {
		return nil, errors.Join(err, d.server.Close())
	}
	go func() {
		defer close(d.stopped)
		d.server.Serve(d.socket.listener)
	}()
	for _, device := range devices {
		row := device.Describe()
		c.Log.Info("device started", zap.String("device", row.Name), zap.String("interface", row.Interface),
			zap.String("mode", row.Mode), zap.Int("workers", row.Workers), zap.Uint32("path_mtu", uint32(row.MTU)))
	}
	c.Log.Info("ready", zap.String("socket", c.Socket))
	return d, nil
}

// openDevices also returns the devices that it opened before an error.
func openDevices(c Config) (devices []*nic.Device, err error) {
	for i := range max(1, len(c.Interfaces)) {
		var l link.Link
		if c.Loopback {
			l, err = loopback.Open(c.Log)
		} else {
			l, err = ethernet.Open(ethernet.Config{Interface: c.Interfaces[i], Workers: c.Workers, Mode: c.XDPMode, ZeroCopy: c.ZeroCopy, Log: c.Log})
		}
		if err != nil {
			return devices, err
		}
		config := nic.Config{Name: fmt.Sprintf("rxed%d", i), Link: l, Workers: c.Workers, Log: c.Log}
		for w := 0; w < c.Workers && len(c.CPUs) > 0; w++ {
			config.CPUs = append(config.CPUs, c.CPUs[(i*c.Workers+w)%len(c.CPUs)])
		}
		device, err := nic.NewDevice(config)
		if err != nil {
			return devices, err
		}
		devices = append(devices, device)
	}
	return devices, nil
}

// Close disconnects all clients, detaches from the interfaces and removes the socket.
func (d *Daemon) Close() error {
	err := d.socket.listener.Close()
	<-d.stopped
	return errors.Join(err, d.server.Close(), d.socket.unlock())
}

// Run runs a daemon until the context ends.
func Run(ctx context.Context, c Config) error {
	d, err := Start(c)
	if err != nil {
		return err
	}
	<-ctx.Done()
	c.Log.Info("stopping")
	return d.Close()
}
