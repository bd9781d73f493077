// The client's view of a ring in shared memory.
//
// The device changes a ring at any time, so two reads of one word may differ. Only the functions here
// touch a ring's header. Each load is a call that reads once: keep its result, check that, and use that.
#pragma once

#include "abi/abi.h"

struct ring {
	void *shared; // The header and the slots. NULL if there is no such ring.
	uint32_t slots, stride;
};

enum { RING_HEADER_SIZE = sizeof(struct rxed_ring_header) };

static inline struct rxed_ring_header *ring_header(const struct ring *ring)
{
	return ring->shared;
}

static inline uint32_t load_tail(const struct ring *ring)
{
	return atomic_load_explicit(&ring_header(ring)->tail, memory_order_acquire);
}

static inline uint32_t load_head(const struct ring *ring)
{
	return atomic_load_explicit(&ring_header(ring)->head, memory_order_acquire);
}

// Returns the state of a send queue's QP, or whether a CQ has overflowed.
static inline uint32_t load_state(const struct ring *ring)
{
	return atomic_load(&ring_header(ring)->state);
}

// This is a full barrier: the doorbell and the state are read after it.
static inline void publish_tail(struct ring *ring, uint32_t tail)
{
	atomic_store(&ring_header(ring)->tail, tail);
}

static inline void publish_head(struct ring *ring, uint32_t head)
{
	atomic_store_explicit(&ring_header(ring)->head, head, memory_order_release);
}

// Asks for a CQ's event, without narrowing an earlier request.
static inline void arm_ring(struct ring *ring, bool solicited_only)
{
	uint32_t disarmed = 0;
	if (solicited_only)
		atomic_compare_exchange_strong(&ring_header(ring)->armed, &disarmed, RXED_ARMED_SOLICITED);
	else
		atomic_store(&ring_header(ring)->armed, RXED_ARMED_ANY);
}

// Returns a slot to write to.
static inline void *slot_of(const struct ring *ring, uint32_t index)
{
	return (char *)ring->shared + RING_HEADER_SIZE + (size_t)(index & (ring->slots - 1)) * ring->stride;
}

// Returns a copy, which stays as it is when the device uses the slot again.
static inline struct rxed_cq_entry load_completion(const struct ring *ring, uint32_t index)
{
	struct rxed_cq_entry entry = *(const struct rxed_cq_entry *)slot_of(ring, index);
	atomic_signal_fence(memory_order_seq_cst); // The compiler must not read the slot in place of the copy.
	return entry;
}

#pragma GCC poison rxed_ring_header ring_header
