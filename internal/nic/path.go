package nic

import (
	"cmp"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/memory"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// defaultHopLimit replaces a limit of 0 or 1, which programs written for InfiniBand give as a
// matter of form. Linux replaces it too.
const defaultHopLimit = 64

// resolve finds the way to an address, which may take seconds. flowLabel is used if it has none.
func (d *Device) resolve(a abi.Path, flowLabel uint32) (*link.Path, error) {
	state, dest := d.link.State(), a.Dest.Addr()
	if int(a.SourceIndex) >= len(state.Addresses) || !state.Addresses[a.SourceIndex].IP.IsValid() {
		return nil, abi.Refuse(unix.EINVAL, "sgid_index %d is an empty slot of the GID table; pick one that rxe devices lists", a.SourceIndex)
	}
	source := state.Addresses[a.SourceIndex]
	switch {
	case !dest.IsValid() || dest.IsUnspecified():
		return nil, abi.Refuse(unix.EINVAL, "dgid is empty; RoCE needs the peer's GID, which is its IP address")
	case dest.Is4() != source.IP.Is4():
		return nil, abi.Refuse(unix.EINVAL, "dgid %v and the source GID %v are of different IP versions; pick another sgid_index", dest, source.IP)
	}
	flow := wire.Path{Priority: a.ServiceLevel & 7, Dst: dest, TrafficClass: a.TrafficClass, HopLimit: a.HopLimit, FlowLabel: a.FlowLabel}
	if flow.HopLimit <= 1 {
		flow.HopLimit = defaultHopLimit
	}
	if flow.FlowLabel == 0 {
		flow.FlowLabel = flowLabel
	}
	return link.NewPath(d.ctx, d.link, source, flow)
}

// route returns what the kernel knows of the way to an address. It knows nothing of one that is the device's
// own or a group.
func (d *Device) route(source, dest netip.Addr) link.Route {
	if d.link.State().IsLocal(dest) || dest.IsMulticast() {
		return link.Route{}
	}
	return d.link.Route(source, dest)
}

// pathMTU returns the largest path MTU that the link and the route to an address carry.
func (d *Device) pathMTU(source, dest netip.Addr) ib.MTU {
	size := d.link.State().MTU
	return link.PathMTU(min(size, cmp.Or(d.route(source, dest).MTU, size)))
}

// AddAH makes an address handle, by which the client's datagrams name where they go.
func (c *Client) AddAH(h abi.Handle, domain *memory.Domain, a abi.Path) error {
	path, err := c.dev.resolve(a, random32())
	if err != nil {
		return err
	}
	t := &c.addresses
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byHandle == nil {
		t.byHandle = map[abi.Handle]address{}
	}
	t.byHandle[h] = address{domain, path}
	return nil
}

// RemoveAH undoes AddAH.
func (c *Client) RemoveAH(h abi.Handle) {
	t := &c.addresses
	t.mu.Lock()
	path := t.byHandle[h].path
	delete(t.byHandle, h)
	t.mu.Unlock()
	path.Release()
}

// An addressTable lets shards find a client's address handles.
type addressTable struct {
	mu       sync.RWMutex
	byHandle map[abi.Handle]address
}

type address struct {
	domain *memory.Domain
	path   *link.Path
}

// find returns the path of an address handle in a protection domain, or nil.
func (t *addressTable) find(h abi.Handle, domain *memory.Domain) *link.Path {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if a := t.byHandle[h]; a.domain == domain {
		return a.path
	}
	return nil
}
