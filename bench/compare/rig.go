package main

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/verbs"
)

// The CPUs are those that wirelimit gives its sender and its receiver.
const clientCPU, serverCPU = 0, 1

var (
	jumbo     = netlab.Wire{MTU: 4200}
	localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})
)

// A rig owns the hosts and processes of one sample. They are new each time, so no peer inherits
// another's XDP program, and a lucky placement of memory counts only once.
type rig struct {
	ctx    context.Context
	bin    string
	length time.Duration // Of the sample.
	guest  *guest        // It belongs to the section.
	wire   netlab.Wire   // The zero value stands for jumbo.
	link   link.Kind     // Of its devices, if they are not to choose.

	lab       netlab.Lab
	processes []*process
	devices   []*verbs.Device
	folders   []string
}

// A host runs all its programs on one CPU.
type host struct {
	*netlab.Host
	cpu    int
	daemon *process
	socket string
}

// close leaves the rig empty, and fit for another sample.
func (r *rig) close() {
	for _, dev := range r.devices {
		dev.Close()
	}
	for _, p := range slices.Backward(r.processes) {
		p.stop()
	}
	r.lab.Close()
	for _, folder := range r.folders {
		_ = os.RemoveAll(folder) // It holds a socket at most.
	}
	r.devices, r.processes, r.folders = nil, nil, nil
}

func (r *rig) program(name string) string { return filepath.Join(r.bin, name) }

// A network makes the two ends of a trial.
type network func(*rig) (client, server *host, err error)

// plainPair has no XDP program, which would turn off the segmentation offload of veth.
func plainPair(r *rig) (client, server *host, err error) {
	a, b, err := r.lab.Pair(cmp.Or(r.wire, jumbo))
	return &host{Host: a, cpu: clientCPU}, &host{Host: b, cpu: serverCPU}, err
}

func daemonPair(r *rig) (client, server *host, err error) {
	if client, server, err = plainPair(r); err != nil {
		return nil, nil, err
	}
	return client, server, r.serve(client, server)
}

// threadedPair has the server's kernel work done on the server's core.
func threadedPair(r *rig) (client, server *host, err error) {
	if client, server, err = daemonPair(r); err != nil {
		return nil, nil, err
	}
	return client, server, server.ThreadNAPI(netlab.Iface, server.cpu)
}

// steeredPair does the same for TCP.
func steeredPair(r *rig) (client, server *host, err error) {
	if client, server, err = plainPair(r); err != nil {
		return nil, nil, err
	}
	return client, server, server.SteerPackets(netlab.Iface, server.cpu)
}

// plainLoopback puts both ends in one namespace, each on its own CPU.
func plainLoopback(r *rig) (client, server *host, err error) {
	h, err := r.lab.Host()
	if err != nil {
		return nil, nil, err
	}
	h.IPv4 = localhost
	return &host{Host: h, cpu: clientCPU}, &host{Host: h, cpu: serverCPU}, nil
}

// daemonLoopback adds one device for both ends, on the server's CPU.
func daemonLoopback(r *rig) (client, server *host, err error) {
	if client, server, err = plainLoopback(r); err != nil {
		return nil, nil, err
	}
	if err := r.startDaemon(server, "--loopback"); err != nil {
		return nil, nil, err
	}
	client.socket = server.socket
	return client, server, r.awaitDaemon(server)
}

// bridged returns a switch, a server on its first port and some clients, each with a daemon.
func (r *rig) bridged(clients int) (sw *netlab.Switch, hosts []*host, err error) {
	if sw, err = r.lab.Switch(cmp.Or(r.wire, jumbo)); err != nil {
		return nil, nil, err
	}
	for range 1 + clients {
		h, err := sw.AddHost()
		if err != nil {
			return nil, nil, err
		}
		hosts = append(hosts, &host{Host: h, cpu: clientCPU})
	}
	hosts[0].cpu = serverCPU
	return sw, hosts, r.serve(hosts...)
}

// serve starts a daemon on the interface of each host.
func (r *rig) serve(hosts ...*host) error {
	for _, h := range hosts {
		if err := r.startDaemon(h, words("--iface %s %s", netlab.Iface, r.linkFlag())...); err != nil {
			return err
		}
	}
	for _, h := range hosts {
		if err := r.awaitDaemon(h); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) linkFlag() string {
	if r.link == "" {
		return ""
	}
	return "--link " + string(r.link)
}

func (r *rig) startDaemon(h *host, args ...string) error {
	folder, err := os.MkdirTemp("", "rxed-bench-")
	if err != nil {
		return err
	}
	r.folders = append(r.folders, folder)
	h.socket = filepath.Join(folder, "socket")
	h.daemon, err = r.start(h, slices.Concat([]string{r.program("rxed"), "--log-level", "error"}, args))
	return err
}

func (r *rig) awaitDaemon(h *host) error {
	return r.await(func() bool {
		devices, err := ask(h, report.Devices)
		return err == nil && len(devices) > 0 && devices[0].Up
	}, h.daemon)
}

// ask fetches a listing from a host's daemon.
func ask[T report.Row](h *host, fetch func(*abi.Conn) ([]T, error)) ([]T, error) {
	conn, _, err := dial.Connect(dial.Options{Socket: h.socket})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return fetch(conn)
}

// await waits for something that needs the processes to keep running.
func (r *rig) await(happened func() bool, needed ...*process) error {
	for !happened() {
		if err := r.pause(2*time.Millisecond, needed...); err != nil {
			return err
		}
	}
	return nil
}

// pause sleeps, and then fails if one of the processes has exited.
func (r *rig) pause(d time.Duration, needed ...*process) error {
	select {
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	case <-time.After(d):
	}
	for _, p := range needed {
		select {
		case <-p.Done():
			return fmt.Errorf("%s stopped early: %s", p.name, p.lastWords())
		default:
		}
	}
	return nil
}
