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
}

// route returns the neighbour that a path leads through on the interface of its source.
func (h *Host) route(p path) (neighbour, error) {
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
		return neighbour{}, fmt.Errorf("no route from %v to %v by %s: %w: add one (ip route), or use an address of another interface",
			p.src.IP, p.dst, h.name(p.src.Interface), unix.ENETUNREACH)
	}
	next := neighbour{r.LinkIndex, p.dst}
	if via, ok := r.Via.(*netlink.Via); ok { // An IPv4 route with an IPv6 gateway.
		next.ip = toAddr(via.Addr)
	} else if r.Gw != nil {
		next.ip = toAddr(r.Gw)
	}
	return next, nil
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
