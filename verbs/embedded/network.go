package embedded

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/control"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/link/fabric"
	"github.com/rxed/rxed/internal/nic"
	"github.com/rxed/rxed/verbs"
)

// NetworkConfig describes a [Network].
type NetworkConfig struct {
	Hosts int // 1 to 254.
	MTU   int // The largest IP packet, from 344 to 4200, which is also what 0 gives.
	// Seed decides which of the packets that reach a host its [Faults] hit. The order in which
	// packets arrive still depends on how goroutines are scheduled.
	Seed uint64
}

// Faults is what happens to the packets that reach a host. The zero value is nothing.
type Faults struct {
	Loss, Duplicate, Reorder float64       // The chance for each packet, from 0 to 1.
	Delay                    time.Duration // Up to 10 s.
}

const maxDelay = 10 * time.Second

// A Network is some hosts on a switch in memory, for tests. It needs no privilege and opens no port.
// Hosts are numbered from 0, and each has a device that runs on a goroutine of its own, as a daemon's
// would. Any goroutine may call the methods.
type Network struct {
	seed uint64

	mu     sync.Mutex
	hosts  []host
	opened []*verbs.Device
	closed bool
}

type host struct {
	link   *fabric.Link
	side   fabric.Side
	faults abi.Faults
	device *nic.Device
	server *control.Server // Nil while the host is dead.
}

// NewNetwork starts the hosts. Close the network when the test ends.
func NewNetwork(c NetworkConfig) (*Network, error) {
	links, err := fabric.NewSwitchWithMTU(c.Hosts, cmp.Or(c.MTU, fabric.MaxMTU))
	if err != nil {
		return nil, fmt.Errorf("make a network: %w", err)
	}
	n := &Network{seed: c.Seed, hosts: make([]host, len(links))}
	for i, l := range links {
		n.hosts[i].link = l
		if err == nil {
			err = n.hosts[i].boot()
		} else {
			_ = l.Close() // It cannot fail.
		}
	}
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (h *host) boot() (err error) {
	if h.device, err = nic.NewDevice(nic.Config{Name: "rxed0", Link: h.link, Workers: 1, Log: zap.NewNop()}); err != nil {
		return err
	}
	h.server = control.NewServer(zap.NewNop(), h.device)
	h.setFaults(h.faults)
	h.moveTo(h.side)
	return nil
}

func (h *host) setFaults(f abi.Faults) {
	h.faults = f
	if h.server != nil {
		h.device.SetFaults(f)
	}
}

func (h *host) moveTo(s fabric.Side) {
	h.side = s
	if h.server != nil {
		h.link.MoveTo(s)
	}
}

func (h *host) halt() error {
	server := h.server
	if server == nil {
		return nil
	}
	h.server = nil
	return server.Close()
}

// check says why the network cannot act on some hosts, if that is so. It is locked.
func (n *Network) check(hosts ...int) error {
	if n.closed {
		return fmt.Errorf("the network: %w", verbs.ErrClosed)
	}
	for _, i := range hosts {
		if i < 0 || i >= len(n.hosts) {
			return fmt.Errorf("there is no host %d: %w; use 0 to %d", i, verbs.ErrInvalid, len(n.hosts)-1)
		}
	}
	return nil
}

// Addr returns a host's IPv4 address: 192.0.2.1 for host 0, and so on. It is the zero Addr if there is no such host.
func (n *Network) Addr(host int) netip.Addr {
	if host < 0 || host >= len(n.hosts) {
		return netip.Addr{}
	}
	return n.hosts[host].link.State().Addresses[1].IP
}

// Open opens a host's device, as one of its processes would. Closing the result is like that process's exit.
func (n *Network) Open(host int) (*verbs.Device, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.check(host); err != nil {
		return nil, err
	}
	server := n.hosts[host].server
	if server == nil {
		return nil, fmt.Errorf("%w on host %d, which has been killed; restart it first", verbs.ErrNoDaemon, host)
	}
	conn, err := server.Connect()
	if err != nil {
		return nil, err
	}
	dev, err := verbs.Open(dial.Setter(func(o *dial.Options) { o.Conn = conn }))
	if err == nil {
		n.opened = append(n.opened, dev)
	}
	return dev, err
}

// SetFaults replaces the faults of some hosts, or of all if none is named.
func (n *Network) SetFaults(f Faults, hosts ...int) error {
	for _, chance := range []float64{f.Loss, f.Duplicate, f.Reorder} {
		if !(chance >= 0 && chance <= 1) {
			return fmt.Errorf("a chance of %v: %w; use 0 to 1", chance, verbs.ErrInvalid)
		}
	}
	if f.Delay < 0 || f.Delay > maxDelay {
		return fmt.Errorf("a delay of %v: %w; use 0 to %v", f.Delay, verbs.ErrInvalid, maxDelay)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.check(hosts...); err != nil {
		return err
	}
	scaled := func(chance float64) uint32 { return uint32(math.Round(chance * abi.FaultScale)) }
	for i := range n.hosts {
		if len(hosts) == 0 || slices.Contains(hosts, i) {
			n.hosts[i].setFaults(abi.Faults{
				Seed: n.seed*fabric.MaxLinks + uint64(i), Delay: int64(f.Delay),
				Loss: scaled(f.Loss), Duplicate: scaled(f.Duplicate), Reorder: scaled(f.Reorder),
			})
		}
	}
	return nil
}

// Partition cuts some hosts off from all others. They still reach each other. Each call splits off another part.
func (n *Network) Partition(hosts ...int) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.check(hosts...); err != nil {
		return err
	}
	var side fabric.Side
	for i := range n.hosts {
		side = max(side, n.hosts[i].side+1)
	}
	for _, i := range hosts {
		n.hosts[i].moveTo(side)
	}
	return nil
}

// Heal undoes every Partition.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range n.hosts {
		n.hosts[i].moveTo(0)
	}
}

// Kill stops a host as a loss of power would: its peers hear nothing. Its devices fail with
// [verbs.ErrDeviceLost]. Killing it again does nothing.
func (n *Network) Kill(host int) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.kill(host)
}

func (n *Network) kill(host int) error {
	if err := n.check(host); err != nil {
		return err
	}
	n.hosts[host].link.MoveTo(fabric.Side(-1 - host))
	return n.hosts[host].halt()
}

// Restart kills a host if it lives, and starts it with the same address, faults and partition.
// Its device has to be opened anew.
func (n *Network) Restart(host int) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.kill(host); err != nil {
		return err
	}
	if err := n.hosts[host].link.Reopen(); err != nil {
		return err
	}
	return n.hosts[host].boot()
}

// Close closes every device that Open has returned, and stops the hosts.
func (n *Network) Close() (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, dev := range n.opened {
		err = errors.Join(err, dev.Close())
	}
	for i := range n.hosts {
		err = errors.Join(err, n.hosts[i].halt())
	}
	n.opened, n.closed = nil, true
	return err
}
