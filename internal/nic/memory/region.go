package memory

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

const regionAccess = ib.AccessLocalWrite | ib.AccessRemote | ib.AccessBindWindow | ib.AccessZeroBased | abi.AccessAliased

// A Backing is where the bytes of a region are: in a mapping, or else in the address space of a
// process, or if that is nil too, in that of this process.
type Backing struct {
	Mapping []byte
	Process *Process
}

// A Spec describes a region.
type Spec struct {
	Backing
	Domain       *Domain
	Addr, Length uint64 // In the backing.
	IOVA         uint64 // The address that work requests use for its first byte.
	Access       ib.Access
}

// A Region is a memory region.
type Region struct {
	usage
	grant   *grant
	windows int // How many are bound to it.
}

// newGrant checks the description of a region. The grant has no key yet.
func (r *Region) newGrant(s Spec) (*grant, error) {
	if s.Access&ib.AccessZeroBased != 0 {
		s.IOVA = 0
	}
	switch {
	case s.Access&^regionAccess != 0:
		return nil, abi.Refuse(unix.EINVAL, "the access flags %#x are unknown; leave them out", uint32(s.Access&^regionAccess))
	case s.Access&(ib.AccessRemoteWrite|ib.AccessRemoteAtomic) != 0 && s.Access&ib.AccessLocalWrite == 0:
		return nil, abi.Refuse(unix.EINVAL, "remote write and atomic access need local write access; add it")
	case s.Length > math.MaxUint64-max(s.Addr, s.IOVA), s.Mapping != nil && s.Addr+s.Length > uint64(len(s.Mapping)):
		return nil, abi.Refuse(unix.EINVAL, "the region runs past the end of its memory; check address and length")
	}
	g := &grant{access: s.Access, domain: s.Domain, iova: s.IOVA, length: s.Length, start: s.Addr, region: r}
	switch {
	case s.Mapping != nil:
		g.direct = s.Mapping[s.Addr : s.Addr+s.Length]
	case s.Process != nil:
		g.process = s.Process
	default:
		g.direct = abi.BytesAt(s.Addr, int(s.Length))
	}
	return g, nil
}

// Register makes a region, and returns it with its key.
func (t *Table) Register(s Spec) (*Region, ib.Key, error) {
	r := &Region{}
	g, err := r.newGrant(s)
	if err != nil {
		return nil, 0, err
	}
	r.grant = g
	if err := t.add(g); err != nil {
		return nil, 0, err
	}
	return r, g.key, nil
}

// Reregister gives a region that no window is bound to a new description, and returns its key. The
// caller then waits for the region's users.
func (t *Table) Reregister(r *Region, s Spec, keepKey bool) (ib.Key, error) {
	next, err := r.newGrant(s)
	if err != nil {
		return 0, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.revoke(r); err != nil {
		return 0, err
	}
	if keepKey {
		next.key = r.grant.key
	}
	t.insert(next)
	r.grant = next
	return next.key, nil
}

// Deregister revokes the key of a region that no window is bound to. The caller then waits for the
// region's users.
func (t *Table) Deregister(r *Region) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.revoke(r)
}

func (t *Table) revoke(r *Region) error {
	if r.windows > 0 {
		return abi.Refuse(unix.EBUSY, "%d memory windows are bound to the region; invalidate or destroy those first", r.windows)
	}
	r.grant.revoked.Store(true)
	delete(t.grants, indexOf(r.grant.key))
	return nil
}
