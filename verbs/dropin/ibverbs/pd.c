// Protection domains, and the thread and parent domains that only this library knows of.
#include "internal.h"

struct td {
	struct ibv_td verbs;
	atomic_int parents;
};

// A parent domain has the handle of the protection domain that it wraps.
struct pd {
	struct ibv_pd verbs;
	atomic_int parents;
	struct pd *wrapped;
	struct td *td;
};

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct rxed_object reply;
	struct pd *pd = calloc(1, sizeof *pd);
	if (!pd || rxed_alloc_pd(conn_of(context), &reply, NULL))
		return fail(errno, pd);
	pd->verbs = (struct ibv_pd){context, reply.handle};
	return &pd->verbs;
}

int ibv_dealloc_pd(struct ibv_pd *verbs)
{
	struct pd *pd = (struct pd *)verbs;
	if (pd->parents)
		return rxed_refuse(EBUSY, "a parent domain wraps the protection domain; free that first");
	if (pd->wrapped)
		pd->wrapped->parents--;
	else if (rxed_release(conn_of(verbs->context), verbs->handle))
		return errno;
	if (pd->td)
		pd->td->parents--;
	free(pd);
	return 0;
}

// A thread domain only permits leaving out locks, which cost little without contention.
struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	if (attr->comp_mask)
		return fail(EINVAL, NULL);
	struct td *td = calloc(1, sizeof *td);
	if (td)
		td->verbs.context = context;
	return (struct ibv_td *)td;
}

int dealloc_td(struct ibv_td *td)
{
	if (((struct td *)td)->parents)
		return rxed_refuse(EBUSY, "a parent domain uses the thread domain; free that first");
	free(td);
	return 0;
}

// The domain's allocator is never called, since the daemon makes the memory of all queues.
struct ibv_pd *alloc_parent_domain(struct ibv_context *context, struct ibv_parent_domain_init_attr *attr)
{
	const uint32_t known = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
	if (!attr->pd || attr->pd->context != context || attr->comp_mask & ~known)
		return fail(EINVAL, NULL);
	struct pd *pd = malloc(sizeof *pd);
	if (!pd)
		return NULL;
	*pd = (struct pd){.verbs = *attr->pd, .wrapped = (struct pd *)attr->pd, .td = (struct td *)attr->td};
	pd->wrapped->parents++;
	if (pd->td)
		pd->td->parents++;
	return &pd->verbs;
}
