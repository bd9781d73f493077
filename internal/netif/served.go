package netif

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
)

// Choose finds the interface that a link is to be opened on. The error names the remedy.
func (h *Host) Choose(name string) (Interface, error) {
	iface, err := h.InterfaceByName(name)
	switch {
	case name == "":
		err = fmt.Errorf("%w: no interface is named; choose one from \"ip link\"", unix.EINVAL)
	case errors.Is(err, unix.ENODEV):
		err = fmt.Errorf("%w: choose one that \"ip link\" lists in this network namespace", err)
	case err == nil && !iface.Enabled:
		err = fmt.Errorf("%w: bring it up (ip link set %s up)", unix.ENETDOWN, iface.Name)
	}
	return iface, err
}

// Served returns the addresses of an interface and then those of its VLANs, whose IDs it returns by
// their index. If only is not empty, it leaves out all others. The loopback interface has all of 127.0.0.0/8.
func (h *Host) Served(iface Interface, only []netip.Addr) (addresses []link.Address, vlans map[int]uint16, err error) {
	all, addressErr := h.Addresses()
	vlans, err = h.VLANs(iface.Index)
	for _, ip := range only {
		if a := (link.Address{IP: ip, Interface: iface.Index}); iface.Loopback && ip.Is4() && ip.IsLoopback() && !slices.Contains(all, a) {
			all = append(all, a)
		}
	}
	var tagged []link.Address
	for _, a := range all {
		a.VLAN = vlans[a.Interface]
		switch _, onVLAN := vlans[a.Interface]; {
		case len(only) > 0 && !slices.Contains(only, a.IP):
		case a.Interface == iface.Index:
			addresses = append(addresses, a)
		case onVLAN:
			tagged = append(tagged, a)
		}
	}
	return append(addresses, tagged...), vlans, errors.Join(addressErr, err)
}

// CheckServed returns an error unless a link has all the addresses that it was asked to serve.
func CheckServed(wanted []netip.Addr, s *link.State) error {
	for _, ip := range wanted {
		if !s.IsLocal(ip) {
			return fmt.Errorf("%w: it does not have %v; choose among its own (ip address show dev %s)", unix.EADDRNOTAVAIL, ip, s.Interface)
		}
	}
	return nil
}

// Deal returns those of some addresses that are on the interface name, one of several. Each address
// must be on one of those, and this one must have some.
func Deal(addresses []netip.Addr, interfaces []string, name string) (own []netip.Addr, err error) {
	h, err := Open(0)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	left := slices.Clone(addresses)
	for _, each := range interfaces {
		iface, err := h.Choose(each)
		if err != nil {
			return nil, fmt.Errorf("interface %q: %w", each, err)
		}
		served, _, err := h.Served(iface, addresses)
		if err != nil {
			return nil, err
		}
		for _, a := range served {
			left = slices.DeleteFunc(left, func(ip netip.Addr) bool { return ip == a.IP })
			if each == name {
				own = append(own, a.IP)
			}
		}
	}
	switch {
	case len(left) > 0:
		return nil, fmt.Errorf("%w: none of the interfaces has %v; choose among their own (ip address)", unix.EADDRNOTAVAIL, left[0])
	case len(own) == 0:
		return nil, fmt.Errorf("interface %q: %w: it has none of the addresses; name one of its own too", name, unix.EADDRNOTAVAIL)
	}
	return own, nil
}
