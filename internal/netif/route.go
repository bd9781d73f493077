package netif

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
)

// A path is what a route is looked up by.
type path struct {
	src link.Address
	dst netip.Addr
	// passive says that the kernel sends the packets: by any interface, and it keeps up the neighbour.
	passive bool
}

// direct stands for the neighbour of a path that needs none, as through a tunnel or within this host.
var direct neighbour

// route returns the neighbour that a path leads through.
func (h *Host) route(p path) (neighbour, error) {
	r, err := h.find(p)
	if err != nil {
		return neighbour{}, err
	}
	if p.passive {
		iface, err := h.InterfaceByIndex(r.LinkIndex)
		if err != nil || r.Type == unix.RTN_LOCAL || !iface.ARP {
			return direct, err
		}
	}
	next := neighbour{r.LinkIndex, p.dst}
	if via, ok := r.Via.(*netlink.Via); ok { // An IPv4 route with an IPv6 gateway.
		next.ip = toAddr(via.Addr)
	} else if r.Gw != nil {
		next.ip = toAddr(r.Gw)
	}
	return next, nil
}

// find returns the route of a path, whose source may be only an interface.
func (h *Host) find(p path) (netlink.Route, error) {
	if !p.passive {
		return h.findOnInterface(p)
	}
	options := netlink.RouteGetOptions{SrcAddr: p.src.IP.AsSlice()}
	if p.dst.Is6() && (p.dst.IsLinkLocalUnicast() || p.src.IP.IsLinkLocalUnicast()) {
		options.OifIndex = p.src.Interface
	}
	r, err := h.lookUp(p.dst, options)
	if err != nil || r.Type != unix.RTN_UNICAST && r.Type != unix.RTN_LOCAL {
		return r, fmt.Errorf("no route from %v to %v: %w: add one (ip route), or use another address", p.src.IP, p.dst, unix.ENETUNREACH)
	}
	return r, nil
}

func (h *Host) findOnInterface(p path) (netlink.Route, error) {
	options := netlink.RouteGetOptions{OifIndex: p.src.Interface, SrcAddr: p.src.IP.AsSlice()}
	r, err := h.lookUp(p.dst, options)
	switch {
	case err != nil:
	case p.dst.Is4():
		// Given an interface but no route, IPv4 assumes a neighbour. Asking for the route
		// itself tells the two apart.
		options.FIBMatch = true
		_, err = h.lookUp(p.dst, options)
	case r.LinkIndex != p.src.Interface:
		// Given a source, IPv6 takes the interface as a mere preference.
		options.SrcAddr = nil
		r, err = h.lookUp(p.dst, options)
	}
	if err != nil || r.LinkIndex != p.src.Interface || r.Type != unix.RTN_UNICAST {
		return r, fmt.Errorf("no route from %v to %v by %s: %w: add one (ip route), or use an address of another interface",
			p.src.IP, p.dst, h.name(p.src.Interface), unix.ENETUNREACH)
	}
	return r, nil
}

func (h *Host) lookUp(dst netip.Addr, options netlink.RouteGetOptions) (netlink.Route, error) {
	routes, err := h.handle.RouteGetWithOptions(dst.AsSlice(), &options)
	if err != nil {
		return netlink.Route{}, err
	}
	if len(routes) == 0 {
		return netlink.Route{}, unix.ENETUNREACH
	}
	return routes[0], nil
}

// name returns what to call an interface in a message.
func (h *Host) name(index int) string {
	if i, err := h.InterfaceByIndex(index); err == nil {
		return i.Name
	}
	return fmt.Sprintf("interface %d", index)
}
