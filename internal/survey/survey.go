// Package survey finds what stands in a link's way on an interface: its driver, the interfaces around it,
// and the kernel. The links and the doctor give the same cause and remedy from it.
package survey

import (
	"fmt"
	"slices"

	"github.com/rxed/rxed/internal/kernel"
	"github.com/rxed/rxed/internal/netif"
)

// An Obstacle is something in a link's way. A nil one is none.
type Obstacle struct{ Cause, Remedy string }

func (o *Obstacle) String() string { return o.Cause + "; " + o.Remedy }

// Wrap returns the obstacle as an error that wraps another.
func (o *Obstacle) Wrap(err error) error { return fmt.Errorf("%w: %v", err, o) }

func because(format string, args ...any) *Obstacle {
	return &Obstacle{Cause: fmt.Sprintf(format, args...)}
}

func (o *Obstacle) remedy(format string, args ...any) *Obstacle {
	o.Remedy = fmt.Sprintf(format, args...)
	return o
}

// A Survey is an interface with its surroundings, at one moment.
type Survey struct {
	netif.Interface
	Driver Driver
	Kernel kernel.Version

	others []netif.Interface // All of its namespace.
	slaves []slave
	queues int    // For receiving.
	rival  string // An interface that may answer ARP requests for this one's addresses.
}

// A slave is a port of a bond or bridge.
type slave struct {
	name   string
	driver Driver
	queues int // For receiving.
}

// Take surveys an interface. It runs in the host's network namespace.
func Take(host *netif.Host, iface netif.Interface) (s Survey, err error) {
	s = Survey{Interface: iface, Driver: askDriver(iface), Kernel: kernel.Running()}
	s.others, err = host.Interfaces()
	if err != nil {
		return s, err
	}
	s.queues, _ = host.Queues(iface)
	for _, other := range s.others {
		if other.Master == iface.Index {
			queues, _ := host.Queues(other)
			s.slaves = append(s.slaves, slave{other.Name, askDriver(other), queues})
		}
	}
	s.rival, err = findRival(host, iface, s.others)
	return s, err
}

func (s Survey) find(match func(netif.Interface) bool) (netif.Interface, bool) {
	i := slices.IndexFunc(s.others, match)
	if i < 0 {
		return netif.Interface{}, false
	}
	return s.others[i], true
}

// Enslaved is an obstacle to both links: a port of a bridge or a bond has no addresses of its own.
func (s Survey) Enslaved() *Obstacle {
	master, found := s.find(func(i netif.Interface) bool { return i.Index == s.Master })
	switch {
	case !found || master.Kind == "vrf":
		return nil
	case master.Kind == "openvswitch": // The master is the datapath of all its bridges.
		return because("%s is a port of an Open vSwitch bridge, which has the addresses", s.Name).remedy("serve that instead (--iface $(ovs-vsctl iface-to-br %s))", s.Name)
	}
	return because("%s is a port of %s, which has the addresses", s.Name, master.Name).remedy("serve that instead (--iface %s)", master.Name)
}

// HardwareRoCE is an obstacle to both links: a NIC that does RoCE itself keeps those packets from the host.
func (s Survey) HardwareRoCE() *Obstacle {
	for _, nic := range append([]slave{{driver: s.Driver}}, s.slaves...) {
		if d := nic.driver; d.DoesRoCE {
			return because("the NIC at %s does RoCE itself, and takes UDP port 4791", d.Bus).
				remedy("use its own RDMA device, or turn that off (devlink dev param set pci/%s name enable_roce value false cmode driverinit && devlink dev reload pci/%[1]s)", d.Bus)
		}
	}
	return nil
}

// SharedSubnet is an obstacle to XDP, which sees only the frames that arrive at its own interface.
func (s Survey) SharedSubnet() *Obstacle {
	if s.rival == "" {
		return nil
	}
	return because("%s is on the subnet of %s, so ARP may send peers there, where XDP does not see them", s.rival, s.Name).
		remedy("make each answer only for itself (sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2), and flush the peers' neighbours")
}

// OtherProgram is an obstacle to XDP: a program on the interface, or on one that is stacked on it.
func (s Survey) OtherProgram() *Obstacle {
	const remedy = "stop its owner, or remove it (ip link set dev %s xdp off)"
	if s.XDP {
		return because("the interface has another XDP program").remedy(remedy, s.Name)
	}
	upper, found := s.find(func(i netif.Interface) bool { return i.XDP && (i.Parent == s.Index || i.Index == s.Master) })
	if !found {
		return nil
	}
	return because("%s is stacked on %s and has an XDP program, after which the kernel allows none below it", upper.Name, s.Name).
		remedy("serve %s first, or "+remedy, s.Name, upper.Name)
}

// Generic is a hazard of generic XDP, which mostly works in spite of it.
func (s Survey) Generic(workers int) *Obstacle {
	if workers > 1 && s.Kernel.Before(6, 15) { // Their sockets share a fill ring.
		return because("before Linux 6.15, generic XDP can give one buffer to two workers").remedy("use --workers 1 or --link udp")
	}
	for _, nic := range s.slaves {
		if nic.queues > s.queues && s.queues > 1 { // The kernel expects this of a master with one queue, such as a bridge.
			return because("%s has more queues than %s, so generic XDP draws a warning from the kernel, which panic_on_warn makes a crash", nic.name, s.Name).
				remedy("use --link udp, or fewer queues (ethtool -L %s combined %d)", nic.name, s.queues)
		}
	}
	return nil
}
