package udp

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/transport/wire"
)

// A membership has a socket for a multicast group on the interface and on each of its VLANs.
type membership struct {
	users   int
	sockets []*socket
}

// Join implements [link.Link].
func (l *Link) Join(group netip.Addr) (leave func(), err error) {
	group, err = netif.CheckGroup(group)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	m := l.groups[group]
	switch {
	case l.closed:
		return nil, fmt.Errorf("join %v: %w: the link is closed", group, unix.ENETDOWN)
	case m == nil && len(l.groups) == link.MaxGroups:
		return nil, fmt.Errorf("join %v: %w: the device is in %d groups already; leave one", group, unix.ENOBUFS, link.MaxGroups)
	case m == nil:
		m = &membership{}
		if err := l.host.Do(func() error { return l.joinEverywhere(group, m) }); err != nil {
			l.retire(m.sockets...)
			return nil, err
		}
		l.groups[group] = m
		l.publishSockets()
	}
	m.users++
	return sync.OnceFunc(func() { l.leave(group) }), nil
}

// joinEverywhere fits a membership to the interfaces that exist now. It runs in the link's namespace.
func (l *Link) joinEverywhere(group netip.Addr, m *membership) error {
	var kept []*socket
	for _, s := range m.sockets {
		if slices.Contains(l.interfaces, s.ifindex) {
			kept = append(kept, s)
		} else {
			l.retire(s)
		}
	}
	m.sockets = kept
	for _, ifindex := range l.interfaces {
		if slices.ContainsFunc(m.sockets, func(s *socket) bool { return s.ifindex == ifindex }) {
			continue
		}
		s, err := l.openMember(group, ifindex)
		switch {
		case err == nil:
			m.sockets = append(m.sockets, s)
		case ifindex != l.ifindex && (errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EINVAL)):
			// The VLAN has just gone, or lacks this IP version.
		default:
			return fmt.Errorf("join %v: %w: check that the interface has that IP version, and the limit on open files", group, err)
		}
	}
	return nil
}

// openMember returns a socket that shard 0 receives a group's datagrams from. Other devices of this
// host may have one too.
func (l *Link) openMember(group netip.Addr, ifindex int) (*socket, error) {
	s, err := openSocket(link.Address{IP: group, Interface: ifindex}, wire.Port,
		netif.SocketOption{Level: unix.SOL_SOCKET, Name: unix.SO_REUSEADDR, Value: 1},
		netif.SocketOption{Level: unix.SOL_SOCKET, Name: unix.SO_BINDTOIFINDEX, Value: ifindex})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(netif.AddMembership(s.fd, group, ifindex), l.ports[0].watch(s)); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (l *Link) rejoin() error {
	for group, m := range l.groups {
		if err := l.joinEverywhere(group, m); err != nil {
			return err
		}
	}
	return nil
}

func (l *Link) leave(group netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m := l.groups[group]
	m.users--
	if m.users == 0 && !l.closed {
		delete(l.groups, group)
		l.retire(m.sockets...)
		l.publishSockets()
	}
}
