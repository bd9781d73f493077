// Package bpf loads the XDP program that steers RoCEv2 packets to AF_XDP sockets.
//
// The program takes UDP packets for port 4791 at the addresses that it is given, over IPv4 or
// IPv6 and under at most one VLAN tag. It hands each to the socket of its arrival queue and its
// worker, which is the destination QP number modulo the number of workers. Worker 0 gets QPs 0
// and 1, the multicast QP, and packets too short to name a QP. All else goes on to the
// kernel, and so do IP fragments and packets with IP options, which RoCEv2 does not allow.
// Given a list of source networks, the program drops what it would take from any other source.
//
// The program is attached through a bpf_link, so it is detached when the process ends. It never
// displaces another program.
package bpf

//go:generate go tool bpf2go -no-global-types steer steer.c -- -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"
)

// Limits of a program.
const (
	MaxWorkers   = 256 // What Load takes. rxed itself runs at most 64.
	MaxQueues    = 1024
	MaxAddresses = 2048 // Unicast addresses and multicast groups together.
	MaxNetworks  = 4096 // Allowed source networks.
)

// A Program is one loaded copy of the XDP program, for one interface. Apart from the Attach
// methods, Detach and Close, its methods may be called concurrently.
type Program struct {
	objects steerObjects
	link    link.Link
	workers int

	mu      sync.Mutex
	usual   netip.Addr        // The program's usual_address.
	allowed *map[network]bool // The keys of its map of that name. The pointer keeps Program comparable.
}

// Counters say what became of the frames that the program saw.
type Counters struct {
	Steered uint64 // Handed to a socket, which counts it if it has no room.
	Passed  uint64 // Left to the kernel.
	Failed  uint64 // Dropped, because their queue had no socket.
	Denied  uint64 // Dropped, because their source is not allowed.
}

// Load loads a program that has no address, socket or interface yet. If any networks are given,
// it takes packets from those only.
func Load(workers int, allowed ...netip.Prefix) (*Program, error) {
	if workers < 1 || workers > MaxWorkers {
		return nil, fmt.Errorf("load XDP program: %w: %d workers; use 1 to %d", unix.EINVAL, workers, MaxWorkers)
	}
	if _, err := toNetworks(allowed); err != nil {
		return nil, fmt.Errorf("load XDP program: %w", err)
	}
	// Only kernels before 5.11 charge maps to this limit. If it stays too low, loading fails.
	_ = rlimit.RemoveMemlock()

	p := &Program{workers: workers, allowed: &map[network]bool{}}
	err := p.load(true)
	if errors.Is(err, unix.EINVAL) { // Kernels before 5.18 know no multi-buffer programs.
		err = p.load(false)
	}
	if errors.Is(err, unix.EPERM) {
		return nil, fmt.Errorf("load XDP program: %w: run as root, or grant CAP_BPF and CAP_NET_ADMIN", unix.EPERM)
	}
	if errors.Is(err, unix.EACCES) { // Older verifiers let only the privileged compare pointers.
		return nil, fmt.Errorf("load XDP program: %w: this kernel's verifier refuses it; run as root, or grant CAP_PERFMON", unix.EACCES)
	}
	if err != nil {
		return nil, fmt.Errorf("load XDP program: %w; it needs Linux 5.9 or later with CONFIG_XDP_SOCKETS", err)
	}
	if err := p.SetAllowed(allowed...); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *Program) load(multiBuffer bool) error {
	spec, err := loadSteer()
	if err != nil {
		return err
	}
	if err := spec.Variables[steerVarWorkers].Set(uint32(p.workers)); err != nil {
		return err
	}
	spec.Maps[steerMapAllowed].MaxEntries = 2 * MaxNetworks // A new list enters before the old one leaves.
	spec.Maps[steerMapSockets].MaxEntries = uint32(MaxQueues * p.workers)
	spec.Maps[steerMapAddresses].MaxEntries = MaxAddresses
	if !multiBuffer {
		spec.Programs[steerProgRxedSteer].Flags &^= unix.BPF_F_XDP_HAS_FRAGS
	}
	return spec.LoadAndAssign(&p.objects, nil)
}

// AttachNative runs the program in the driver of an interface of the calling thread's network
// namespace. The error wraps EBUSY if the interface has a program already, in either mode.
func (p *Program) AttachNative(ifindex int) error {
	return p.attach(ifindex, link.XDPDriverMode, "native",
		"the driver has no XDP, or none at this MTU and number of queues; use generic XDP")
}

// AttachGeneric is like [Program.AttachNative], but is slower and works with any driver.
func (p *Program) AttachGeneric(ifindex int) error {
	return p.attach(ifindex, link.XDPGenericMode, "generic", "it needs Linux 5.9 or later")
}

func (p *Program) attach(ifindex int, flags link.XDPAttachFlags, mode, advice string) error {
	attached, err := link.AttachXDP(link.XDPOptions{Program: p.objects.RxedSteer, Interface: ifindex, Flags: flags})
	switch {
	case err == nil:
		p.link = attached
		return nil
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EEXIST): // In this mode, or in the other.
		return fmt.Errorf("attach XDP program: %w: the interface has another XDP program; "+
			"stop its owner, or remove it (ip link set dev NAME xdp off)", unix.EBUSY)
	default:
		return fmt.Errorf("attach %s XDP program: %w: %s", mode, err, advice)
	}
}

// SetSocket names the AF_XDP socket, bound to queue, that takes a worker's packets from that
// queue. Closing the socket removes it.
func (p *Program) SetSocket(queue, worker, fd int) error {
	if queue < 0 || queue >= MaxQueues || worker < 0 || worker >= p.workers {
		return fmt.Errorf("steer to queue %d, worker %d: %w: there is room for %d queues and %d workers",
			queue, worker, unix.EINVAL, MaxQueues, p.workers)
	}
	if err := p.objects.Sockets.Put(uint32(queue*p.workers+worker), uint32(fd)); err != nil {
		return fmt.Errorf("steer to queue %d, worker %d: %w", queue, worker, err)
	}
	return nil
}

// AddAddress starts to steer the packets for a unicast address or a multicast group.
func (p *Program) AddAddress(ip netip.Addr) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.objects.Addresses.Put(ip.As16(), uint8(1))
	if v4 := ip.Unmap(); err == nil && !p.usual.IsValid() && v4.Is4() && !v4.IsMulticast() {
		p.usual, err = v4, p.objects.UsualAddress.Set(v4.As4())
	}
	if err != nil {
		return fmt.Errorf("steer packets for %v: %w", ip, err)
	}
	return nil
}

// RemoveAddress leaves the packets for an address to the kernel, whether or not it was added.
func (p *Program) RemoveAddress(ip netip.Addr) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ip.Unmap() == p.usual {
		p.usual, err = netip.Addr{}, p.objects.UsualAddress.Set([4]byte{})
	}
	if err == nil {
		err = p.objects.Addresses.Delete(ip.As16())
	}
	if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return fmt.Errorf("stop steering packets for %v: %w", ip, err)
	}
	return nil
}

// Counters returns the totals since the program was loaded.
func (p *Program) Counters() (Counters, error) {
	var perCPU []Counters
	if err := p.objects.Counts.Lookup(uint32(0), &perCPU); err != nil {
		return Counters{}, fmt.Errorf("read XDP counters: %w", err)
	}
	var total Counters
	for _, c := range perCPU {
		total.Steered += c.Steered
		total.Passed += c.Passed
		total.Failed += c.Failed
		total.Denied += c.Denied
	}
	return total, nil
}

// Detach takes the program off its interface, if it is on one. It can then be attached again, which
// unlike loading takes no capability but CAP_NET_ADMIN since Linux 5.19.
func (p *Program) Detach() (err error) {
	if p.link != nil {
		err = p.link.Close()
		p.link = nil
	}
	return err
}

// Close detaches and unloads the program.
func (p *Program) Close() error { return errors.Join(p.Detach(), p.objects.Close()) }
