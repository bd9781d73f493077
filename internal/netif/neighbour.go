package netif

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
)

// A neighbour is a key of the kernel's neighbour table.
type neighbour struct {
	ifindex int
	ip      netip.Addr
}

// An entry is what that table says. The zero value stands for a missing one.
type entry struct {
	state  int // A NUD_ constant.
	mac    link.MAC
	hasMAC bool
	// foreign marks an entry that someone else keeps up. Probing would take it from them.
	foreign bool
}

// idle reports whether the kernel neither trusts the entry nor is doing anything about it.
func (e entry) idle() bool {
	return !e.foreign && (e.state == unix.NUD_NONE || e.state == unix.NUD_STALE || e.state == unix.NUD_FAILED)
}

// entry reads one entry, where the netlink package could only list them all.
func (h *Host) entry(n neighbour) (entry, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETNEIGH, 0)
	request.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: h.raw}
	request.AddData(&netlink.Ndmsg{Family: uint8(nl.GetIPFamily(n.ip.AsSlice())), Index: uint32(n.ifindex)})
	request.AddData(nl.NewRtAttr(unix.NDA_DST, n.ip.AsSlice()))
	replies, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNEIGH)
	if errors.Is(err, unix.ENOENT) || (err == nil && len(replies) == 0) {
		return entry{}, nil
	}
	var found *netlink.Neigh
	if err == nil {
		found, err = netlink.NeighDeserialize(replies[0])
	}
	if err != nil {
		return entry{}, fmt.Errorf("read neighbour %v: %w", n.ip, err)
	}
	e := entry{
		state: found.State,
		foreign: found.State&(unix.NUD_PERMANENT|unix.NUD_NOARP) != 0 ||
			found.Flags&netlink.NTF_EXT_LEARNED != 0 || found.FlagsExt&netlink.NTF_EXT_MANAGED != 0,
	}
	e.hasMAC = copy(e.mac[:], found.HardwareAddr) == len(e.mac)
	return e, nil
}

// solicit makes the kernel act as if it had a packet for the neighbour: it asks everyone for an
// address that it lacks, and in a few seconds checks one that is stale.
func (h *Host) solicit(n neighbour) error { return h.setEntry(n, unix.NUD_NONE, unix.NTF_USE) }

// probe makes the kernel ask the neighbour at once, at its known address, which stays in use.
func (h *Host) probe(n neighbour) error { return h.setEntry(n, unix.NUD_PROBE, 0) }

// forget makes the kernel drop the known address.
func (h *Host) forget(n neighbour) error { return h.setEntry(n, unix.NUD_FAILED, 0) }

func (h *Host) setEntry(n neighbour, state, flags int) error {
	err := h.handle.NeighSet(&netlink.Neigh{LinkIndex: n.ifindex, IP: n.ip.AsSlice(), State: state, Flags: flags})
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("probe neighbour %v: %w: grant CAP_NET_ADMIN", n.ip, err)
	}
	if err != nil {
		return fmt.Errorf("probe neighbour %v: %w", n.ip, err)
	}
	return nil
}
