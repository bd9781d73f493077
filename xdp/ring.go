package xdp

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A slot is a chunk address on the fill and completion rings, and a descriptor on the others.
type slot interface{ uint64 | unix.XDPDesc }

// A ring is a queue in memory shared with the kernel, with one producer and one consumer.
// Indices run freely and wrap at 2^32. Atomic access to them orders access to the slots.
type ring[T slot] struct {
	producer, consumer *atomic.Uint32
	flags              *atomic.Uint32 // Written by the kernel.
	slots              []T
	// head is our own index, the producer's or the consumer's. It runs ahead of the shared one
	// during a batch, so that the cache line changes hands only once.
	head uint32
}

func (r *ring[T]) at(index uint32) *T { return &r.slots[index&uint32(len(r.slots)-1)] }

// push adds a slot for the kernel. There is always room, since each ring that we produce for
// can hold every chunk that may be put on it.
func (r *ring[T]) push(value T) {
	*r.at(r.head) = value
	r.head++
}

// publish shows the kernel what was pushed.
func (r *ring[T]) publish() { r.producer.Store(r.head) }

// release gives the slots before head back to the kernel.
func (r *ring[T]) release() { r.consumer.Store(r.head) }

// needsWakeup reports whether the kernel waits for a system call before it looks at the ring.
func (r *ring[T]) needsWakeup() bool { return r.flags.Load()&unix.XDP_RING_NEED_WAKEUP != 0 }
