package control

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic/queue"
)

// An object is something that a client has a handle for.
type object interface {
	base() *header
	// release frees it, unless it returns an error.
	release(s *session) error
}

// A header is what all objects have.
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
	s.dev.count(h.cost, 1)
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
	s.dev.count(more, 1)
	for r, n := range more {
		h.cost[r] += n
	}
	return nil
}

// lookup returns the session's object with a handle. role is for the error.
func lookup[T object](s *session, h abi.Handle, role string) (T, error) {
	o, ok := s.objects[h].(T)
	if !ok {
		errno := unix.EINVAL
		if s.staleIsENOENT && h != 0 {
			errno = unix.ENOENT
		}
		return o, abi.Refuse(errno, "the %s is missing, destroyed or of another connection; pass one made on this device", role)
	}
	return o, nil
}

func (s *session) destroy(r abi.Object) (abi.Empty, error) {
	o, err := lookup[object](s, r.Handle, "object")
	if err != nil {
		return abi.Empty{}, err
	}
	if n := o.base().users; n > 0 {
		return abi.Empty{}, abi.Refuse(unix.EBUSY, "it is in use by %d other objects or multicast groups; destroy or detach those first", n)
	}
	return abi.Empty{}, s.remove(o)
}

func (s *session) remove(o object) error {
	if err := o.release(s); err != nil {
		return err
	}
	h := o.base()
	delete(s.objects, h.handle)
	s.client.Events.Forget(h.handle)
	h.dropUses()
	s.dev.count(h.cost, -1)
	s.account.refund(h.cost)
	return nil
}

// subscriber returns where the asynchronous events of an object go.
func (s *session) subscriber(h *header) queue.Subscriber {
	return queue.Subscriber{Channel: s.client.Events, Handle: h.handle}
}
