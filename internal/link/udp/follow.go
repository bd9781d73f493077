package udp

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
)

const (
	// retryInterval is how soon a failure to follow the interface is tried again.
	retryInterval = time.Second
	// maxPacket is the largest IP packet that RoCE needs.
	maxPacket = 4096 + link.MaxOverhead
	// defaultBuffer is the most that a receive socket holds at Linux's default limit of 208 KiB. The
	// kernel doubles what is asked for, and counts its own overhead against that.
	defaultBuffer = 2 * 208 << 10
	// minDepth keeps traffic moving through a tiny buffer, at the price of loss.
	minDepth = 32
)

// follow keeps the link in step with the kernel, and logs the ports' warnings, until it is closed.
func (l *Link) follow() {
	outdated := make(chan struct{}, 1)
	l.host.Watch(func(e netif.Event) {
		l.resolver.Notify(e)
		if e.Topic == netif.Interfaces {
			netif.Signal(outdated)
		}
	})
	l.following.Go(func() {
		var retry <-chan time.Time
		var warned [numCauses]time.Time
		for failure := ""; ; {
			select {
			case <-l.done:
				return
			case w := <-l.warnings:
				w.log(l.log, &warned[w.cause])
				continue
			case <-outdated:
			case <-retry:
			}
			retry = nil
			failure = l.update(failure)
			if failure != "" {
				retry = time.After(retryInterval)
			}
		}
	})
}

// update returns its failure, if any, and logs it unless it is the same as the last.
func (l *Link) update(last string) (failure string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.host.Do(l.refresh)
	if err == nil {
		return ""
	}
	if err.Error() != last {
		l.log.Error("cannot follow the interface", zap.Error(err))
	}
	return err.Error()
}

// refresh fits the sockets to the interface's addresses, and publishes those that it could bind. It
// runs in the link's namespace.
func (l *Link) refresh() error {
	iface, err := l.host.InterfaceByIndex(l.ifindex)
	if errors.Is(err, unix.ENODEV) {
		gone := *l.State()
		gone.Up = false
		l.state.Publish(&gone)
		return fmt.Errorf("%w: the interface was removed; restart once it is back, unless rxed has --wait", err)
	}
	if err != nil {
		return err
	}
	addresses, vlans, err := l.host.Served(iface, l.config.Addresses)
	if err != nil {
		return err
	}
	// A VLAN mostly repeats its parent's link-local address, and a socket can have that on only one of them.
	seen := map[netip.Addr]bool{}
	addresses = slices.DeleteFunc(addresses, func(a link.Address) bool {
		defer func() { seen[a.IP] = true }()
		return seen[a.IP]
	})
	l.interfaces = []int{l.ifindex}
	for index := range vlans {
		l.interfaces = append(l.interfaces, index)
	}
	err = l.fitEndpoints(l.nextTable(addresses))
	bound := slices.DeleteFunc(addresses, func(a link.Address) bool { return l.endpoints[a.IP] == nil })
	state := &link.State{
		Interface: iface.Name, Kind: link.UDP, Mode: "UDP sockets", MAC: iface.MAC, Up: iface.Enabled && iface.Carrier,
		MTU: min(iface.MTU, maxPacket), Addresses: l.nextTable(bound), Allow: l.config.Allow,
	}
	// Peers are taken to have the default buffer, whatever ours is.
	state.ReceiveDepth = max(minDepth, min(l.buffer, defaultBuffer)/(int(state.PathMTU())+link.MaxOverhead))
	err = cmp.Or(err, l.rejoin())
	l.publishSockets()
	l.state.Publish(state)
	return err
}

// nextTable returns the GID table for some addresses. Programs take slot 0 by default, so without a
// link-local IPv6 address that slot repeats another.
func (l *Link) nextTable(addresses []link.Address) []link.Address {
	old := slices.Clone(l.State().Addresses)
	isLinkLocal := func(a link.Address) bool { return a.Interface == l.ifindex && a.IP.Is6() && a.IP.IsLinkLocalUnicast() }
	if len(old) > 0 && !isLinkLocal(old[0]) {
		old[0] = link.Address{}
	}
	table, omitted := netif.NextTable(old, addresses, isLinkLocal, link.Address{})
	if omitted > l.omitted {
		l.log.Warn("the GID table is full", zap.Int("size", link.MaxAddresses), zap.Int("omitted", omitted))
		l.omitted = omitted
	}
	table[0] = cmp.Or(table...)
	return table
}

// fitEndpoints gives each address of a GID table its sockets, and closes all others.
func (l *Link) fitEndpoints(table []link.Address) (failed error) {
	for ip, e := range l.endpoints {
		if !slices.Contains(table, e.address) {
			l.retire(e.all()...)
			delete(l.endpoints, ip)
		}
	}
	for _, a := range table {
		if !a.IP.IsValid() || l.endpoints[a.IP] != nil {
			continue
		}
		e, err := l.openEndpoint(a)
		if err != nil {
			l.retire(e.all()...)
			failed = cmp.Or(failed, err)
			continue
		}
		l.endpoints[a.IP] = e
	}
	return failed
}

// A socketTable is how ports find sockets. It is never modified.
type socketTable struct {
	senders   map[netip.Addr][]*socket // By shard.
	receivers map[int32]*socket        // By descriptor.
}

func (l *Link) publishSockets() {
	t := &socketTable{senders: map[netip.Addr][]*socket{}, receivers: map[int32]*socket{}}
	for ip, e := range l.endpoints {
		t.senders[ip] = e.senders
		for _, s := range e.receivers {
			t.receivers[int32(s.fd)] = s
		}
	}
	for _, m := range l.groups {
		for _, s := range m.sockets {
			t.receivers[int32(s.fd)] = s
		}
	}
	l.sockets.Store(t)
}

// retire closes sockets, and keeps their counts.
func (l *Link) retire(sockets ...*socket) {
	for _, s := range sockets {
		l.pastDrops += s.drops()
		s.close()
	}
}
