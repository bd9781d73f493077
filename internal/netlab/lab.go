package netlab

import (
	"errors"
	"fmt"
	"net/netip"
)

// Iface names the interface of each end host that a [Lab] wires up.
const Iface = "eth0"

const (
	bridgeName = "br0"
	gateway    = 254 // a router's number on each of its subnets
)

// A Lab owns hosts. The zero value is ready to use, by one goroutine at a time.
type Lab struct {
	hosts []*Host
}

// Close lets go of the hosts. Each vanishes with the last process or socket inside it.
func (l *Lab) Close() {
	for _, h := range l.hosts {
		h.close()
	}
	l.hosts = nil
}

// Host returns a new host that has only its loopback interface.
func (l *Lab) Host() (*Host, error) {
	h, err := newHost()
	if err == nil {
		l.hosts = append(l.hosts, h)
	}
	return h, err
}

// Pair returns two hosts on one veth pair: 192.0.2.1 and 2001:db8::1, and .2 and ::2.
func (l *Lab) Pair(w Wire) (a, b *Host, err error) {
	if a, err = l.Host(); err != nil {
		return nil, nil, err
	}
	if b, err = l.Host(); err != nil {
		return nil, nil, err
	}
	return a, b, Veth(a, Port{Name: Iface, Addrs: addrs(0, 1)}, b, Port{Name: Iface, Addrs: addrs(0, 2)}, w)
}

// Routed returns two hosts on different subnets, and the router whose eth0 faces a and whose
// eth1 faces b.
func (l *Lab) Routed(w Wire) (a, router, b *Host, err error) {
	if router, err = l.Host(); err != nil {
		return nil, nil, nil, err
	}
	err = errors.Join(router.Sysctl("net.ipv4.ip_forward", "1"), router.Sysctl("net.ipv6.conf.all.forwarding", "1"))
	if err != nil {
		return nil, nil, nil, err
	}
	if a, err = l.behind(router, 0, w); err != nil {
		return nil, nil, nil, err
	}
	b, err = l.behind(router, 1, w)
	return a, router, b, err
}

func (l *Lab) behind(router *Host, subnet byte, w Wire) (*Host, error) {
	h, err := l.Host()
	if err != nil {
		return nil, err
	}
	uplink := Port{Name: fmt.Sprint("eth", subnet), Addrs: addrs(subnet, gateway)}
	if err := Veth(h, Port{Name: Iface, Addrs: addrs(subnet, 1)}, router, uplink, w); err != nil {
		return nil, err
	}
	return h, h.DefaultRoute(uplink.Addrs[0].Addr(), uplink.Addrs[1].Addr())
}

// A Switch is a host that bridges others, and so the place for nftables and tc to harm their
// traffic. Its nth port is named portN and leads to 192.0.2.N and 2001:db8::N, from 1.
type Switch struct {
	*Host
	Wire Wire // of every port

	lab   *Lab
	ports byte
}

// Switch returns a switch with no ports yet.
func (l *Lab) Switch(w Wire) (*Switch, error) {
	h, err := l.Host()
	if err != nil {
		return nil, err
	}
	return &Switch{Host: h, Wire: w, lab: l}, h.Bridge(Port{Name: bridgeName})
}

// AddHost returns a new host on the next port.
func (s *Switch) AddHost() (*Host, error) {
	port, err := s.nextPort()
	if err != nil {
		return nil, err
	}
	h, err := s.lab.Host()
	if err != nil {
		return nil, err
	}
	return h, Veth(h, Port{Name: Iface, Addrs: addrs(0, s.ports)}, s.Host, port, s.Wire)
}

// AddTap makes the next port a tap. It returns the tap's name, and the IPv4 and IPv6 addresses
// that the machine behind it should take.
func (s *Switch) AddTap() (name string, guest []netip.Prefix, err error) {
	port, err := s.nextPort()
	if err != nil {
		return "", nil, err
	}
	return port.Name, addrs(0, s.ports), s.Tap(port, s.Wire.MTU)
}

func (s *Switch) nextPort() (Port, error) {
	if s.ports == gateway {
		return Port{}, fmt.Errorf("add a port: a switch has at most %d", gateway)
	}
	s.ports++
	return Port{Name: fmt.Sprint("port", s.ports), Bridge: bridgeName}, nil
}

// addrs returns the addresses of host n on subnet 0 or 1, from the ranges kept for documentation.
func addrs(subnet, n byte) []netip.Prefix {
	v4 := [...][4]byte{{192, 0, 2, n}, {198, 51, 100, n}}[subnet]
	v6 := [16]byte{0x20, 0x01, 0x0d, 0xb8, 5: subnet, 15: n}
	return []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4(v4), 24), netip.PrefixFrom(netip.AddrFrom16(v6), 64)}
}
