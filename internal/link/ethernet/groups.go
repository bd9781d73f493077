package ethernet

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
)

// A membership keeps the kernel in a group, on the interface and on each of its VLANs.
type membership struct {
	users   int
	sockets map[int]int // By interface index.
}

func (m *membership) close() {
	for _, fd := range m.sockets {
		_ = unix.Close(fd) // The group is left whatever this returns.
	}
}

// Join implements [link.Link].
func (l *Link) Join(group netip.Addr) (leave func(), err error) {
	if group, err = netif.CheckGroup(group); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, fmt.Errorf("join %v: %w: the link is closed", group, unix.ENETDOWN)
	}
	if l.groups[group] == nil {
		if err := l.addGroup(group); err != nil {
			return nil, err
		}
	}
	l.groups[group].users++
	return sync.OnceFunc(func() { l.leave(group) }), nil
}

func (l *Link) addGroup(group netip.Addr) error {
	if len(l.groups) == link.MaxGroups {
		return fmt.Errorf("join %v: %w: the device is in %d groups already; leave one", group, unix.ENOBUFS, link.MaxGroups)
	}
	m := &membership{sockets: make(map[int]int)}
	err := l.joinEverywhere(group, m)
	if err == nil {
		err = l.program.AddAddress(group)
	}
	if err != nil {
		m.close()
		return err
	}
	l.groups[group] = m
	return nil
}

// joinEverywhere fits a membership to the VLAN devices that exist now.
func (l *Link) joinEverywhere(group netip.Addr, m *membership) error {
	wanted := slices.AppendSeq([]int{l.ifindex}, maps.Keys(l.vlans))
	for ifindex, fd := range m.sockets {
		if !slices.Contains(wanted, ifindex) {
			_ = unix.Close(fd) // The device is gone.
			delete(m.sockets, ifindex)
		}
	}
	for _, ifindex := range wanted {
		if _, joined := m.sockets[ifindex]; joined {
			continue
		}
		fd, err := l.host.JoinGroup(group, ifindex)
		switch {
		case err == nil:
			m.sockets[ifindex] = fd
		case ifindex != l.ifindex && (errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EINVAL)):
			// The VLAN has just gone, or lacks this IP version.
		default:
			return err
		}
	}
	return nil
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
	if m.users--; m.users > 0 || l.closed {
		return
	}
	delete(l.groups, group)
	m.close()
	if err := l.program.RemoveAddress(group); err != nil {
		l.log.Warn("cannot leave a multicast group", zap.Error(err))
	}
}
