package cm

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed/rxed/internal/abi"
)

// The ports that are handed out unasked, as on Linux.
const (
	firstEphemeral = 32768
	ephemeralPorts = 61000 - firstEphemeral
)

type port struct {
	space  abi.CMSpace
	number uint16
}

// Bind gives an idle ID its local address. Port 0 picks a free one.
func (id *ID) Bind(address netip.AddrPort) error {
	m, ip, p := id.manager, address.Addr(), port{id.space, address.Port()}
	switch {
	case !id.Fresh():
		return abi.Refuse(syscall.EINVAL, "the ID has an address already; make another")
	case !ip.IsValid():
		return abi.Refuse(syscall.EAFNOSUPPORT, "there is no address to bind to; give an IPv4 or IPv6 one")
	case !ip.IsUnspecified() && !ip.IsLoopback() && !m.host.IsLocal(ip):
		return abi.Refuse(syscall.EADDRNOTAVAIL, "%v is not an address of the device; pick one that rxe devices lists", ip)
	case p.number == 0:
		p.number = m.freePort(id.space)
		if p.number == 0 {
			return abi.Refuse(syscall.EADDRNOTAVAIL, "all %d ephemeral ports are taken; close some connections", ephemeralPorts)
		}
	default:
		if err := id.checkShare(ip, p, id.reuse); err != nil {
			return err
		}
	}
	id.local, id.bound = netip.AddrPortFrom(ip, p.number), true
	m.ports[p] = append(m.ports[p], id)
	return nil
}

func (m *Manager) freePort(space abi.CMSpace) uint16 {
	start := m.random.IntN(ephemeralPorts)
	for i := range ephemeralPorts {
		if n := uint16(firstEphemeral + (start+i)%ephemeralPorts); m.ports[port{space, n}] == nil {
			return n
		}
	}
	return 0
}

// checkShare says whether the ID can have an address beside the others on a port.
func (id *ID) checkShare(ip netip.Addr, p port, reuse bool) error {
	for _, other := range id.manager.ports[p] {
		theirs := other.local.Addr()
		if other != id && (!reuse || !other.reuse) && (covers(ip, id.v6Only, theirs) || covers(theirs, other.v6Only, ip)) {
			return abi.Refuse(syscall.EADDRINUSE, "port %d is in use on %v; pick another, or stop the program that has it", p.number, theirs)
		}
	}
	return nil
}

// covers reports whether what is bound to one address gets the requests for another.
func covers(bound netip.Addr, v6Only bool, ip netip.Addr) bool {
	return bound == ip || bound.IsUnspecified() && (bound.Is4() == ip.Is4() || bound.Is6() && !v6Only)
}

func (id *ID) port() port { return port{id.space, id.local.Port()} }

func (id *ID) unbind() {
	if !id.bound {
		return
	}
	ports, p := id.manager.ports, id.port()
	ports[p] = slices.DeleteFunc(ports[p], func(other *ID) bool { return other == id })
	if len(ports[p]) == 0 {
		delete(ports, p)
	}
	id.bound = false
}

func (m *Manager) listenerFor(p port, ip netip.Addr) *ID {
	for _, id := range m.ports[p] {
		if id.state == stateListening && covers(id.local.Addr(), id.v6Only, ip) {
			return id
		}
	}
	return nil
}
