package netif

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
)

// An Interface is a snapshot of a kernel interface.
type Interface struct {
	Index    int
	Name     string
	Kind     string // As "ip -d link" names it: "bond", "veth"; or "device".
	Ethernet bool
	Loopback bool
	ARP      bool // It finds its neighbours by asking.
	MAC      link.MAC
	MTU      int
	Enabled  bool // Set up by the administrator.
	Carrier  bool
	XDP      bool // A program is attached.
	Master   int  // The index of the bridge, bond or VRF that it belongs to, or 0.
	Parent   int  // The index of the interface that it is stacked on, as a macvlan is, or 0.
	// The queues that the driver has room for, which may be more than it uses.
	receiveQueues, transmitQueues int
}

// InterfaceByName finds an interface. The error wraps ENODEV if there is none.
func (h *Host) InterfaceByName(name string) (Interface, error) {
	l, err := h.handle.LinkByName(name)
	if errors.Is(err, unix.ERANGE) || errors.Is(err, unix.EINVAL) { // No interface can have that name.
		return Interface{}, unix.ENODEV
	}
	return toInterface(l, err)
}

// InterfaceByIndex finds an interface. The error wraps ENODEV if there is none.
func (h *Host) InterfaceByIndex(index int) (Interface, error) {
	return toInterface(h.handle.LinkByIndex(index))
}

// Interfaces lists all interfaces.
func (h *Host) Interfaces() ([]Interface, error) {
	links, err := dump(h.handle.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	all := make([]Interface, len(links))
	for i, l := range links {
		all[i] = snapshot(l)
	}
	return all, nil
}

func toInterface(l netlink.Link, err error) (Interface, error) {
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return Interface{}, unix.ENODEV
	}
	if err != nil {
		return Interface{}, fmt.Errorf("read interface: %w", err)
	}
	return snapshot(l), nil
}

func snapshot(l netlink.Link) Interface {
	a := l.Attrs()
	i := Interface{
		Index:          a.Index,
		Name:           a.Name,
		Ethernet:       a.EncapType == "ether",
		Kind:           l.Type(),
		Loopback:       a.RawFlags&unix.IFF_LOOPBACK != 0,
		ARP:            a.EncapType == "ether" && a.RawFlags&unix.IFF_NOARP == 0,
		MTU:            a.MTU,
		Enabled:        a.RawFlags&unix.IFF_UP != 0,
		Carrier:        a.RawFlags&unix.IFF_LOWER_UP != 0,
		XDP:            a.Xdp != nil && a.Xdp.Attached,
		receiveQueues:  a.NumRxQueues,
		transmitQueues: a.NumTxQueues,
	}
	i.Master = a.MasterIndex
	if a.NetNsID < 0 && i.Kind != "veth" { // Otherwise the index is of another namespace, or of a peer.
		i.Parent = a.ParentIndex
	}
	copy(i.MAC[:], a.HardwareAddr)
	return i
}

// VLANs returns the IDs of the 802.1Q devices directly on top of an interface, by their index.
func (h *Host) VLANs(parent int) (map[int]uint16, error) {
	links, err := dump(h.handle.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	vlans := make(map[int]uint16)
	for _, l := range links {
		// With a namespace ID, the parent's index is one of another namespace.
		v, ok := l.(*netlink.Vlan)
		if ok && v.ParentIndex == parent && v.NetNsID < 0 && v.VlanProtocol == netlink.VLAN_PROTOCOL_8021Q {
			vlans[v.Index] = uint16(v.VlanId)
		}
	}
	return vlans, nil
}

// Addresses returns the unicast addresses of all interfaces, in the kernel's order and without
// their VLAN. Those that are still being checked for duplicates count; duplicates do not.
func (h *Host) Addresses() ([]link.Address, error) {
	list, err := dump(func() ([]netlink.Addr, error) { return h.handle.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	var addresses []link.Address
	for _, a := range list {
		if a.IPNet != nil && a.Flags&unix.IFA_F_DADFAILED == 0 {
			addresses = append(addresses, link.Address{IP: toAddr(a.IP), Interface: a.LinkIndex})
		}
	}
	return slices.DeleteFunc(addresses, func(a link.Address) bool { return !a.IP.IsValid() || a.IP.IsMulticast() }), nil
}

// Subnets returns the IPv4 subnets of all interfaces, by their index.
func (h *Host) Subnets() (map[int][]netip.Prefix, error) {
	list, err := dump(func() ([]netlink.Addr, error) { return h.handle.AddrList(nil, netlink.FAMILY_V4) })
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	subnets := map[int][]netip.Prefix{}
	for _, a := range list {
		if a.IPNet != nil {
			bits, _ := a.Mask.Size()
			subnets[a.LinkIndex] = append(subnets[a.LinkIndex], netip.PrefixFrom(toAddr(a.IP), bits))
		}
	}
	return subnets, nil
}
