package view

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/rxed/rxed/internal/abi"
)

const (
	uverbsMajor, firstUverbsMinor = 231, 192
	miscMajor, cmMinor            = 10, 121 // The kernel gives rdma_cm any minor number that is free.

	// portCapabilities is what ibv_query_port says: a connection manager, and GIDs that are IP addresses.
	portCapabilities = 0x04010000
)

// sysfs returns what the kernel would have in /sys and /dev for the devices.
func sysfs(devices []device) entries {
	// Programs only check that a node is a character device which they can open.
	node := entry{link: os.DevNull}
	all := entries{
		"sys/class/infiniband":                   {folder: true},
		"sys/class/infiniband_verbs/abi_version": line(6),
		"dev/infiniband/rdma_cm":                 node,
	}
	all.addDevice("misc", "rdma_cm", entries{
		"abi_version": line(4), "dev": deviceNumber(miscMajor, cmMinor), "uevent": nodeEvent(miscMajor, cmMinor, "rdma_cm"),
	})
	for i := range devices {
		d, uverbs := &devices[i], fmt.Sprint("uverbs", i)
		all["dev/infiniband/"+uverbs] = node
		all.addDevice("infiniband", d.Name.String(), d.attributes())
		all.addDevice("infiniband_verbs", uverbs, entries{
			"ibdev": line(d.Name), "abi_version": line(2),
			"dev": deviceNumber(uverbsMajor, firstUverbsMinor+i), "uevent": nodeEvent(uverbsMajor, firstUverbsMinor+i, uverbs),
		})
	}
	return all
}

func line[T any](value T) entry { return entry{text: fmt.Sprintln(value)} }

func deviceNumber(major, minor int) entry { return line(fmt.Sprint(major, ":", minor)) }

func nodeEvent(major, minor int, name string) entry {
	return line(fmt.Sprintf("MAJOR=%d\nMINOR=%d\nDEVNAME=infiniband/%s\nDEVMODE=0666", major, minor, name))
}

// power is the folder of a device that has no power management.
var power = entries{
	"async": line("disabled"), "autosuspend_delay_ms": {}, "control": line("auto"),
	"runtime_enabled": line("disabled"), "runtime_status": line("unsupported"), "runtime_usage": line(0),
	"runtime_active_kids": line(0), "runtime_active_time": line(0), "runtime_suspended_time": line(0),
}

// addDevice adds the folder of a virtual device, and the links to and from its class.
func (all entries) addDevice(class, name string, files entries) {
	folder := path.Join("devices/virtual", class, name)
	all[path.Join("sys/class", class, name)] = entry{link: "../../" + folder}
	all[path.Join("sys", folder, "subsystem")] = entry{link: "../../../../class/" + class}
	for file, e := range files {
		all["sys/"+folder+"/"+file] = e
	}
	for file, e := range power {
		all["sys/"+folder+"/power/"+file] = e
	}
}

func (d *device) attributes() entries {
	guid := line(grouped(binary.BigEndian.AppendUint64(nil, d.GUID)))
	files := entries{
		"node_type": line("1: CA"), "node_guid": guid, "sys_image_guid": guid, "node_desc": line("rxed"),
		"fw_ver": line(firmware()), "parent": line(d.parent()), "uevent": line("NAME=" + d.Name.String()),
		// Hardware has these, and Soft-RoCE does not. Older programs find the interface only this way.
		"board_id": line("rxed"), "device/numa_node": line(-1), "device/net/" + d.parent() + "/dev_port": line(0),
	}
	for file, e := range d.portAttributes() {
		files["ports/1/"+file] = e
	}
	return files
}

func (d *device) portAttributes() entries {
	logical, physical := d.states()
	files := entries{
		"state": line(logical), "phys_state": line(physical), "link_layer": line("Ethernet"), "rate": line("10 Gb/sec (1X QDR)"),
		"lid": line("0x0"), "sm_lid": line("0x0"), "sm_sl": line(0), "lid_mask_count": line(0), "pkeys/0": line("0xffff"),
		"cap_mask":             line(fmt.Sprintf("0x%08x", portCapabilities)),
		"hw_counters/lifespan": line(0), // In milliseconds: no value is kept for the next reader.
	}
	for _, c := range counters {
		files["hw_counters/"+c.name] = line(d.count(c))
	}
	for i, slot := range d.GIDs {
		var kind, owner entry // The kernel refuses to read those of a free slot. Ours are empty.
		if slot.GID != (abi.GID{}) {
			kind, owner = line("RoCE v2"), line(cmp.Or(d.interfaces[slot.Interface], d.parent()))
		}
		files[fmt.Sprint("gids/", i)] = line(grouped(slot.GID[:]))
		files[fmt.Sprint("gid_attrs/types/", i)], files[fmt.Sprint("gid_attrs/ndevs/", i)] = kind, owner
	}
	return files
}

// grouped writes a GUID or a GID as sysfs does: fe80:0000:...
func grouped(b []byte) string {
	var groups []string
	for ; len(b) > 0; b = b[2:] {
		groups = append(groups, fmt.Sprintf("%x", b[:2]))
	}
	return strings.Join(groups, ":")
}
