// Making, resizing and destroying completion queues.
#include "internal.h"

#define KNOWN_FIELDS                                                                                                   \
	(IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *cq_context, struct ibv_comp_channel *channel,
                             int vector)
{
	if (vector < 0 || vector >= context->num_comp_vectors)
		return fail(rxed_refuse(EINVAL, "there is no such completion vector; see num_comp_vectors"), NULL);
	if (channel && channel->context != context)
		return fail(rxed_refuse(EINVAL, "the completion channel is of another context"), NULL);
	struct cq *cq = calloc(1, sizeof *cq);
	if (!cq)
		return NULL;
	struct rxed_cq_request request = {.depth = depth, .channel = channel ? ((struct channel *)channel)->handle : 0};
	struct rxed_queue_reply reply = {0};
	int fd;
	if (rxed_create_cq(conn_of(context), &request, &reply, RECEIVE_FD(&fd)) ||
	    map_ring(&cq->mapping, &cq->ring, fd, &reply.ring) || add_source(context, &cq->source, reply.handle, cq))
		return abandon(context, reply.handle, &cq->mapping, cq);
	cq->verbs = (struct ibv_cq){.context = context,
	                            .channel = channel,
	                            .cq_context = cq_context,
	                            .handle = reply.handle,
	                            .cqe = cq->ring.slots};
	pthread_mutex_init(&cq->arming, NULL);
	pthread_mutex_init(&cq->lock, NULL);
	return &cq->verbs;
}

struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	if (attr->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD))
		return fail(EINVAL, NULL);
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	if (attr->wc_flags & ~(uint64_t)KNOWN_FIELDS || flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED)
		return fail(rxed_refuse(EOPNOTSUPP, "a CQ has no VLAN or tag fields, and cannot ignore overruns"),
		            NULL);
	struct cq *cq =
		(struct cq *)ibv_create_cq(context, attr->cqe, attr->cq_context, attr->channel, attr->comp_vector);
	if (!cq)
		return NULL;
	add_extended_polling(&cq->extended);
	return &cq->extended;
}

int ibv_resize_cq(struct ibv_cq *verbs, int depth)
{
	struct cq *cq = (struct cq *)verbs;
	struct rxed_resize_request request = {verbs->handle, depth};
	lock_queue(verbs->context, &cq->lock);
	lock_queue(verbs->context, &cq->arming);
	int error = resize_ring(conn_of(verbs->context), rxed_resize_cq, request, RXED_MAX_CQ_DEPTH, &cq->mapping,
	                        &cq->ring);
	verbs->cqe = cq->ring.slots;
	unlock_queue(verbs->context, &cq->arming);
	unlock_queue(verbs->context, &cq->lock);
	return error;
}

int ibv_destroy_cq(struct ibv_cq *verbs)
{
	struct cq *cq = (struct cq *)verbs;
	if (destroy_source(verbs->context, &cq->source, verbs->handle))
		return errno;
	unmap_shared(&cq->mapping);
	if (!conn_of(verbs->context)->inherited) // The fork may have come in the middle of a change.
		backlog_clear(&cq->backlog);
	free(cq);
	return 0;
}
