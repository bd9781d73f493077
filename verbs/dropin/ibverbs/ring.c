// Mapping the rings that the daemon makes.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "internal.h"

size_t ring_end(const struct rxed_ring_layout *layout)
{
	return layout->offset + RING_HEADER_SIZE + (size_t)layout->slots * layout->stride;
}

struct ring ring_in(const struct mapping *mapping, const struct rxed_ring_layout *layout)
{
	if (!layout->slots)
		return (struct ring){0};
	void *shared = (char *)mapping->start + layout->offset;
	return (struct ring){.shared = shared, .slots = layout->slots, .stride = layout->stride};
}

// Takes over the descriptor.
int map_shared(struct mapping *mapping, int fd, size_t size)
{
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	syscall(SYS_close, fd); // A resize holds a lock, and the C library's close is a cancellation point.
	if (start == MAP_FAILED)
		return errno;
	*mapping = (struct mapping){start, size};
	return 0;
}

void unmap_shared(struct mapping *mapping)
{
	if (mapping->start)
		munmap(mapping->start, mapping->size);
}

// Puts a CQ or an SRQ on the ring of a reply, and lets go of any that it had.
int move_ring(struct mapping *mapping, struct ring *ring, int fd, const struct rxed_ring_layout *layout)
{
	struct mapping old = *mapping;
	int error = map_shared(mapping, fd, ring_end(layout));
	if (!error) {
		unmap_shared(&old);
		*ring = ring_in(mapping, layout);
	}
	return error;
}

// Ends a resize whose call returned error. If there is a reply, the device has left the old ring,
// even though the new one's descriptor may not have arrived.
int follow_resize(struct mapping *mapping, struct ring *ring, int error, int fd, const struct rxed_queue_reply *reply)
{
	if (!error)
		error = move_ring(mapping, ring, fd, &reply->ring);
	if (error && reply->handle)
		ring->stale = true;
	return error;
}

int refuse_stale(void)
{
	return rxed_refuse(EIO, "a resize moved the queue to memory that could not be mapped; resize it again");
}

// Ends the making of a queue that failed with errno, perhaps after the daemon had done its part.
void *abandon(struct ibv_context *context, uint32_t handle, struct mapping *mapping, void *object)
{
	int error = errno;
	if (handle)
		rxed_release(conn_of(context), handle);
	unmap_shared(mapping);
	return fail(error, object);
}
