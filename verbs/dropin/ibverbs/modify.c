// Setting and reading the attributes of a queue pair. The daemon checks them.
#include "internal.h"

#define QP_RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

// Narrows an enumeration so that a value out of range stays so.
static uint8_t narrow(unsigned int value)
{
	return smaller(value, UINT8_MAX);
}

static struct rxed_qp_attr to_device(const struct ibv_qp_attr *attr)
{
	bool valid_mtu = attr->path_mtu >= IBV_MTU_256 && attr->path_mtu <= IBV_MTU_4096;
	return (struct rxed_qp_attr){.access = attr->qp_access_flags & QP_RIGHTS,
	                             .mtu = valid_mtu ? 128 << attr->path_mtu : 0,
	                             .dest_qp = attr->dest_qp_num,
	                             .send_psn = attr->sq_psn & RXED_IB_MASK24,
	                             .recv_psn = attr->rq_psn & RXED_IB_MASK24,
	                             .qkey = attr->qkey,
	                             .pkey_index = attr->pkey_index,
	                             .port = attr->port_num,
	                             .state = narrow(attr->qp_state),
	                             .current_state = narrow(attr->cur_qp_state),
	                             .timeout = attr->timeout,
	                             .retry_count = attr->retry_cnt,
	                             .rnr_retry = attr->rnr_retry,
	                             .min_rnr_timer = attr->min_rnr_timer,
	                             .max_reads = attr->max_rd_atomic,
	                             .max_peer_reads = attr->max_dest_rd_atomic,
	                             .notify_drained = attr->en_sqd_async_notify};
}

struct ibv_qp_attr rxed_qp_attr_to_verbs(const struct rxed_qp_attr *attr)
{
	return (struct ibv_qp_attr){.ah_attr = attr_from_path(&attr->path),
	                            .qp_access_flags = attr->access,
	                            .path_mtu = mtu_from_bytes(attr->mtu),
	                            .dest_qp_num = attr->dest_qp,
	                            .sq_psn = attr->send_psn,
	                            .rq_psn = attr->recv_psn,
	                            .qkey = attr->qkey,
	                            .pkey_index = attr->pkey_index,
	                            .port_num = attr->port,
	                            .qp_state = attr->state,
	                            .cur_qp_state = attr->current_state,
	                            .timeout = attr->timeout,
	                            .retry_cnt = attr->retry_count,
	                            .rnr_retry = attr->rnr_retry,
	                            .min_rnr_timer = attr->min_rnr_timer,
	                            .max_rd_atomic = attr->max_reads,
	                            .max_dest_rd_atomic = attr->max_peer_reads,
	                            .en_sqd_async_notify = attr->notify_drained,
	                            .sq_draining = attr->draining};
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (mask & (IBV_QP_ALT_PATH | IBV_QP_CAP | IBV_QP_RATE_LIMIT))
		return rxed_refuse(EOPNOTSUPP, "a QP has no alternate path or rate limit, and cannot be resized");
	struct rxed_modify_request request = {.qp = qp->handle, .mask = mask, .attr = to_device(attr)};
	if ((mask & IBV_QP_AV && path_from_attr(&request.attr.path, &attr->ah_attr)) ||
	    rxed_modify_qp(conn_of(qp->context), &request, NULL))
		return errno;
	if (mask & IBV_QP_STATE)
		qp->state = attr->qp_state;
	if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET) {
		deliver_all(context_of(qp->context));
		discard_completions(qp);
	}
	return 0;
}

int ibv_query_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init_attr)
{
	struct qp *qp = (struct qp *)verbs;
	struct rxed_qp_attr reply;
	if (rxed_query_qp(conn_of(verbs->context), &(struct rxed_object){verbs->handle}, &reply, NULL))
		return errno;
	*attr = rxed_qp_attr_to_verbs(&reply);
	attr->cap = qp->cap;
	*init_attr = (struct ibv_qp_init_attr){.qp_context = verbs->qp_context,
	                                       .send_cq = verbs->send_cq,
	                                       .recv_cq = verbs->recv_cq,
	                                       .srq = verbs->srq,
	                                       .cap = qp->cap,
	                                       .qp_type = verbs->qp_type,
	                                       .sq_sig_all = qp->signal_all};
	if (mask & IBV_QP_STATE)
		verbs->state = attr->qp_state;
	return 0;
}

// Only a message's last bytes are promised to come after the others.
int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	(void)qp, (void)op, (void)flags;
	return 0;
}
