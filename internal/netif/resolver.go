package netif

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/netip"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
)

// resolveTimeout covers the kernel's three requests, a second apart.
const resolveTimeout = 3 * time.Second

// A Resolver finds next hops, and keeps them current while they are in use.
type Resolver struct {
	host    *Host
	passive bool
	log     *zap.Logger
	ctx     context.Context // Ends when the resolver is closed.
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu   sync.Mutex
	hops map[path]*hop
}

// NewResolver returns a resolver. The caller passes all of the host's events to Notify.
func NewResolver(host *Host, log *zap.Logger) *Resolver {
	ctx, cancel := context.WithCancel(context.Background())
	return &Resolver{host: host, log: log, ctx: ctx, cancel: cancel, hops: make(map[path]*hop)}
}

// NewPassiveResolver is [NewResolver] for a link whose packets the kernel sends. It needs no privilege.
func NewPassiveResolver(host *Host, log *zap.Logger) *Resolver {
	r := NewResolver(host, log)
	r.passive = true
	return r
}

// Route implements [link.Link], for a source on an interface.
func (r *Resolver) Route(src link.Address, dst netip.Addr) link.Route {
	p := path{src, dst, r.passive}
	found, err := r.host.find(p)
	if err != nil {
		return link.Route{}
	}
	if found.MTU == 0 && found.LinkIndex != src.Interface {
		iface, _ := r.host.InterfaceByIndex(found.LinkIndex) // If it has gone, so has the route.
		found.MTU = iface.MTU
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if h := r.hops[p]; h != nil && h.learnedMTU.Load() != 0 {
		found.MTU = min(cmp.Or(found.MTU, math.MaxInt), int(h.learnedMTU.Load()))
	}
	return link.Route{Source: toAddr(found.Src), MTU: found.MTU}
}

// Resolve implements [link.Link], for a source that names its interface.
func (r *Resolver) Resolve(ctx context.Context, src link.Address, dst netip.Addr) (link.NextHop, error) {
	p := path{src, dst.Unmap().WithZone(""), r.passive}
	switch {
	case p.dst.IsMulticast():
		return GroupHop(p.dst), nil
	case !p.dst.IsValid() || p.dst.IsUnspecified():
		return nil, fmt.Errorf("resolve %v: %w: that names no host; give the peer's address", dst, unix.ENETUNREACH)
	case !src.IP.IsValid() || src.IP.Is4() != p.dst.Is4():
		return nil, fmt.Errorf("resolve %v from %v: %w: choose a source GID of the same IP version", p.dst, src.IP, unix.ENETUNREACH)
	}
	via, err := r.host.route(p)
	if err != nil {
		return nil, err
	}
	l := r.acquire(p)
	if err := r.await(ctx, l.hop, via); err != nil {
		l.Release()
		return nil, err
	}
	return l, nil
}

func (r *Resolver) await(ctx context.Context, h *hop, via neighbour) error {
	if h.mac.Load() != nil {
		return nil
	}
	timeout := time.NewTimer(resolveTimeout)
	defer timeout.Stop()
	select {
	case <-h.resolved:
		return nil
	case <-r.ctx.Done():
		return fmt.Errorf("resolve %v: %w: the link is closed", h.path.dst, unix.ENETUNREACH)
	case <-ctx.Done():
		return fmt.Errorf("resolve %v: %w: %w before %v answered; check that it is up, or wait longer",
			h.path.dst, unix.EHOSTUNREACH, ctx.Err(), via.ip)
	case <-timeout.C:
		return fmt.Errorf("resolve %v: %w: %v does not answer on %s; check the address, and that the host is up (ping)",
			h.path.dst, unix.EHOSTUNREACH, via.ip, r.host.name(via.ifindex))
	}
}

// A lease is one user's share of a hop.
type lease struct {
	*hop
	release func()
}

// Release ends the use. A second call does nothing.
func (l *lease) Release() { l.release() }

func (r *Resolver) acquire(p path) *lease {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.hops[p]
	if h == nil {
		ctx, stop := context.WithCancel(r.ctx)
		h = newHop(r.host, r.log, p, stop)
		r.hops[p] = h
		if ctx.Err() == nil {
			r.running.Go(func() { h.run(ctx) })
		}
	}
	h.users++
	return &lease{h, sync.OnceFunc(func() { r.release(h) })}
}

func (r *Resolver) release(h *hop) {
	r.mu.Lock()
	defer r.mu.Unlock()
	h.users--
	if h.users == 0 {
		delete(r.hops, h.path)
		h.stop()
	}
}

// Notify has the hops that an event may concern checked. Any route may concern any hop, and
// so may an interface, whose IPv4 routes vanish with no event of their own.
func (r *Resolver) Notify(e Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, h := range r.hops {
		if via := h.via.Load(); e.Topic != Neighbours || (via != nil && *via == e.neighbour) {
			Signal(h.outdated)
		}
	}
}

// Close stops following. Hops that are still held keep their last address.
func (r *Resolver) Close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.running.Wait()
}
