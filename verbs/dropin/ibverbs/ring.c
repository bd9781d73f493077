// Mapping rings, and moving a queue to a new one.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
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

// A resize holds a lock, and the C library's close is a cancellation point.
static void close_quietly(int fd)
{
	int error = errno;
	if (fd >= 0)
		syscall(SYS_close, fd);
	errno = error;
}

static int map(struct mapping *mapping, int fd, size_t size)
{
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (start == MAP_FAILED)
		return errno;
	*mapping = (struct mapping){start, size};
	return 0;
}

// Takes over the descriptor.
int map_shared(struct mapping *mapping, int fd, size_t size)
{
	int error = map(mapping, fd, size);
	close_quietly(fd);
	return error;
}

void unmap_shared(struct mapping *mapping)
{
	if (mapping->start)
		munmap(mapping->start, mapping->size);
}

// Puts a CQ or an SRQ on the ring of a reply. It takes over the descriptor.
int map_ring(struct mapping *mapping, struct ring *ring, int fd, const struct rxed_ring_layout *layout)
{
	int error = map_shared(mapping, fd, ring_end(layout));
	if (!error)
		*ring = ring_in(mapping, layout);
	return error;
}

// Makes and maps memory for the daemon to share. It makes none, without an error, if the size would raise SIGXFSZ.
int make_shared(struct mapping *mapping, int *fd, size_t size)
{
	struct rlimit limit;
	if (!getrlimit(RLIMIT_FSIZE, &limit) && size > limit.rlim_cur)
		return 0;
	*fd = memfd_create("rxed-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (*fd < 0 || ftruncate(*fd, size) || fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK) || map(mapping, *fd, size))
		return rxed_refuse(errno, "cannot make the new ring; raise the limit on open files or on address space");
	return 0;
}

// If this makes no ring, the daemon does.
static int make_ring(struct mapping *mapping, int *fd, uint32_t depth, uint32_t stride)
{
	struct rxed_ring_layout layout = {.slots = 1, .stride = stride};
	while (layout.slots < depth)
		layout.slots *= 2;
	return make_shared(mapping, fd, ring_end(&layout));
}

// Moves a locked CQ or SRQ to a new ring. That is mapped before the device is asked, so a failure changes nothing.
int resize_ring(struct rxed_conn *conn, resize_call *call, struct rxed_resize_request request, uint32_t max_depth,
                struct mapping *mapping, struct ring *ring)
{
	struct mapping next = {0};
	struct rxed_queue_reply reply = {0};
	int offered = -1, returned = -1, error = 0;
	if (request.depth && request.depth <= max_depth) // The device says what is wrong with any other.
		error = make_ring(&next, &offered, request.depth, ring->stride);
	if (!error)
		error = call(conn, &request, &reply, &(struct rxed_fds){offered < 0 ? NULL : &offered, &returned, 1});
	close_quietly(offered);
	if (error || returned >= 0)
		unmap_shared(&next);
	if (returned >= 0) // The daemon has made the ring, as an old one always does.
		error = map_shared(&next, returned, ring_end(&reply.ring));
	if (error && reply.handle) { // The device has moved to a ring that is out of reach, so it is lost.
		shutdown(conn->fd, SHUT_WR);
		conn->lost = true;
	}
	if (error)
		return errno = error;
	unmap_shared(mapping);
	*mapping = next;
	*ring = ring_in(mapping, &reply.ring);
	return 0;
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
