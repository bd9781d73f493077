// Memory regions. The daemon reaches them by their addresses in this process, so any memory
// will do, and paging on demand only means leaving out the check and the faults at registration.
#include <search.h>
#include <sys/mman.h>
#include <unistd.h>

#include "internal.h"
#include "valgrind.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

// The access flags that the daemon need not know of.
#define HINTS (IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

struct mr {
	struct ibv_mr verbs;
	uint64_t iova;
	unsigned int access;
	LIST_ENTRY(mr) on_demand;
	struct span span;
};

// Brings pages in, which also checks their protection: the daemon's way in would write through
// a read-only page. Before Linux 5.14 all that can be checked is that they are mapped.
static int prefault(uintptr_t address, size_t length, bool write)
{
	if (!length)
		return 0;
	size_t lead = address % getpagesize();
	void *start = (void *)(address - lead);
	int advice = write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
	if (length <= SIZE_MAX - address) {
		if (!madvise(start, lead + length, advice))
			return 0;
		if (madvise(start, 0, advice) && !msync(start, lead + length, MS_ASYNC))
			return 0;
	}
	return rxed_refuse(EFAULT,
	                   "the memory is not mapped with the rights asked for; check address, length and access");
}

// Checks the memory of a region to be, and describes it for the daemon.
static int prepare(const struct mr *mr, struct rxed_mr_request *request)
{
	*request = (struct rxed_mr_request){.addr = (uintptr_t)mr->verbs.addr,
	                                    .length = mr->verbs.length,
	                                    .iova = mr->iova,
	                                    .pd = HANDLE_ON(mr->verbs.context, mr->verbs.pd),
	                                    .access = mr->access & ~HINTS};
	if (mr->access & IBV_ACCESS_ON_DEMAND)
		return 0;
	return prefault(request->addr, request->length, mr->access & IBV_ACCESS_LOCAL_WRITE);
}

static int by_key(const void *a, const void *b)
{
	uint32_t x = ((const struct span *)a)->key, y = ((const struct span *)b)->key;
	return (x > y) - (x < y);
}

// Returns the span of a key, which is empty if it has none.
struct span find_span(struct context *context, uint32_t key)
{
	struct span span = {.key = key};
	pthread_mutex_lock(&context->regions.lock);
	struct span **node = tfind(&span, &context->regions.spans, by_key);
	if (node)
		span = **node;
	pthread_mutex_unlock(&context->regions.lock);
	return span;
}

// Replaces a region's properties, and keeps the spans and the list of regions that are paged on demand.
// A region that is going has no key. One that finds no room among the spans is left to the daemon's copies.
static void update(struct mr *mr, const struct mr *next)
{
	struct context *context = context_of(next->verbs.context);
	struct regions *regions = &context->regions;
	bool has_spans = !context->conn.inherited;
	pthread_mutex_lock(&context->lock);
	lock_queue(next->verbs.context, &regions->lock);
	if (mr->access & IBV_ACCESS_ON_DEMAND)
		LIST_REMOVE(mr, on_demand);
	if (has_spans)
		tdelete(&mr->span, &regions->spans, by_key);
	*mr = *next;
	if (mr->access & IBV_ACCESS_LOCAL_WRITE && mr->verbs.addr) // An implicit region has no address.
		may_be_written(mr->verbs.addr, mr->verbs.length);
	mr->span = (struct span){mr->verbs.lkey, mr->verbs.addr, mr->iova, mr->verbs.length};
	if (has_spans && mr->span.key)
		tsearch(&mr->span, &regions->spans, by_key);
	if (mr->access & IBV_ACCESS_ON_DEMAND)
		LIST_INSERT_HEAD(&context->on_demand, mr, on_demand);
	regions->changes++;
	unlock_queue(next->verbs.context, &regions->lock);
	pthread_mutex_unlock(&context->lock);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	struct mr wanted = {.verbs = {.context = pd->context, .pd = pd, .addr = addr, .length = length},
	                    .iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
	                    .access = access};
	struct rxed_mr_request request;
	struct rxed_key_reply reply;
	struct mr *mr = calloc(1, sizeof *mr);
	if (!mr || prepare(&wanted, &request) || attach_memory(context_of(pd->context)) ||
	    rxed_register_mr(conn_of(pd->context), &request, &reply, NULL))
		return fail(errno, mr);
	wanted.verbs.handle = reply.handle;
	wanted.verbs.lkey = wanted.verbs.rkey = reply.key;
	update(mr, &wanted);
	return &mr->verbs;
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

int ibv_rereg_mr(struct ibv_mr *verbs, int flags, struct ibv_pd *pd, void *addr, size_t length, int access)
{
	struct mr *mr = (struct mr *)verbs, wanted = *mr;
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;
	if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED || (moves && !length) ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))) {
		errno = EINVAL;
		return IBV_REREG_MR_ERR_INPUT;
	}
	if (flags & IBV_REREG_MR_CHANGE_PD)
		wanted.verbs.pd = pd;
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		wanted.access = access;
	if (moves) {
		wanted.verbs.addr = addr;
		wanted.verbs.length = length;
		wanted.iova = (uintptr_t)addr;
	}
	if (wanted.access & IBV_ACCESS_ZERO_BASED)
		wanted.iova = 0;

	struct rxed_reregister_request request = {.mr = verbs->handle, .keep_key = true};
	struct rxed_key_reply reply;
	if (prepare(&wanted, &request.region) || rxed_reregister_mr(conn_of(verbs->context), &request, &reply, NULL))
		return IBV_REREG_MR_ERR_CMD;
	wanted.verbs.lkey = wanted.verbs.rkey = reply.key;
	update(mr, &wanted);
	deliver_all(context_of(verbs->context));
	return 0;
}

int ibv_dereg_mr(struct ibv_mr *verbs)
{
	if (rxed_release(conn_of(verbs->context), verbs->handle))
		return errno;
	deliver_all(context_of(verbs->context));
	update((struct mr *)verbs, &(struct mr){.verbs.context = verbs->context});
	free(verbs);
	return 0;
}

// Finds where a range of a region that is paged on demand is in this process.
static int locate(struct ibv_pd *pd, const struct ibv_sge *range, bool write, uintptr_t *address)
{
	struct context *context = context_of(pd->context);
	struct mr *mr, found = {0};
	pthread_mutex_lock(&context->lock);
	LIST_FOREACH (mr, &context->on_demand, on_demand)
		if (mr->verbs.lkey == range->lkey)
			found = *mr;
	pthread_mutex_unlock(&context->lock);

	uint64_t offset = range->addr - found.iova;
	if (!found.access)
		return rxed_refuse(EINVAL, "the key is not that of a region with IBV_ACCESS_ON_DEMAND");
	if (found.verbs.pd->handle != pd->handle || (write && !(found.access & IBV_ACCESS_LOCAL_WRITE)))
		return rxed_refuse(EPERM, "the region is in another protection domain, or is not writable");
	if (range->addr < found.iova || range->length > found.verbs.length ||
	    offset > found.verbs.length - range->length)
		return rxed_refuse(EFAULT, "the range is outside its region");
	*address = (uintptr_t)found.verbs.addr + offset;
	return 0;
}

int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge *list, uint32_t count)
{
	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return errno = EOPNOTSUPP;
	if (flags & ~IBV_ADVISE_MR_FLAG_FLUSH)
		return errno = EINVAL;
	bool write = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	for (uint32_t i = 0; i < count; i++) {
		uintptr_t address = 0;
		if (locate(pd, &list[i], write, &address))
			return errno;
		// Pages that are present need nothing more, as the daemon has no page table of its own.
		if (advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT && prefault(address, list[i].length, write))
			return errno;
	}
	return 0;
}
