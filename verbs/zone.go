package verbs

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/rxed/rxed/internal/abi"
)

// A GID has no zone, but it belongs to an interface. So on its way in an address's zone chooses among
// the GIDs, and on its way out a link-local address gets the zone of the GID that is in use.

// A gidTable is a device's at one moment.
type gidTable struct{ abi.DeviceReply }

func (d *Device) gidTable() (*gidTable, error) {
	reply, err := abi.QueryDevice.Do(d.conn, abi.DeviceRequest{Index: uint32(d.index)})
	return &gidTable{reply}, err
}

func needsZone(a netip.Addr) bool {
	return a.Is6() && !a.Is4In6() && (a.IsLinkLocalUnicast() || a.IsLinkLocalMulticast() || a.IsInterfaceLocalMulticast())
}

// zoned gives an address a zone, if it is of a kind that has one.
func zoned(a netip.Addr, zone string) netip.Addr {
	if needsZone(a) {
		return a.WithZone(zone)
	}
	return a
}

// zone names the interface of a slot. The device's own goes by the daemon's name for it, which holds
// in another network namespace too.
func (t *gidTable) zone(slot abi.GIDEntry) string {
	if own := t.Interface.String(); slot.Interface == 0 || own != "" && slot.VLAN == 0 {
		return own
	}
	if found, err := net.InterfaceByIndex(int(slot.Interface)); err == nil {
		return found.Name
	}
	return fmt.Sprint(slot.Interface)
}

// within returns the GIDs by slot, without those that are outside the zone of one of the addresses.
// As for a socket, only a link-local address has a use for its zone.
func (t *gidTable) within(addresses ...netip.Addr) ([]netip.Addr, error) {
	gids := make([]netip.Addr, len(t.GIDs))
	for i, slot := range t.GIDs {
		gids[i] = slot.GID.Addr()
	}
	for _, a := range addresses {
		if a.Zone() == "" || !needsZone(a) {
			continue
		}
		for i, slot := range t.GIDs {
			if gids[i].IsValid() && a.Zone() != strconv.Itoa(int(slot.Interface)) && a.Zone() != t.zone(slot) {
				gids[i] = netip.Addr{}
			}
		}
		if !slices.ContainsFunc(gids, netip.Addr.IsValid) {
			return nil, &abi.Error{Errno: syscall.ENODEV, Text: fmt.Sprintf("%v has no address in the zone of %v; name an interface that it serves, and only one", t.Name, a)}
		}
	}
	return gids, nil
}

// sourceInZone returns the address to give the connection manager as the local one, which knows no
// zones. Either address may be zero. Without a zone that is the source as it is.
func (d *Device) sourceInZone(source, dest netip.Addr) (netip.Addr, error) {
	if !slices.ContainsFunc([]netip.Addr{source, dest}, func(a netip.Addr) bool { return a.Zone() != "" && needsZone(a) }) {
		return source, nil
	}
	table, err := d.gidTable()
	if err != nil {
		return source, err
	}
	gids, err := table.within(source, dest)
	if err != nil {
		return source, err
	}
	chosen := bare(source)
	if !chosen.IsValid() || chosen.IsUnspecified() {
		chosen = closest(gids, bare(dest))
	}
	first := slices.IndexFunc(table.GIDs[:], func(slot abi.GIDEntry) bool { return slot.GID.Addr() == chosen })
	if !chosen.IsValid() || first < 0 || gids[first] != chosen {
		return source, &abi.Error{Errno: syscall.EADDRNOTAVAIL, Text: fmt.Sprintf(
			"%v is not an address of %v in that zone, or another interface has it first; give each interface its own", chosen, table.Name)}
	}
	return chosen, nil
}

// endpoints are the addresses of an ID of the connection manager.
type endpoints struct{ local, remote netip.AddrPort }

func (d *Device) endpointsOf(info *abi.CMInfo) (endpoints, error) {
	e := endpoints{info.Local.AddrPort(), info.Remote.AddrPort()}
	if !needsZone(e.local.Addr()) && !needsZone(e.remote.Addr()) {
		return e, nil
	}
	table, err := d.gidTable()
	zone := table.zone(table.GIDs[info.Path.SourceIndex%abi.MaxGIDs])
	e.local = netip.AddrPortFrom(zoned(e.local.Addr(), zone), e.local.Port())
	e.remote = netip.AddrPortFrom(zoned(e.remote.Addr(), zone), e.remote.Port())
	return e, err
}
