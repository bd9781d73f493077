package netif

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
)

// CheckGroup returns the plain form of a multicast group, and refuses any other address.
func CheckGroup(group netip.Addr) (netip.Addr, error) {
	group = group.Unmap().WithZone("")
	if !group.IsMulticast() {
		return group, fmt.Errorf("join %v: %w: not a multicast group; use 224.0.0.0/4 or ff00::/8", group, unix.EINVAL)
	}
	return group, nil
}

// GroupHop returns the next hop of a multicast group, which is a function of its address
// (RFC 1112, section 6.4, and RFC 2464, section 7).
func GroupHop(group netip.Addr) link.NextHop {
	b := group.As16()
	if group.Unmap().Is4() {
		return link.FixedHop{0x01, 0x00, 0x5e, b[13] & 0x7f, b[14], b[15]}
	}
	return link.FixedHop{0x33, 0x33, b[12], b[13], b[14], b[15]}
}

// JoinGroup makes the kernel a member of a group on an interface until the returned socket is
// closed, so that it tells switches (IGMP, MLD) and opens the NIC's filter. Each membership has
// its own socket, since one may hold only 20 by default.
func (h *Host) JoinGroup(group netip.Addr, ifindex int) (fd int, err error) {
	family := unix.AF_INET6
	if group.Is4() {
		family = unix.AF_INET
	}
	err = h.Do(func() (err error) {
		fd, err = unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return -1, fmt.Errorf("join %v: open socket: %w", group, err)
	}
	if err := AddMembership(fd, group, ifindex); err != nil {
		_ = unix.Close(fd)
		return -1, fmt.Errorf("join %v on %s: %w: check that the interface has that IP version", group, h.name(ifindex), err)
	}
	return fd, nil
}

// AddMembership makes a socket a member of a group on an interface.
func AddMembership(fd int, group netip.Addr, ifindex int) error {
	if group.Is4() {
		return unix.SetsockoptIPMreqn(fd, unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP, &unix.IPMreqn{Multiaddr: group.As4(), Ifindex: int32(ifindex)})
	}
	return unix.SetsockoptIPv6Mreq(fd, unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(ifindex)})
}
