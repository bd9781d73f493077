// Making and destroying queue pairs.
#include "internal.h"

// A slot has room for this much inline data whatever a program asks for.
#define MIN_INLINE 64
// And for this much of a region, which the library copies there itself.
#define MIN_COPIED 256

static int check_extensions(const struct ibv_qp_init_attr_ex *attr)
{
	uint32_t mask = attr->comp_mask;
	const uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
	                       IBV_QP_INIT_ATTR_MAX_TSO_HEADER | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	if (mask & ~known || (mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && attr->create_flags) ||
	    (mask & IBV_QP_INIT_ATTR_MAX_TSO_HEADER && attr->max_tso_header))
		return rxed_refuse(EOPNOTSUPP, "the device has no creation flags, segmentation or receive hashing");
	return mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? check_send_ops(attr->qp_type, attr->send_ops_flags) : 0;
}

// Returns a QP with the attributes that apply to its type. The others may hold anything.
static struct qp *new_qp(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	struct qp *qp = calloc(1, sizeof *qp);
	if (!qp)
		return NULL;
	qp->verbs = (struct ibv_qp){.context = context, .qp_context = attr->qp_context, .qp_type = attr->qp_type};
	pthread_mutex_init(&qp->send.lock, NULL);
	pthread_mutex_init(&qp->recv.lock, NULL);
	if (attr->qp_type == IBV_QPT_XRC_RECV)
		return qp;

	qp->verbs.pd = attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL;
	qp->verbs.send_cq = attr->send_cq;
	qp->signal_all = attr->sq_sig_all;
	qp->cap.max_send_sge = qp->send.max_sge = larger(attr->cap.max_send_sge, 1);
	qp->cap.max_inline_data = larger(attr->cap.max_inline_data, MIN_INLINE);
	bool may_copy = context_of(context)->features & RXED_FEATURE_COPIES;
	qp->copier.limit = larger(qp->cap.max_inline_data, may_copy ? MIN_COPIED : 0);
	if (attr->qp_type == IBV_QPT_XRC_SEND)
		return qp;

	qp->verbs.recv_cq = attr->recv_cq;
	qp->verbs.srq = attr->srq;
	if (!attr->srq)
		qp->cap.max_recv_sge = qp->recv.max_sge = larger(attr->cap.max_recv_sge, 1);
	return qp;
}

static struct rxed_qp_request describe(const struct qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_context *context = qp->verbs.context;
	bool has_domain = attr->qp_type == IBV_QPT_XRC_RECV && attr->comp_mask & IBV_QP_INIT_ATTR_XRCD;
	return (struct rxed_qp_request){.pd = HANDLE_ON(context, qp->verbs.pd),
	                                .send_cq = HANDLE_ON(context, qp->verbs.send_cq),
	                                .recv_cq = HANDLE_ON(context, qp->verbs.recv_cq),
	                                .srq = HANDLE_ON(context, qp->verbs.srq),
	                                .xrcd = has_domain ? xrcd_handle_on(context, attr->xrcd) : 0,
	                                .send_depth = attr->cap.max_send_wr,
	                                .recv_depth = attr->cap.max_recv_wr,
	                                .send_sge = qp->cap.max_send_sge,
	                                .recv_sge = qp->cap.max_recv_sge,
	                                .inline_size = qp->copier.limit,
	                                .type = smaller(attr->qp_type, UINT8_MAX),
	                                .signal_all = qp->signal_all};
}

static int map_queues(struct qp *qp, int fd, const struct rxed_qp_reply *reply)
{
	if (!reply->send.slots)
		return 0;
	if (map_shared(&qp->mapping, fd, larger(ring_end(&reply->send), ring_end(&reply->recv))))
		return errno;
	qp->send.ring = ring_in(&qp->mapping, &reply->send);
	qp->recv.ring = ring_in(&qp->mapping, &reply->recv);
	qp->cap.max_send_wr = reply->send.slots;
	qp->cap.max_recv_wr = reply->recv.slots;
	qp->worker = reply->worker;
	qp->doorbell = reply->doorbell;
	return 0;
}

struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct qp *qp = check_extensions(attr) ? NULL : new_qp(context, attr);
	if (!qp)
		return NULL;
	struct rxed_qp_request request = describe(qp, attr);
	struct rxed_qp_reply reply = {0};
	int fd = -1;
	if (rxed_create_qp(conn_of(context), &request, &reply, RECEIVE_FD(&fd)) || map_queues(qp, fd, &reply) ||
	    add_source(context, &qp->source, reply.handle, qp))
		return abandon(context, reply.handle, &qp->mapping, qp);
	qp->verbs.handle = reply.handle;
	qp->verbs.qp_num = reply.qpn;
	qp->is_extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	if (qp->is_extended)
		add_extended_posting(&qp->extended);
	watch_datagrams(qp);
	attr->cap = qp->cap;
	return &qp->verbs;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex extended = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
	memcpy(&extended, attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	struct ibv_qp *qp = create_qp_ex(pd->context, &extended);
	attr->cap = extended.cap;
	return qp;
}

// Opens an XRC target that another process has made.
struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	const uint32_t needed = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	if ((attr->comp_mask & ~IBV_QP_OPEN_ATTR_CONTEXT) != needed || attr->qp_type != IBV_QPT_XRC_RECV)
		return fail(rxed_refuse(EINVAL, "only an XRC target can be opened; give its number, domain and type"),
		            NULL);
	void *qp_context = attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL;
	struct qp *qp =
		new_qp(context, &(struct ibv_qp_init_attr_ex){.qp_context = qp_context, .qp_type = attr->qp_type});
	if (!qp)
		return NULL;
	struct rxed_open_qp_request request = {xrcd_handle_on(context, attr->xrcd), attr->qp_num};
	struct rxed_object reply = {0};
	if (rxed_open_qp(conn_of(context), &request, &reply, NULL) ||
	    add_source(context, &qp->source, reply.handle, qp))
		return abandon(context, reply.handle, &qp->mapping, qp);
	qp->verbs.handle = reply.handle;
	qp->verbs.qp_num = attr->qp_num;
	qp->verbs.state = IBV_QPS_UNKNOWN;
	return &qp->verbs;
}

int ibv_destroy_qp(struct ibv_qp *verbs)
{
	struct qp *qp = (struct qp *)verbs;
	linger_on_qp(qp);
	if (destroy_source(verbs->context, &qp->source, verbs->handle))
		return errno;
	unwatch_datagrams(qp);
	discard_completions(verbs);
	release_lane(qp);
	unmap_shared(&qp->mapping);
	free(qp);
	return 0;
}

static struct rxed_multicast_request membership(const struct ibv_qp *qp, const union ibv_gid *group)
{
	struct rxed_multicast_request request = {.qp = qp->handle};
	memcpy(request.group, group, sizeof request.group);
	return request;
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *group, uint16_t lid)
{
	(void)lid;
	struct rxed_multicast_request request = membership(qp, group);
	return rxed_attach_multicast(conn_of(qp->context), &request, NULL);
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *group, uint16_t lid)
{
	(void)lid;
	struct rxed_multicast_request request = membership(qp, group);
	return rxed_detach_multicast(conn_of(qp->context), &request, NULL);
}
