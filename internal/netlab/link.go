package netlab

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const carrierTimeout = 10 * time.Second

// A Wire describes a link. The zero value has an MTU of 1500 and one queue.
type Wire struct {
	MTU    int
	Queues int // receive and transmit queues at each end
	// CutUp makes each sender's kernel cut TCP segments and UDP trains into packets, which the receiver's
	// merges again, as with a NIC that has no segmentation offload. Otherwise they cross a veth whole.
	CutUp bool
}

func (w Wire) attrs(name string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	attrs.MTU = cmp.Or(w.MTU, 1500)
	attrs.NumRxQueues = cmp.Or(w.Queues, 1)
	attrs.NumTxQueues = attrs.NumRxQueues
	return attrs
}

// A Port describes an interface to create.
type Port struct {
	Name   string
	Addrs  []netip.Prefix
	Bridge string // the bridge to join, if any
}

// Veth joins two hosts by a veth pair, and returns once both ends carry traffic.
func Veth(a *Host, portA Port, b *Host, portB Port, w Wire) error {
	veth := netlink.NewVeth(w.attrs(portA.Name))
	veth.PeerName, veth.PeerNamespace = portB.Name, netlink.NsFd(b.ns)
	if err := a.Netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("create veth pair %s, %s: %w", portA.Name, portB.Name, err)
	}
	if err := errors.Join(a.configure(portA), b.configure(portB)); err != nil {
		return err
	}
	if w.CutUp {
		if err := errors.Join(a.cutUp(portA.Name), b.cutUp(portB.Name)); err != nil {
			return fmt.Errorf("turn off segmentation offload: %w", err)
		}
	}
	return errors.Join(a.WaitUp(portA.Name), b.WaitUp(portB.Name))
}

func (h *Host) cutUp(name string) error {
	return h.Do(func() error {
		tool, err := ethtool.NewEthtool()
		if err != nil {
			return err
		}
		defer tool.Close()
		features := map[string]bool{"rx-gro": true}
		for _, kind := range []string{"udp", "tcp", "tcp6", "tcp-ecn", "tcp-mangleid"} {
			features["tx-"+kind+"-segmentation"] = false
		}
		return tool.Change(name, features)
	})
}

// Bridge adds a bridge to the host. It takes the smallest MTU of its ports.
func (h *Host) Bridge(p Port) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = p.Name
	// AF_XDP sockets send no membership reports, so snooping would hide multicast from them.
	if err := h.Netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}); err != nil {
		return fmt.Errorf("create bridge %s: %w", p.Name, err)
	}
	return h.configure(p)
}

// Tap adds a tap to the host. It has no carrier until a program in the host opens it.
func (h *Host) Tap(p Port, mtu int) error {
	attrs := Wire{MTU: mtu}.attrs(p.Name)
	tap := &netlink.Tuntap{LinkAttrs: attrs, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI}
	// A tap is born in the namespace of the thread that opens /dev/net/tun.
	if err := h.Do(func() error { return h.Netlink.LinkAdd(tap) }); err != nil {
		return fmt.Errorf("create tap %s: %w", p.Name, err)
	}
	if err := h.Netlink.LinkSetMTU(tap, attrs.MTU); err != nil {
		return fmt.Errorf("set the MTU of %s to %d: %w", p.Name, attrs.MTU, err)
	}
	return h.configure(p)
}

// DefaultRoute sends whatever has no other route to the gateways, one for each IP version.
func (h *Host) DefaultRoute(gateways ...netip.Addr) error {
	for _, gateway := range gateways {
		if err := h.Netlink.RouteAdd(&netlink.Route{Gw: gateway.AsSlice()}); err != nil {
			return fmt.Errorf("add a default route through %s: %w", gateway, err)
		}
	}
	return nil
}

// WaitUp waits until an interface has carrier and its addresses are usable. The kernel
// notices carrier some time after both ends are up, and drops frames until then.
func (h *Host) WaitUp(name string) error {
	for start := time.Now(); time.Since(start) < carrierTimeout; time.Sleep(time.Millisecond) {
		link, err := h.Netlink.LinkByName(name)
		if err != nil {
			return fmt.Errorf("find %s: %w", name, err)
		}
		addrs, err := h.Netlink.AddrList(link, netlink.FAMILY_V6)
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return fmt.Errorf("list the addresses of %s: %w", name, err)
		}
		if err == nil && link.Attrs().OperState == netlink.OperUp && !slices.ContainsFunc(addrs, tentative) {
			return nil
		}
	}
	return fmt.Errorf("%s has no carrier after %v", name, carrierTimeout)
}

func tentative(a netlink.Addr) bool { return a.Flags&unix.IFA_F_TENTATIVE != 0 }

// configure gives an existing interface its bridge and addresses, and sets it up.
func (h *Host) configure(p Port) error {
	link, err := h.Netlink.LinkByName(p.Name)
	if err != nil {
		return fmt.Errorf("find %s: %w", p.Name, err)
	}
	if p.Bridge != "" {
		bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: p.Bridge}}
		if err := h.Netlink.LinkSetMaster(link, bridge); err != nil {
			return fmt.Errorf("add %s to bridge %s: %w", p.Name, p.Bridge, err)
		}
	}
	for _, prefix := range p.Addrs {
		if err := h.addAddr(link, prefix); err != nil {
			return fmt.Errorf("add %s to %s: %w", prefix, p.Name, err)
		}
	}
	if err := h.Netlink.LinkSetUp(link); err != nil {
		return fmt.Errorf("set %s up: %w", p.Name, err)
	}
	return nil
}

func (h *Host) addAddr(link netlink.Link, prefix netip.Prefix) error {
	ip := prefix.Addr()
	addr := &netlink.Addr{IPNet: &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(prefix.Bits(), ip.BitLen())}}
	first := &h.IPv4
	if ip.Is6() {
		first, addr.Flags = &h.IPv6, unix.IFA_F_NODAD
	}
	if err := h.Netlink.AddrAdd(link, addr); err != nil {
		return err
	}
	*first = cmp.Or(*first, ip)
	return nil
}
