package nic

import (
	"math"
	"math/bits"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

// An object is something that a client has a handle for.
type object interface {
	base() *header
	// release frees it. The device is locked.
	release(s *session)
}

// A header is what all objects have. The device's lock guards it.
type header struct {
	kind   resource
	handle abi.Handle
	cost   cost
	users  int       // How many objects need this one.
	uses   []*header // Those that this one needs.
}

func (h *header) base() *header { return h }

// use records that h needs other objects, which cannot be destroyed before it.
func (h *header) use(others ...object) {
	for _, o := range others {
		o.base().users++
		h.uses = append(h.uses, o.base())
	}
}

func (h *header) dropUses() {
	for _, used := range h.uses {
		used.users--
	}
	h.uses = nil
}

// create charges the client for a new object and its memory, gives it a handle, and calls build.
// If that fails, it undoes all this.
func (s *session) create(o object, kind resource, memory int, build func() error) error {
	if s.lastHandle == math.MaxUint32 {
		return abi.Refuse(unix.ENOMEM, "this connection has used all its handles; open the device again")
	}
	s.lastHandle++
	h := o.base()
	h.kind, h.handle = kind, s.lastHandle
	h.cost[kind], h.cost[resourceMemory] = 1, int64(memory)
	h.cost[resourceAddressSpace], h.cost[resourceHeap] = wholePages(memory), heapFor(kind, memory)
	if memory > 0 {
		h.cost[resourceMappings] = 1
	}
	if kind == resourceChannels || kind == resourceXRCDs {
		h.cost[resourceDescriptors] = 1
	}
	if err := s.account.charge(h.cost); err != nil {
		return err
	}
	if err := build(); err != nil {
		h.dropUses()
		s.account.refund(h.cost)
		return err
	}
	s.objects[h.handle] = o
	return nil
}

// recharge changes the memory that an object is charged for.
func (s *session) recharge(h *header, memory int) error {
	return s.surcharge(h, cost{
		resourceMemory:       int64(memory) - h.cost[resourceMemory],
		resourceAddressSpace: wholePages(memory) - h.cost[resourceAddressSpace],
	})
}

// surcharge adds to what an object is charged for, until it is destroyed.
func (s *session) surcharge(h *header, more cost) error {
	if err := s.account.charge(more); err != nil {
		return err
	}
	for r, n := range more {
		h.cost[r] += n
	}
	return nil
}

// lookup returns the session's object with a handle. role is for the error.
func lookup[T object](s *session, h abi.Handle, role string) (T, error) {
	o, ok := s.objects[h].(T)
	if !ok {
		return o, abi.Refuse(unix.EINVAL, "the %s is missing, destroyed or of another connection; pass one made on this device", role)
	}
	return o, nil
}

func (s *session) destroy(r abi.Object) (abi.Empty, error) {
	o, err := lookup[object](s, r.Handle, "object")
	if err != nil {
		return abi.Empty{}, err
	}
	if m, ok := o.(*mr); ok {
		err = s.dev.keys.revokeUnlessBound(m)
	}
	if n := o.base().users; n > 0 {
		err = abi.Refuse(unix.EBUSY, "it is in use by %d other objects or multicast groups; destroy or detach those first", n)
	}
	if err == nil {
		s.remove(o)
	}
	return abi.Empty{}, err
}

func (s *session) remove(o object) {
	h := o.base()
	delete(s.objects, h.handle)
	o.release(s)
	s.events.forget(h.handle)
	h.dropUses()
	s.account.refund(h.cost)
}

// A pd is a protection domain. It is nothing but an identity.
type pd struct{ header }

func (*pd) release(*session) {}

func (s *session) allocPD(abi.Empty) (abi.Object, error) {
	p := &pd{}
	err := s.create(p, resourcePDs, 0, func() error { return nil })
	return abi.Object{Handle: p.handle}, err
}

// A bound is a limit on one number of a request.
type bound struct {
	name         string
	value, limit uint32
}

func checkBounds(bounds ...bound) error {
	for _, b := range bounds {
		if b.value > b.limit {
			return abi.Refuse(unix.EINVAL, "%s is %d; ask for at most %d", b.name, b.value, b.limit)
		}
	}
	return nil
}

// ringLayout returns a ring with room for depth entries of the given size, on cache lines.
func ringLayout(offset int, depth, entrySize uint32) abi.RingLayout {
	stride := uint32(1) << bits.Len32(entrySize-1)
	if entrySize > 64 {
		stride = (entrySize + 63) &^ 63
	}
	return abi.RingLayout{Offset: uint32(offset+63) &^ 63, Slots: 1 << bits.Len32(max(depth, 1)-1), Stride: stride}
}

// A numberPool hands out small numbers, the freed ones first.
type numberPool struct {
	free []uint32
	next uint32
}

func (p *numberPool) get(limit uint32) (uint32, bool) {
	if last := len(p.free) - 1; last >= 0 {
		n := p.free[last]
		p.free = p.free[:last]
		return n, true
	}
	if p.next == limit {
		return 0, false
	}
	p.next++
	return p.next - 1, true
}

func (p *numberPool) put(n uint32) { p.free = append(p.free, n) }
