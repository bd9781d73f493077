package testhost

import (
	"bytes"
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
)

// A NIC is an emulated one.
type NIC struct {
	Name   string // Of its interface in the guest.
	Device string // QEMU's, with its options.
	Queues int    // For virtio. 0 means 1.
}

// AddNICGuest boots a guest with one processor, under a kernel that scripts/nic-vm knows. Its NICs are on
// the switch, and are down and without addresses.
func (s *Switch) AddNICGuest(t testing.TB, kernel string, nics ...NIC) *Guest {
	t.Helper()
	script := filepath.Join(ModuleRoot(t), "scripts", "nic-vm")
	agent := BuildPlain(t, "internal/test/testhost/guestagent")
	cmd := exec.Command(script, "--kernel", kernel, "--ro", programs.dir, "--channel", "3", "--timeout", strconv.Itoa(int(guestLifetime.Seconds())))
	parts := []string{"--check", kernel}
	for _, nic := range nics {
		tap, queues := "to-"+nic.Name, cmp.Or(nic.Queues, 1)
		add := []string{"tuntap", "add", tap, "mode", "tap"}
		if queues > 1 {
			add = append(add, "multi_queue")
		}
		s.Run(t, "ip", add...)
		s.Run(t, "ip", "link", "set", tap, "mtu", strconv.Itoa(cmp.Or(s.ports.Wire.MTU, 1500)), "master", "br0", "up")
		cmd.Args = append(cmd.Args, "--nic", fmt.Sprintf("%s:%s:%d:%s", nic.Name, tap, queues, nic.Device))
		if nic.Device == "igb" {
			parts = append(parts, "qemu")
		}
	}
	if why, err := exec.Command(script, parts...).CombinedOutput(); err != nil {
		Skip(t, "needs the guest (%v): %s", err, bytes.TrimSpace(why))
	}
	cmd.Args = append(cmd.Args, "--", agent)
	g := &Guest{gone: make(chan struct{})}
	g.boot(t, s.Host, cmd)
	return g
}
