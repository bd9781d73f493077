package testhost

import (
	"errors"
	"os"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
)

// A Host is a network namespace that lasts as long as the test that made it.
type Host struct {
	*netlab.Host
}

// Local is the test's own namespace. It needs no root, and only starts processes.
var Local Host

// NewHost returns a host that has only its loopback interface.
func NewHost(t testing.TB) Host {
	t.Helper()
	h, err := newLab(t).Host()
	checkLab(t, err)
	return Host{h}
}

// Pair returns two hosts whose [netlab.Iface] interfaces are the ends of one veth pair.
func Pair(t testing.TB, w netlab.Wire) (a, b Host) {
	t.Helper()
	var err error
	a.Host, b.Host, err = newLab(t).Pair(w)
	checkLab(t, err)
	return a, b
}

// Routed returns two hosts on different subnets, and the router between them.
func Routed(t testing.TB, w netlab.Wire) (a, router, b Host) {
	t.Helper()
	var err error
	a.Host, router.Host, b.Host, err = newLab(t).Routed(w)
	checkLab(t, err)
	return a, router, b
}

// Do calls f inside the host; see [netlab.Host.Do]. f may end the test.
func (h Host) Do(t testing.TB, f func()) {
	t.Helper()
	check(t, h.Host.Do(func() error { f(); return nil }))
}

// OnUDP reports whether the daemons that tests start take the UDP link unless they are told otherwise.
// scripts/test runs the end-to-end tests once each way.
func OnUDP() bool { return os.Getenv("RXED_LINK") == "udp" }

// A Switch is a host that bridges others; see [netlab.Switch].
type Switch struct {
	Host
	ports *netlab.Switch
}

// NewSwitch returns a switch with no ports yet.
func NewSwitch(t testing.TB, w netlab.Wire) *Switch {
	t.Helper()
	w.CutUp = w.CutUp || OnUDP() // What is done to a packet there must not hit a whole train.
	s, err := newLab(t).Switch(w)
	checkLab(t, err)
	return &Switch{Host: Host{s.Host}, ports: s}
}

// AddHost returns a new host on the next port.
func (s *Switch) AddHost(t testing.TB) Host {
	t.Helper()
	h, err := s.ports.AddHost()
	check(t, err)
	return Host{h}
}

func newLab(t testing.TB) *netlab.Lab {
	t.Helper()
	NeedRoot(t)
	lab := new(netlab.Lab)
	t.Cleanup(lab.Close)
	return lab
}

// checkLab allows for a container's root, who may lack the capabilities.
func checkLab(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, os.ErrPermission) {
		Skip(t, "needs CAP_SYS_ADMIN and CAP_NET_ADMIN: %v", err)
	}
	check(t, err)
}
