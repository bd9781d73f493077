package ethernet

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/internal/survey"
)

const (
	// queueInterval is how often the queues are counted, since no event announces them.
	queueInterval = 500 * time.Millisecond
	// frameOverhead is an Ethernet header and a VLAN tag.
	frameOverhead = 18
)

// follow keeps the link in step with the kernel until it is closed.
func (l *Link) follow() {
	outdated := make(chan struct{}, 1)
	l.host.Watch(func(e netif.Event) {
		l.resolver.Notify(e)
		if e.Topic == netif.Interfaces {
			netif.Signal(outdated)
		}
	})
	l.following.Go(func() {
		tick := time.NewTicker(queueInterval)
		defer tick.Stop()
		for failure := ""; ; {
			select {
			case <-l.done:
				return
			case <-outdated:
				failure = l.update(true, failure)
			case <-tick.C:
				failure = l.update(failure != "", failure)
				l.look()
			}
		}
	})
}

func (l *Link) look() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.watchLosses(); err != nil {
		l.log.Debug("cannot look for lost frames", zap.Error(err))
	}
}

// update checks the queues, and with all set the rest too. It returns its failure, if any,
// and logs it unless it is the same as the last.
func (l *Link) update(all bool, last string) (failure string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var err error
	if all {
		err = l.refresh()
	}
	if err == nil && all && l.iface.Enabled {
		err = l.host.Do(l.takeSurvey)
		if err == nil {
			err = l.host.Do(l.fitMode)
		}
		l.warnOfObstacles()
	}
	if err == nil && l.iface.Enabled {
		err = l.checkQueues()
	}
	if err == nil {
		return ""
	}
	if err.Error() != last {
		l.log.Error("cannot follow the interface", zap.Error(err))
	}
	return err.Error()
}

// refresh reads the interface and its addresses, and publishes them.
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
	l.iface = iface
	table, err := l.nextTable()
	if err != nil {
		return err
	}
	if err := l.steer(l.State().Addresses, table); err != nil {
		return err
	}
	l.state.Publish(&link.State{
		Interface: iface.Name,
		Kind:      link.XDP,
		Mode:      l.mode.String(),
		MAC:       iface.MAC,
		Up:        iface.Enabled && iface.Carrier && len(l.queues) > 0,
		MTU:       min(iface.MTU, l.maxPacket()),
		Addresses: table,
		Allow:     l.config.Allow,
		Limit:     l.limit(),

		ReceiveDepth: l.receiveDepth(),
	})
	return errors.Join(l.rejoin(), l.host.Do(func() error { return l.claims.fit(table) }))
}

// maxPacket returns the largest IP packet that the ports carry. A kernel with multi-buffer
// sockets has multi-buffer programs too, so the sockets decide.
func (l *Link) maxPacket() int {
	frame := link.MaxFrame
	for _, q := range l.queues {
		frame = min(frame, q.MaxFrame())
	}
	return frame - frameOverhead
}

// chunkLimit says why the path MTU is less than the interface has room for, if it is.
func (l *Link) chunkLimit() *survey.Obstacle {
	if l.mode.zeroCopy || link.PathMTU(l.maxPacket()) >= link.PathMTU(l.iface.MTU) {
		return nil
	}
	return &survey.Obstacle{
		Cause:  fmt.Sprintf("the path MTU is at most %d whatever the interface's MTU, since AF_XDP takes larger frames only from Linux 6.6", link.PathMTU(l.maxPacket())),
		Remedy: "upgrade, or use --link udp",
	}
}

func (l *Link) limit() string {
	if obstacle := l.chunkLimit(); obstacle != nil {
		return obstacle.String()
	}
	return ""
}

func (l *Link) nextTable() ([]link.Address, error) {
	addresses, vlans, err := l.host.Served(l.iface, l.config.Addresses)
	if err != nil {
		return nil, err
	}
	l.vlans = vlans
	isLinkLocal := func(a link.Address) bool {
		return a.Interface == l.ifindex && a.IP.Is6() && a.IP.IsLinkLocalUnicast()
	}
	derived := link.Address{IP: linkLocal(l.iface.MAC), Interface: l.ifindex}
	if len(l.config.Addresses) > 0 && len(addresses) > 0 {
		derived = addresses[0]
	}
	table, omitted := netif.NextTable(l.State().Addresses, addresses, isLinkLocal, derived)
	if omitted > l.omitted {
		l.log.Warn("the GID table is full", zap.Int("size", link.MaxAddresses), zap.Int("omitted", omitted))
	}
	l.omitted = omitted
	return table, nil
}

// linkLocal derives an address from a MAC (RFC 4291, appendix A).
func linkLocal(m link.MAC) netip.Addr {
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}

// steer moves the XDP program from one GID table to the next.
func (l *Link) steer(old, next []link.Address) error {
	if slices.Equal(old, next) {
		return nil
	}
	for _, a := range old {
		if a.IP.IsValid() && !slices.ContainsFunc(next, func(b link.Address) bool { return a.IP == b.IP }) {
			if err := l.program.RemoveAddress(a.IP); err != nil {
				return err
			}
		}
	}
	for _, a := range next {
		if a.IP.IsValid() {
			if err := l.program.AddAddress(a.IP); err != nil {
				return err
			}
		}
	}
	return nil
}
