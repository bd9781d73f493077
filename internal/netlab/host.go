// Package netlab builds small networks on one machine, for tests, demos and benchmarks.
//
// A [Host] is a network namespace with no name, so nothing is left behind however the
// process ends. A [Lab] owns hosts and wires them into the usual shapes. It all needs root.
package netlab

import (
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A Host is a network namespace.
type Host struct {
	// IPv4 and IPv6 are the first addresses that the host was given.
	IPv4, IPv6 netip.Addr
	// Netlink changes the host's links, addresses, routes and neighbours.
	Netlink *netlink.Handle

	ns netns.NsHandle
}

// newHost returns a host with only its loopback interface, which is up.
func newHost() (*Host, error) {
	h := &Host{ns: netns.None()}
	err := visit(func() (err error) {
		if h.ns, err = netns.New(); err != nil {
			return fmt.Errorf("create a network namespace: %w; run as root", err)
		}
		if h.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
			return fmt.Errorf("open netlink: %w", err)
		}
		// Duplicate address detection would keep IPv6 unusable for a second or two.
		if err := h.Sysctl("net.ipv6.conf.default.accept_dad", "0"); err != nil {
			return err
		}
		return h.configure(Port{Name: "lo"})
	})
	if err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

func (h *Host) close() {
	if h.Netlink != nil {
		h.Netlink.Close()
	}
	if h.ns.IsOpen() {
		_ = h.ns.Close() // Closing a namespace descriptor cannot lose data.
	}
}

// Do calls f on the caller's goroutine, with its thread inside the host. Sockets that f opens
// stay in the host. Goroutines that f starts are not in it.
func (h *Host) Do(f func() error) error {
	return visit(func() error {
		if err := netns.Set(h.ns); err != nil {
			return fmt.Errorf("enter a network namespace: %w", err)
		}
		return f()
	})
}

// Sysctl sets one of the host's own settings, such as net.ipv4.ip_forward.
func (h *Host) Sysctl(name, value string) error {
	if !strings.HasPrefix(name, "net.") {
		return fmt.Errorf("set %s: only net.* settings belong to a network namespace", name)
	}
	return h.Do(func() error {
		return os.WriteFile("/proc/sys/"+strings.ReplaceAll(name, ".", "/"), []byte(value), 0)
	})
}

// visit lets f move the calling thread to another namespace, and brings it back.
func visit(f func() error) (err error) {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("open this thread's network namespace: %w", err)
	}
	defer func() {
		defer home.Close()
		// A thread that cannot go home stays locked, so that no other goroutine inherits it.
		if back := netns.Set(home); back == nil {
			runtime.UnlockOSThread()
		} else if err == nil {
			err = fmt.Errorf("leave a network namespace: %w", back)
		}
	}()
	return f()
}
