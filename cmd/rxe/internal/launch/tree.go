package launch

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
)

func listDevices(socket string) ([]abi.DeviceReply, error) {
	conn, n, err := dial.Connect(dial.Options{Socket: socket})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	devices := make([]abi.DeviceReply, n)
	for i := range devices {
		if devices[i], err = abi.QueryDevice.Do(conn, abi.DeviceRequest{Index: uint32(i)}); err != nil {
			return nil, fmt.Errorf("list devices: %w", err)
		}
	}
	return devices, nil
}

// writeTree makes what the kernel would have in /dev and /sys for the devices as they are now.
// The preload sends programs there.
func writeTree(root string, devices []abi.DeviceReply) error {
	files := map[string]string{"sys/class/infiniband_verbs/abi_version": "6"}
	nodes := filepath.Join(root, "dev/infiniband")
	err := os.MkdirAll(nodes, 0o755)
	for i := range devices {
		name, node := devices[i].Name.String(), fmt.Sprint("uverbs", i)
		for path, text := range attributes(&devices[i]) {
			files[filepath.Join("sys/class/infiniband", name, path)] = text
		}
		files[filepath.Join("sys/class/infiniband_verbs", node, "ibdev")] = name
		// Programs only check that it is a character device which they can open.
		err = errors.Join(err, os.Symlink(os.DevNull, filepath.Join(nodes, node)))
	}
	for path, text := range files {
		path = filepath.Join(root, path)
		err = cmp.Or(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text+"\n"), 0o444))
	}
	if err != nil {
		return fmt.Errorf("describe the devices: %w; point TMPDIR at a folder with room", err)
	}
	return nil
}

// attributes returns the files of a device's folder in sysfs.
func attributes(d *abi.DeviceReply) map[string]string {
	guid, iface := grouped(binary.BigEndian.AppendUint64(nil, d.GUID)), cmp.Or(d.Interface.String(), "lo")
	files := map[string]string{
		"node_type": "1: CA", "node_guid": guid, "sys_image_guid": guid, "board_id": "rxed",
		"device/numa_node": "-1", "device/net/" + iface + "/dev_port": "0",
		"ports/1/link_layer": "Ethernet", "ports/1/rate": "10 Gb/sec (1X QDR)", "ports/1/pkeys/0": "0xffff",
		"ports/1/state": "1: DOWN", "ports/1/phys_state": "3: Disabled",
	}
	if d.Up {
		files["ports/1/state"], files["ports/1/phys_state"] = "4: ACTIVE", "5: LinkUp"
	}
	for i, entry := range d.GIDs {
		if !entry.GID.Addr().IsValid() {
			continue
		}
		owner := iface
		if found, err := net.InterfaceByIndex(int(entry.Interface)); err == nil {
			owner = found.Name
		}
		files[fmt.Sprint("ports/1/gids/", i)] = grouped(entry.GID[:])
		files[fmt.Sprint("ports/1/gid_attrs/types/", i)] = "RoCE v2"
		files[fmt.Sprint("ports/1/gid_attrs/ndevs/", i)] = owner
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
