package rdmanet

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/verbs"
)

// A device is one that the program has opened, or one that this package keeps open while it has users.
type device struct {
	*verbs.Device
	name  deviceName // The zero value for the program's.
	users int        // The lock of openDevices guards it.
}

type deviceName struct{ socket, device string }

var openDevices = struct {
	sync.Mutex
	byName map[deviceName]*device
}{byName: map[deviceName]*device{}}

// openDevice returns a device of the daemon that runs now. The caller closes it.
func openDevice(name deviceName) (*device, error) {
	openDevices.Lock()
	d := openDevices.byName[name]
	if d != nil {
		d.users++
	}
	openDevices.Unlock()
	if d != nil {
		if _, err := d.Query(); err == nil {
			return d, nil
		}
		_ = d.Close() // Its daemon has gone.
	}
	dev, err := verbs.Open(verbs.WithSocket(name.socket), verbs.WithDevice(name.device))
	if err != nil {
		return nil, err
	}
	d = &device{dev, name, 1}
	openDevices.Lock()
	defer openDevices.Unlock()
	openDevices.byName[name] = d
	return d, nil
}

// hold adds a user.
func (d *device) hold() *device {
	openDevices.Lock()
	defer openDevices.Unlock()
	d.users++
	return d
}

// Close takes away a user.
func (d *device) Close() error {
	openDevices.Lock()
	d.users--
	last := d.users == 0 && d.name != deviceName{}
	if last && openDevices.byName[d.name] == d {
		delete(openDevices.byName, d.name)
	}
	openDevices.Unlock()
	if !last {
		return nil
	}
	return d.Device.Close()
}

// A place says where devices come from: it is the program's one device, or else a daemon.
type place struct {
	device *verbs.Device
	socket string // If it is empty, each open looks for the daemon anew.
}

func placeOf(dev *verbs.Device, socket string) place {
	if dev != nil {
		return place{device: dev}
	}
	return place{socket: cmp.Or(socket, os.Getenv("RXED_SOCKET"))}
}

// A choice narrows a daemon's devices, of which there is at least one.
type choice func([]verbs.DeviceInfo) []verbs.DeviceInfo

// open returns at least one device. The caller closes them.
func (p place) open(choose choice) (opened []*device, err error) {
	if p.device != nil {
		return []*device{{Device: p.device, users: 1}}, nil
	}
	socket := dial.Find(p.socket)
	all, err := verbs.Devices(verbs.WithSocket(socket))
	if err != nil || len(all) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("rxed has no device: %w; start it with --iface", syscall.ENODEV))
	}
	for _, info := range choose(all) {
		d, err := openDevice(deviceName{socket, info.Name})
		if err != nil {
			closeDevices(opened)
			return nil, err
		}
		opened = append(opened, d)
	}
	return opened, nil
}

func closeDevices(devices []*device) {
	for _, d := range devices {
		_ = d.Close() // Nothing of the program's is on it.
	}
}

// owner returns the device that has the first of the addresses that any has. Otherwise it returns the first
// device, which either serves the address all the same, as it does those of the loopback, or says why not.
func owner(all []verbs.DeviceInfo, addresses ...netip.Addr) []verbs.DeviceInfo {
	for _, ip := range addresses {
		for i, info := range all {
			if ip.IsValid() && slices.Contains(info.GIDs, ip.Unmap().WithZone("")) {
				return all[i : i+1]
			}
		}
	}
	return all[:1]
}
