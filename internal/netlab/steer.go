package netlab

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// On veth, the sender's core does the receiver's kernel work too. The methods here move that work.

// From the kernel's netdev family of generic netlink.
const (
	napiGet     = 11
	napiIfindex = 1
	napiPID     = 4
)

// ThreadNAPI has an interface with a native XDP program receive in kernel threads on one CPU.
func (h *Host) ThreadNAPI(name string, cpu int) error {
	if err := h.setAttribute(name, "threaded", "1"); err != nil {
		return err
	}
	var threads []int
	err := h.Do(func() (err error) {
		threads, err = napiThreads(name)
		return err
	})
	if err != nil {
		return fmt.Errorf("find the NAPI threads of %s: %w; it needs Linux 6.8 and a native XDP program", name, err)
	}
	var set unix.CPUSet
	set.Set(cpu)
	for _, pid := range threads {
		if comm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); !bytes.HasPrefix(comm, []byte("napi/")) {
			return fmt.Errorf("the NAPI threads of %s are out of sight; run outside a container", name)
		}
		if err := unix.SchedSetaffinity(pid, &set); err != nil {
			return fmt.Errorf("pin a NAPI thread to CPU %d: %w", cpu, err)
		}
	}
	return nil
}

func napiThreads(name string) (pids []int, err error) {
	link, errLink := netlink.LinkByName(name)
	family, errFamily := netlink.GenlFamilyGet("netdev")
	if err := errors.Join(errLink, errFamily); err != nil {
		return nil, err
	}
	request := nl.NewNetlinkRequest(int(family.ID), unix.NLM_F_DUMP)
	request.AddRawData([]byte{napiGet, 1, 0, 0}) // nl.Genlmsg would leave the reserved bytes undefined.
	request.AddRawData(nl.NewRtAttr(napiIfindex, nl.Uint32Attr(uint32(link.Attrs().Index))).Serialize())
	replies, err := request.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil {
		return nil, err
	}
	for _, reply := range replies {
		attributes, err := nl.ParseRouteAttrAsMap(reply[nl.SizeofGenlmsg:])
		if err != nil {
			return nil, err
		}
		if pid, ok := attributes[napiPID]; ok {
			pids = append(pids, int(nl.NativeEndian().Uint32(pid.Value)))
		}
	}
	if len(pids) == 0 {
		return nil, unix.ESRCH
	}
	return pids, nil
}

// SteerPackets is ThreadNAPI for an interface of one queue without XDP: it turns on RPS.
func (h *Host) SteerPackets(name string, cpu int) error {
	return h.setAttribute(name, "queues/rx-0/rps_cpus", fmt.Sprintf("%x", 1<<cpu))
}

// setAttribute writes a file of an interface in the host's own sysfs, which it attaches nowhere.
func (h *Host) setAttribute(name, file, value string) error {
	err := h.Do(func() error {
		fs, err := unix.Fsopen("sysfs", unix.FSOPEN_CLOEXEC)
		if err != nil {
			return err
		}
		defer unix.Close(fs)
		if err := unix.FsconfigCreate(fs); err != nil {
			return err
		}
		root, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(root)
		fd, err := unix.Openat(root, "class/net/"+name+"/"+file, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		_, err = unix.Write(fd, []byte(value))
		return err
	})
	if err != nil {
		return fmt.Errorf("set %s of %s in sysfs: %w", file, name, err)
	}
	return nil
}
