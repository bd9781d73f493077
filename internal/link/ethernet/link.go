// Package ethernet implements [link.Link] on a kernel interface, with XDP and AF_XDP.
//
// The kernel keeps the interface, with its addresses, routes, neighbours and other traffic, and
// the link follows it. Each receive queue has a socket for each worker, and the XDP program picks
// among them. Worker w sends on queue w modulo the number of queues.
package ethernet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"sync"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/bpf"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
)

// A Link is a [link.Link] on an Ethernet interface.
type Link struct {
	// These do not change after Open.
	config   Config // With the mode that was obtained.
	log      *zap.Logger
	ifindex  int
	host     *netif.Host
	resolver *netif.Resolver
	program  *bpf.Program
	ports    []*port
	state    *netif.Publisher

	done      chan struct{}
	following sync.WaitGroup

	mu      sync.Mutex // Guards the rest. Ports never take it.
	closed  bool
	iface   netif.Interface
	vlans   map[int]uint16 // IDs of the VLAN devices on the interface, by index.
	omitted int            // Addresses that found no room in the GID table.
	queues  []*queue
	served  queueCount // What the queues and the ports were last fitted to.
	failed  uint64     // The XDP program's count of failures at that time.
	claims  claims
	groups  map[netip.Addr]*membership
}

var _ link.Link = (*Link)(nil)

// Open takes the RoCEv2 traffic of an interface in the calling thread's network namespace.
// The link stays with that namespace, whichever thread uses it later.
func Open(c Config) (*Link, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	c.Workers = cmp.Or(c.Workers, 1)
	l := &Link{
		config: c,
		log:    cmp.Or(c.Log, zap.NewNop()).With(zap.String("interface", c.Interface)),
		state:  netif.NewPublisher(),
		done:   make(chan struct{}),
		claims: claims{},
		groups: make(map[netip.Addr]*membership),
	}
	if err := l.open(); err != nil {
		_ = l.Close() // The first error says more.
		return nil, fmt.Errorf("interface %q: %w", c.Interface, err)
	}
	l.log.Info("link open", zap.String("mode", l.State().Mode), zap.Int("queues", len(l.queues)),
		zap.Int("workers", c.Workers), zap.Int("mtu", l.State().MTU), zap.Bool("carrier", l.iface.Carrier))
	l.follow()
	return l, nil
}

func (l *Link) open() (err error) {
	if err := l.config.check(); err != nil {
		return err
	}
	if l.host, err = netif.Open(netif.Interfaces | netif.Routes | netif.Neighbours); err != nil {
		return err
	}
	l.resolver = netif.NewResolver(l.host, l.log)
	// The queues come after the program, because attaching can add some.
	for _, step := range []func() error{l.findInterface, l.claimPort, l.attach, l.makePorts, l.fitQueues, l.refresh} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (l *Link) claimPort() error {
	table, err := l.nextTable()
	if err != nil {
		return err
	}
	return cmp.Or(netif.CheckServed(l.config.Addresses, &link.State{Interface: l.iface.Name, Addresses: table}), l.claims.fit(table))
}

func (l *Link) findInterface() (err error) {
	l.iface, err = l.host.Choose(l.config.Interface)
	if err == nil && !l.iface.Ethernet {
		return fmt.Errorf("%w: it is not Ethernet; choose an Ethernet interface, or use --link udp or --loopback", unix.EMEDIUMTYPE)
	}
	l.ifindex = l.iface.Index
	return err
}

// attach loads and attaches the XDP program, and settles the mode.
func (l *Link) attach() (err error) {
	if l.program, err = bpf.Load(l.config.Workers, l.config.Allow...); err != nil {
		return err
	}
	// A bond runs native XDP on its slaves, whose frames a socket on the bond never sees.
	onBond := l.iface.Kind == "bond" && l.config.Mode == XDPAuto && !l.config.ZeroCopy
	if l.config.Mode != XDPGeneric && !onBond {
		err := l.program.AttachNative(l.ifindex)
		if err == nil || errors.Is(err, unix.EBUSY) || l.config.Mode == XDPNative || l.config.ZeroCopy {
			l.config.Mode = XDPNative
			return err
		}
		l.log.Info("falling back to generic XDP", zap.Error(err))
	}
	l.config.Mode = XDPGeneric
	return l.program.AttachGeneric(l.ifindex)
}

func (l *Link) makePorts() error {
	for worker := range l.config.Workers {
		p, err := newPort(worker, l.State)
		if err != nil {
			return err
		}
		l.ports = append(l.ports, p)
	}
	return nil
}

// Port implements [link.Link].
func (l *Link) Port(worker int) link.Port { return l.ports[worker] }

// State implements [link.Link].
func (l *Link) State() *link.State { return l.state.State() }

// Changed implements [link.Link].
func (l *Link) Changed() <-chan struct{} { return l.state.Changed() }

// Resolve implements [link.Link].
func (l *Link) Resolve(ctx context.Context, src link.Address, dst netip.Addr) (link.NextHop, error) {
	src.Interface = cmp.Or(src.Interface, l.ifindex)
	l.mu.Lock()
	_, onVLAN := l.vlans[src.Interface]
	closed := l.closed
	l.mu.Unlock()
	switch {
	case closed:
		return nil, fmt.Errorf("resolve %v: %w: the link is closed", dst, unix.ENETUNREACH)
	case src.Interface != l.ifindex && !onVLAN:
		return nil, fmt.Errorf("resolve %v: %w: %v is not on %s; choose a source from its GID table",
			dst, unix.ENETUNREACH, src.IP, l.State().Interface)
	}
	return l.resolver.Resolve(ctx, src, dst)
}

// Route implements [link.Link].
func (l *Link) Route(src, dst netip.Addr) link.Route {
	for _, a := range l.State().Addresses {
		if a.IP == src && src.IsValid() {
			return l.resolver.Route(a.Interface, src, dst)
		}
	}
	return l.resolver.Route(l.ifindex, src, dst)
}

// Close detaches the XDP program and releases all else. A second call does nothing.
func (l *Link) Close() error {
	l.mu.Lock()
	again := l.closed
	l.closed = true
	l.mu.Unlock()
	if again {
		return nil
	}
	close(l.done)
	l.following.Wait()

	var errs []error
	if l.host != nil {
		l.resolver.Close()
		errs = append(errs, l.host.Close())
	}
	if l.program != nil {
		errs = append(errs, l.program.Close())
	}
	for _, m := range l.groups {
		m.close()
	}
	for _, q := range l.queues {
		errs = append(errs, q.Close())
	}
	for _, p := range l.ports {
		p.replaced.Close()
	}
	l.claims.close()
	return errors.Join(errs...)
}
