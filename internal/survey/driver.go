package survey

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"sync"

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
	netdevZeroCopyMax = 4
)

// Features are what a driver says that it can do with XDP.
type Features uint64

// The features that matter here.
const (
	Redirect    Features = 1 << 1
	ZeroCopy    Features = 1 << 3
	MultiBuffer Features = 1 << 5
)

// A Driver is what an interface's driver says of itself. None has to say anything.
type Driver struct {
	Name, Bus         string
	Features          Features
	TellsFeatures     bool // Linux does from 6.3.
	ZeroCopyBuffers   int  // The most that a frame may take.
	Queues, MaxQueues int  // For sending.
	StripsTags        bool
	Merges            bool   // The NIC joins received segments: LRO, or GRO in hardware.
	DoesRoCE          bool   // In hardware.
	Virtio            string // The features that a virtio device has agreed to, as a 0 or 1 for each bit.
}

func askDriver(iface netif.Interface) Driver {
	d := Driver{Name: "an unnamed driver"}
	d.askFeatures(iface.Index)
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return d
	}
	defer tool.Close()
	if info, err := tool.DriverInfo(iface.Name); err == nil {
		d.Name, d.Bus = info.Driver, info.BusInfo
	}
	offloads, _ := tool.Features(iface.Name)
	d.StripsTags, d.Merges = offloads["rx-vlan-hw-parse"], offloads["rx-lro"] || offloads["rx-gro-hw"]
	channels, _ := tool.GetChannels(iface.Name)
	d.Queues, d.MaxQueues = int(channels.CombinedCount+channels.TxCount), int(max(channels.MaxCombined, channels.MaxTx))
	switch d.Name {
	case "virtio_net":
		d.Virtio = virtioFeatures(d.Bus)
	case "mlx5_core":
		d.DoesRoCE = doesRoCE(d.Bus)
	}
	return d
}

// virtioFeatures finds the device by its bus, since /sys/class/net may show another network namespace.
func virtioFeatures(bus string) string {
	files, _ := filepath.Glob("/sys/bus/*/devices/" + bus + "/virtio*/features")
	if len(files) == 0 {
		return ""
	}
	bits, _ := os.ReadFile(files[0])
	return string(bits)
}

func doesRoCE(bus string) bool {
	if _, err := os.Stat("/sys/bus/pci/devices/" + bus + "/infiniband"); err != nil {
		return false
	}
	parameter, err := netlink.DevlinkGetDeviceParamByName("pci", bus, "enable_roce")
	return err == nil && len(parameter.Values) > 0 && parameter.Values[0].Data == true
}

// netdevFamily asks once, since a kernel without it runs modprobe each time.
var netdevFamily = sync.OnceValues(func() (*netlink.GenlFamily, error) { return netlink.GenlFamilyGet("netdev") })

func (d *Driver) askFeatures(ifindex int) {
	family, err := netdevFamily()
	if err != nil {
		return
	}
	request := nl.NewNetlinkRequest(int(family.ID), 0)
	request.AddRawData([]byte{netdevGet, uint8(family.Version), 0, 0})
	request.AddRawData(nl.NewRtAttr(netdevIfindex, nl.Uint32Attr(uint32(ifindex))).Serialize())
	replies, err := request.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil || len(replies) == 0 {
		return
	}
	attributes, _ := nl.ParseRouteAttrAsMap(replies[0][nl.SizeofGenlmsg:])
	if value := attributes[netdevXDPFeatures].Value; len(value) == 8 {
		d.Features, d.TellsFeatures = Features(binary.NativeEndian.Uint64(value)), true
	}
	if value := attributes[netdevZeroCopyMax].Value; len(value) == 4 {
		d.ZeroCopyBuffers = int(binary.NativeEndian.Uint32(value))
	}
}

// Lacks reports whether the driver says that it does not have a feature.
func (d Driver) Lacks(f Features) bool { return d.TellsFeatures && d.Features&f == 0 }
