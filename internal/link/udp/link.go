// Package udp implements [link.Link] with UDP sockets, on any interface and without privilege.
//
// The kernel routes, and adds the IP and UDP headers. One system call carries trains of up to 64
// packets each (UDP_SEGMENT and UDP_GRO), which on the wire are standard RoCEv2. docs/links.md says
// what the ICRC can and cannot check here.
package udp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
)

// Config says how to open a [Link].
type Config struct {
	Interface string
	Addresses []netip.Addr   // Those of the interface that the link serves. Empty serves all.
	Workers   int            // 0 means 1.
	Allow     []netip.Prefix // The networks that packets may come from. Empty allows all.
	Log       *zap.Logger    // May be nil.
}

// A Link is a [link.Link] on the addresses of one interface.
type Link struct {
	// These do not change after Open, but for config.Allow, which mu guards.
	config   Config
	log      *zap.Logger
	ifindex  int
	host     *netif.Host
	resolver *netif.Resolver
	ports    []*port
	state    *netif.Publisher
	warnings chan warning
	peers    peerTable

	sockets   atomic.Pointer[socketTable]
	done      chan struct{}
	following sync.WaitGroup

	mu         sync.Mutex // Guards the rest. Ports never take it.
	closed     bool
	interfaces []int // The link's own, and its VLANs.
	endpoints  map[netip.Addr]*endpoint
	groups     map[netip.Addr]*membership
	omitted    int    // Addresses that found no room in the GID table.
	buffer     int    // The bytes that a receive socket holds, as the kernel counts them.
	pastDrops  uint64 // Of sockets that have been closed.
}

var _ link.Link = (*Link)(nil)

// Open binds UDP port 4791 on the addresses of an interface in the calling thread's network namespace.
// The link stays with that namespace, whichever thread uses it later.
func Open(c Config) (*Link, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	c.Workers = cmp.Or(c.Workers, 1)
	l := &Link{
		config: c, log: cmp.Or(c.Log, zap.NewNop()).With(zap.String("interface", c.Interface)),
		state: netif.NewPublisher(), warnings: make(chan warning, numCauses), done: make(chan struct{}),
		endpoints: map[netip.Addr]*endpoint{}, groups: map[netip.Addr]*membership{},
	}
	if err := l.open(); err != nil {
		_ = l.Close() // The first error says more.
		return nil, fmt.Errorf("interface %q: %w", c.Interface, err)
	}
	l.log.Info("link open", zap.String("mode", l.State().Mode), zap.Int("workers", c.Workers), zap.Int("mtu", l.State().MTU))
	if l.buffer < defaultBuffer {
		l.log.Warn("the socket buffers are smaller than Linux's default, which is slow and loses packets; "+
			"raise the limit (sysctl net.core.rmem_max=4194304 net.core.wmem_max=4194304)", zap.Int("bytes", l.buffer))
	}
	l.follow()
	return l, nil
}

func (l *Link) open() (err error) {
	l.host, err = netif.Open(netif.Interfaces | netif.Routes | netif.Neighbours)
	if err != nil {
		return err
	}
	l.resolver = netif.NewPassiveResolver(l.host, l.log)
	iface, err := l.host.Choose(l.config.Interface)
	if err != nil {
		return err
	}
	l.ifindex = iface.Index
	for shard := range l.config.Workers {
		p, err := newPort(l, shard)
		if err != nil {
			return err
		}
		l.ports = append(l.ports, p)
	}
	if err := l.refresh(); err != nil {
		return err
	}
	if len(l.endpoints) == 0 && len(l.config.Addresses) == 0 {
		return fmt.Errorf("%w: it has no IP address; give it one (ip address add ADDRESS/BITS dev %s)", unix.EADDRNOTAVAIL, iface.Name)
	}
	return netif.CheckServed(l.config.Addresses, l.State())
}

// Port implements [link.Link].
func (l *Link) Port(shard int) link.Port { return l.ports[shard] }

// State implements [link.Link].
func (l *Link) State() *link.State { return l.state.State() }

// Changed implements [link.Link].
func (l *Link) Changed() <-chan struct{} { return l.state.Changed() }

// Resolve implements [link.Link]. The route may lead through any interface.
func (l *Link) Resolve(ctx context.Context, src link.Address, dst netip.Addr) (link.NextHop, error) {
	src.Interface = cmp.Or(src.Interface, l.ifindex)
	next, err := l.resolver.Resolve(ctx, src, dst)
	if err != nil {
		return nil, err
	}
	return l.peers.newHop(next, src.IP, dst), nil
}

// Route implements [link.Link].
func (l *Link) Route(src, dst netip.Addr) link.Route {
	return l.resolver.Route(l.State().Find(src, l.ifindex), dst)
}

// SetAllow replaces the networks that packets may come from.
func (l *Link) SetAllow(networks []netip.Prefix) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.config.Allow = networks
	l.state.SetAllow(networks)
	return nil
}

// Counters implements [link.Link].
func (l *Link) Counters(add func(name string, value uint64)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	drops := l.pastDrops
	for _, s := range l.sockets.Load().receivers {
		drops += s.drops()
	}
	add("udp_rx_dropped", drops)
}

// Close implements [link.Link]. A second call does nothing.
func (l *Link) Close() (err error) {
	l.mu.Lock()
	again := l.closed
	l.closed = true
	l.mu.Unlock()
	if again {
		return nil
	}
	close(l.done)
	l.following.Wait()
	if l.host != nil {
		l.resolver.Close()
		err = l.host.Close()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.endpoints {
		l.retire(e.all()...)
	}
	for _, m := range l.groups {
		l.retire(m.sockets...)
	}
	for _, p := range l.ports {
		err = errors.Join(err, unix.Close(p.epoll[0]))
	}
	return err
}
