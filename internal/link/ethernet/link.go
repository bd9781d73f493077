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
	"github.com/rxed/rxed/internal/survey"
)

// A Link is a [link.Link] on an Ethernet interface.
type Link struct {
	// These do not change after Open.
	config    Config // But for Allow, which mu guards.
	log       *zap.Logger
	ifindex   int
	host      *netif.Host
	resolver  *netif.Resolver
	program   *bpf.Program
	inherited bpf.Counters // What the program had counted before.
	ports     []*port
	state     *netif.Publisher

	done      chan struct{}
	following sync.WaitGroup

	mu            sync.Mutex // Guards the rest. Ports never take it.
	closed        bool
	iface         netif.Interface
	survey        survey.Survey
	warned        map[survey.Obstacle]bool
	vlans         map[int]uint16 // IDs of the VLAN devices on the interface, by index.
	omitted       int            // Addresses that found no room in the GID table.
	planned, mode mode           // The driver may have refused the first.
	// ownQueues is how many queues the interface had before the program, if that has added some, and else 0.
	ownQueues int
	queues    []*queue
	past      tally // Of queues that have been closed.
	losses    losses
	served    queueCount // What the queues and the ports were last fitted to.
	failed    uint64     // The XDP program's count of failures at that time.
	claims    claims
	groups    map[netip.Addr]*membership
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
		warned: map[survey.Obstacle]bool{},
		losses: losses{settling: true},
		groups: make(map[netip.Addr]*membership),
	}
	if err := l.open(); err != nil {
		_ = l.Close() // The first error says more.
		return nil, fmt.Errorf("interface %q: %w", c.Interface, err)
	}
	l.log.Info("link open", zap.String("mode", l.State().Mode), zap.Int("queues", len(l.queues)),
		zap.Int("workers", c.Workers), zap.Int("mtu", l.State().MTU), zap.Bool("carrier", l.iface.Carrier))
	if l.mode.native && l.iface.Kind == "device" {
		l.log.Info("many drivers reset the link when XDP is attached, and again when rxed stops; --link udp does not")
	}
	l.warnOfObstacles()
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
	for _, step := range []func() error{l.findInterface, l.claimPort, l.takeSurvey, l.loadProgram, l.makePorts, l.start, l.refresh} {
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

func (l *Link) loadProgram() (err error) {
	l.program = l.config.Program
	if l.program == nil {
		l.program, err = bpf.Load(l.config.Workers)
	}
	if err == nil {
		l.inherited, err = l.program.Counters()
	}
	if err != nil {
		return err
	}
	return l.program.SetAllowed(l.config.Allow...)
}

// releaseProgram leaves one that was lent as it was found, but for its counters.
func (l *Link) releaseProgram() error {
	if l.config.Program == nil {
		return l.program.Close()
	}
	err := errors.Join(l.program.Detach(), l.steer(l.State().Addresses, nil))
	for group := range l.groups {
		err = errors.Join(err, l.program.RemoveAddress(group))
	}
	return err
}

func (l *Link) takeSurvey() (err error) {
	l.survey, err = survey.Take(l.host, l.iface)
	return err
}

func (l *Link) makePorts() error {
	for worker := range l.config.Workers {
		p, err := newPort(l.config, worker, l.State)
		if err != nil {
			return err
		}
		l.ports = append(l.ports, p)
	}
	return nil
}

// SetAllow replaces the networks that packets may come from.
func (l *Link) SetAllow(networks []netip.Prefix) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.program.SetAllowed(networks...); err != nil {
		return err
	}
	l.config.Allow = networks
	l.state.SetAllow(networks)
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
	return l.resolver.Route(l.State().Find(src, l.ifindex), dst)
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
		errs = append(errs, l.releaseProgram())
	}
	for _, m := range l.groups {
		m.close()
	}
	for _, q := range l.queues {
		errs = append(errs, q.Close())
	}
	for _, p := range l.ports {
		p.close()
	}
	l.claims.close()
	return errors.Join(errs...)
}
