// Shared receive queues.
#include "internal.h"

static int describe(struct ibv_context *context, const struct ibv_srq_init_attr_ex *attr,
                    struct rxed_srq_request *request)
{
	enum ibv_srq_type type = attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type : IBV_SRQT_BASIC;
	if (type != IBV_SRQT_BASIC && type != IBV_SRQT_XRC)
		return rxed_refuse(EOPNOTSUPP, "the device has no tag matching");
	uint32_t needed =
		IBV_SRQ_INIT_ATTR_PD | (type == IBV_SRQT_XRC ? IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ : 0);
	if (needed & ~attr->comp_mask || attr->comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED ||
	    (type == IBV_SRQT_XRC && !attr->xrcd))
		return rxed_refuse(EINVAL, "an SRQ needs a protection domain, and for XRC a domain and a CQ");
	*request = (struct rxed_srq_request){
		.pd = HANDLE_ON(context, attr->pd), .depth = attr->attr.max_wr, .sge = larger(attr->attr.max_sge, 1)};
	if (type == IBV_SRQT_XRC) {
		request->xrcd = xrcd_handle_on(context, attr->xrcd);
		request->cq = HANDLE_ON(context, attr->cq);
	}
	return 0;
}

struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	struct rxed_srq_request request;
	struct srq *srq = describe(context, attr, &request) ? NULL : calloc(1, sizeof *srq);
	if (!srq)
		return NULL;
	struct rxed_queue_reply reply = {0};
	int fd;
	if (rxed_create_srq(conn_of(context), &request, &reply, RECEIVE_FD(&fd)) ||
	    map_ring(&srq->mapping, &srq->queue.ring, fd, &reply.ring) ||
	    add_source(context, &srq->source, reply.handle, srq))
		return abandon(context, reply.handle, &srq->mapping, srq);
	srq->verbs = (struct ibv_srq){
		.context = context, .srq_context = attr->srq_context, .pd = attr->pd, .handle = reply.handle};
	srq->number = reply.number;
	pthread_mutex_init(&srq->queue.lock, NULL);
	attr->attr.max_sge = srq->queue.max_sge = request.sge;
	attr->attr.max_wr = reply.ring.slots;
	return &srq->verbs;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex extended = {
		.srq_context = attr->srq_context, .attr = attr->attr, .comp_mask = IBV_SRQ_INIT_ATTR_PD, .pd = pd};
	struct ibv_srq *srq = create_srq_ex(pd->context, &extended);
	attr->attr = extended.attr;
	return srq;
}

int get_srq_num(struct ibv_srq *verbs, uint32_t *number)
{
	*number = ((struct srq *)verbs)->number;
	return *number ? 0 : rxed_refuse(EOPNOTSUPP, "only an SRQ for XRC has a number");
}

static int resize(struct srq *srq, uint32_t *depth)
{
	struct work_queue *queue = &srq->queue;
	struct rxed_resize_request request = {srq->verbs.handle, *depth};
	lock_queue(srq->verbs.context, &queue->lock);
	int error = resize_ring(conn_of(srq->verbs.context), rxed_resize_srq, request, RXED_MAX_QUEUE_DEPTH,
	                        &srq->mapping, &queue->ring);
	if (!error) {
		queue->head = load_head(&queue->ring);
		*depth = queue->ring.slots;
	}
	unlock_queue(srq->verbs.context, &queue->lock);
	return error;
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return errno = EINVAL;
	if (mask & IBV_SRQ_MAX_WR && resize((struct srq *)srq, &attr->max_wr))
		return errno;
	if (mask & IBV_SRQ_LIMIT)
		return rxed_arm_srq(conn_of(srq->context), &(struct rxed_srq_limit){srq->handle, attr->srq_limit},
		                    NULL);
	return 0;
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	struct work_queue *queue = &((struct srq *)srq)->queue;
	struct rxed_srq_limit reply;
	if (rxed_query_srq(conn_of(srq->context), &(struct rxed_object){srq->handle}, &reply, NULL))
		return errno;
	pthread_mutex_lock(&queue->lock);
	*attr = (struct ibv_srq_attr){.max_wr = queue->ring.slots, .max_sge = queue->max_sge, .srq_limit = reply.limit};
	pthread_mutex_unlock(&queue->lock);
	return 0;
}

int ibv_destroy_srq(struct ibv_srq *verbs)
{
	struct srq *srq = (struct srq *)verbs;
	if (destroy_source(verbs->context, &srq->source, verbs->handle))
		return errno;
	unmap_shared(&srq->mapping);
	free(srq);
	return 0;
}
