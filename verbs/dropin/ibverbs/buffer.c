// Buffers that the library allocates, and the registration that takes its arguments in a structure.
#include <sys/mman.h>

#include "internal.h"

struct buffer {
	struct ibv_pd *pd;
	void *start;
	size_t size;
};

void *alloc_buffer(struct ibv_pd *pd, size_t size, struct buffer **made)
{
	struct buffer *buffer = malloc(sizeof *buffer);
	if (!buffer)
		return NULL;
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (start == MAP_FAILED)
		return fail(errno, buffer);
	*buffer = (struct buffer){pd, start, size};
	*made = buffer;
	return start;
}

void free_buffer(struct buffer *buffer)
{
	if (buffer)
		munmap(buffer->start, buffer->size);
	free(buffer);
}

static bool holds(const struct buffer *buffer, const struct ibv_pd *pd, const void *addr, size_t length)
{
	size_t offset = buffer ? (uintptr_t)addr - (uintptr_t)buffer->start : 0;
	return buffer && buffer->pd == pd && offset <= buffer->size && length <= buffer->size - offset;
}

struct ibv_mr *register_extended(struct ibv_pd *pd, struct registration *attr)
{
	uint64_t mask = attr->comp_mask;
	if (mask & REGISTER_ADDR && mask & (REGISTER_FD | REGISTER_FD_OFFSET))
		return fail(rxed_refuse(EINVAL, "a region has an address or a descriptor; give only one"), NULL);
	if (mask & ~(uint64_t)(REGISTER_IOVA | REGISTER_ADDR | REGISTER_BUFFER))
		return fail(rxed_refuse(EOPNOTSUPP, "the device has no dma-buf or DMA handles; give an address"), NULL);
	if (!(mask & REGISTER_ADDR))
		return fail(rxed_refuse(EINVAL, "the region has no address; set IBV_REG_MR_MASK_ADDR"), NULL);
	if (mask & REGISTER_BUFFER && !holds(attr->buffer, pd, attr->addr, attr->length))
		return fail(rxed_refuse(EINVAL, "the range is outside the buffer, or that is of another domain"), NULL);
	uint64_t iova = mask & REGISTER_IOVA ? attr->iova : (uintptr_t)attr->addr;
	return ibv_reg_mr_iova2(pd, attr->addr, attr->length, iova, attr->access);
}

struct ibv_mr *register_buffer(struct ibv_pd *pd, struct buffer *buffer, void *addr, size_t length, int access)
{
	return register_extended(pd, &(struct registration){.length = length,
	                                                    .access = access,
	                                                    .comp_mask = REGISTER_ADDR | REGISTER_BUFFER,
	                                                    .addr = addr,
	                                                    .buffer = buffer});
}
