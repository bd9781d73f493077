package nic

import (
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport/wire"
)

// defaultHopLimit replaces a limit of 0 or 1, which programs written for InfiniBand give as a
// matter of form. Linux replaces it too.
const defaultHopLimit = 64

// A route is a resolved path. A connected QP has its own. Others are shared, and are copied to seal
// a frame.
type route struct {
	wire.Route
	dest  netip.Addr
	hop   link.NextHop
	local bool // The destination is this device.
}

// resolve finds the way along a path, which may take seconds. flowLabel is used if it has none.
func (d *Device) resolve(p abi.Path, flowLabel uint32) (*route, error) {
	state, dest := d.link.State(), p.Dest.Addr()
	if int(p.SourceIndex) >= len(state.Addresses) || !state.Addresses[p.SourceIndex].IP.IsValid() {
		return nil, abi.Refuse(unix.EINVAL, "sgid_index %d is an empty slot of the GID table; pick one that rxe devices lists", p.SourceIndex)
	}
	source := state.Addresses[p.SourceIndex]
	switch {
	case !dest.IsValid() || dest.IsUnspecified():
		return nil, abi.Refuse(unix.EINVAL, "dgid is empty; RoCE needs the peer's GID, which is its IP address")
	case dest.Is4() != source.IP.Is4():
		return nil, abi.Refuse(unix.EINVAL, "dgid %v and the source GID %v are of different IP versions; pick another sgid_index", dest, source.IP)
	}
	r := &route{dest: dest, local: state.IsLocal(dest), hop: link.FixedHop(state.MAC)}
	if !r.local {
		var err error
		if r.hop, err = d.link.Resolve(d.ctx, source, dest); err != nil {
			return nil, err
		}
	}
	path := wire.Path{
		VLAN: source.VLAN, Priority: p.ServiceLevel & 7, Src: source.IP, Dst: dest,
		TrafficClass: p.TrafficClass, HopLimit: p.HopLimit, FlowLabel: p.FlowLabel,
	}
	if path.HopLimit <= 1 {
		path.HopLimit = defaultHopLimit
	}
	if path.FlowLabel == 0 {
		path.FlowLabel = flowLabel
	}
	r.Route = wire.NewRoute(path)
	return r, nil
}

func (r *route) release() {
	if r != nil {
		r.hop.Release()
	}
}

// An ah is an address handle: where datagrams go.
type ah struct {
	header
	pd    *pd
	route *route
}

func (s *session) createAH(r abi.AHRequest) (abi.Object, error) {
	a := &ah{}
	err := s.create(a, resourceAHs, 0, func() (err error) {
		if a.pd, err = lookup[*pd](s, r.PD, "protection domain"); err != nil {
			return err
		}
		a.use(a.pd)
		if s.unlocked(func() { a.route, err = s.dev.resolve(r.Path, random32()) }); err == nil {
			s.addresses.add(a)
		}
		return err
	})
	return abi.Object{Handle: a.handle}, err
}

func (a *ah) release(s *session) {
	s.addresses.remove(a)
	a.route.release()
}

// An addressTable lets workers find a session's address handles.
type addressTable struct {
	mu       sync.RWMutex
	byHandle map[abi.Handle]*ah
}

func (t *addressTable) add(a *ah) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byHandle == nil {
		t.byHandle = map[abi.Handle]*ah{}
	}
	t.byHandle[a.handle] = a
}

func (t *addressTable) remove(a *ah) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byHandle, a.handle)
}

// find returns the route of an address handle in a protection domain, or nil.
func (t *addressTable) find(h abi.Handle, domain *pd) *route {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if a := t.byHandle[h]; a != nil && a.pd == domain {
		return a.route
	}
	return nil
}
