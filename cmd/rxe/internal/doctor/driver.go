package doctor

import (
	"encoding/binary"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/netif"
)

// From linux/netdev.h.
const (
	netdevGet         = 1
	netdevIfindex     = 1
	netdevXDPFeatures = 3

	xdpRedirect    = 1 << 1
	xdpZeroCopy    = 1 << 3
	xdpMultiBuffer = 1 << 5
)

// singleBufferMTU is about the most that drivers without multi-buffer XDP accept.
const singleBufferMTU = 3000

// A driver is what an interface's driver says of itself. None has to say anything.
type driver struct {
	driverName    string
	stripsTags    bool
	features      uint64 // Of XDP.
	tellsFeatures bool   // Linux does from 6.3.
}

func askDriver(iface netif.Interface) driver {
	d := driver{driverName: "an unnamed driver"}
	d.features, d.tellsFeatures = xdpFeatures(iface.Index)
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return d
	}
	defer tool.Close()
	if name, err := tool.DriverName(iface.Name); err == nil {
		d.driverName = name
	}
	offloads, _ := tool.Features(iface.Name)
	d.stripsTags = offloads["rx-vlan-hw-parse"]
	return d
}

func xdpFeatures(ifindex int) (features uint64, ok bool) {
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return 0, false
	}
	request := nl.NewNetlinkRequest(int(family.ID), 0)
	request.AddRawData([]byte{netdevGet, uint8(family.Version), 0, 0})
	request.AddRawData(nl.NewRtAttr(netdevIfindex, nl.Uint32Attr(uint32(ifindex))).Serialize())
	replies, err := request.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil || len(replies) == 0 {
		return 0, false
	}
	attributes, err := nl.ParseRouteAttrAsMap(replies[0][nl.SizeofGenlmsg:])
	if value := attributes[netdevXDPFeatures].Value; err == nil && len(value) == 8 {
		return binary.NativeEndian.Uint64(value), true
	}
	return 0, false
}
