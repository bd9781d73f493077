// What the checks share.
#include "checks.h"

struct ibv_context *open_device(void)
{
	struct ibv_device **list = MUST(ibv_get_device_list(NULL));
	struct ibv_context *context = MUST(ibv_open_device(list[0]));
	ibv_free_device_list(list);
	return context;
}

void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
	                           .port_num = 1,
	                           .qp_access_flags = WRITABLE,
	                           .path_mtu = IBV_MTU_1024,
	                           .dest_qp_num = qp->qp_num,
	                           .timeout = 20,
	                           .retry_cnt = 7,
	                           .ah_attr = {.is_global = 1, .port_num = 1, .grh.sgid_index = IPV4_GID}};
	assert(!ibv_query_gid(qp->context, 1, IPV4_GID, &attr.ah_attr.grh.dgid));
	assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	assert(!ibv_modify_qp(qp, &attr,
	                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	                              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	assert(!ibv_modify_qp(qp, &attr,
	                      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	                              IBV_QP_MAX_QP_RD_ATOMIC));
}

struct loop new_loop(void)
{
	struct loop l = {.context = open_device()};
	l.pd = MUST(ibv_alloc_pd(l.context));
	l.channel = MUST(ibv_create_comp_channel(l.context));
	l.cq = MUST(ibv_create_cq(l.context, DEPTH, NULL, l.channel, 0));
	l.qp = MUST(ibv_create_qp(l.pd, &(struct ibv_qp_init_attr){.send_cq = l.cq,
	                                                           .recv_cq = l.cq,
	                                                           .qp_type = IBV_QPT_RC,
	                                                           .cap = {DEPTH, DEPTH, 1, 1, 0},
	                                                           .sq_sig_all = 1}));
	connect_to_itself(l.qp);
	return l;
}

// Returns a loop with a QP of its own on the queue of another.
struct loop beside(struct loop l)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = l.cq, .recv_cq = l.cq, .qp_type = IBV_QPT_RC, .cap = {8, 1, 1, 1, 0}, .sq_sig_all = 1};
	l.qp = MUST(ibv_create_qp(l.pd, &attr));
	connect_to_itself(l.qp);
	return l;
}

// Completes a request before it returns, by flushing it if need be.
void complete(struct loop *l, uint64_t id)
{
	assert(!post_empty_write(l, id));
	assert(!ibv_modify_qp(l->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
}

void free_loop(struct loop *l)
{
	assert(!ibv_destroy_qp(l->qp) && !ibv_destroy_cq(l->cq) && !ibv_destroy_comp_channel(l->channel));
	assert(!ibv_dealloc_pd(l->pd) && !ibv_close_device(l->context));
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;
	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		;
	assert(count == 1);
	return wc;
}

int post_empty_write(struct loop *l, uint64_t id)
{
	struct ibv_send_wr *bad, wr = {.wr_id = id, .opcode = IBV_WR_RDMA_WRITE};
	return ibv_post_send(l->qp, &wr, &bad);
}

enum ibv_wc_status copy(struct loop *l, struct ibv_mr *to, struct ibv_mr *from)
{
	struct ibv_sge sge = {(uintptr_t)from->addr, from->length, from->lkey};
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_RDMA_WRITE,
	                               .sg_list = &sge,
	                               .num_sge = 1,
	                               .wr.rdma = {(uintptr_t)to->addr, to->rkey}};
	assert(!ibv_post_send(l->qp, &wr, &bad));
	return next_completion(l->cq).status;
}

void *await_cq_event(void *channel)
{
	struct ibv_cq *cq;
	void *context;
	return ibv_get_cq_event(channel, &cq, &context) ? NULL : cq;
}

// Gives a loop an extended CQ and QP, and starts a poll of one completion.
struct ibv_cq_ex *enter_poll(struct loop *l)
{
	struct ibv_cq_ex *cq =
		MUST(ibv_create_cq_ex(l->context, &(struct ibv_cq_init_attr_ex){.cqe = 1, .channel = l->channel}));
	struct ibv_qp_init_attr_ex attr = {.send_cq = ibv_cq_ex_to_cq(cq),
	                                   .recv_cq = ibv_cq_ex_to_cq(cq),
	                                   .qp_type = IBV_QPT_RC,
	                                   .cap = {DEPTH, DEPTH, 1, 1, 0},
	                                   .sq_sig_all = 1,
	                                   .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
	                                   .pd = l->pd,
	                                   .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_BIND_MW};
	assert(!ibv_destroy_qp(l->qp) && !ibv_destroy_cq(l->cq));
	l->cq = attr.send_cq;
	l->qp = MUST(ibv_create_qp_ex(l->context, &attr));
	connect_to_itself(l->qp);
	assert(!post_empty_write(l, 0));
	int error;
	while ((error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0})) == ENOENT)
		;
	assert(!error);
	return cq;
}

struct rdma_cm_id *new_listener(void)
{
	struct rdma_cm_id *id;
	assert(!rdma_create_id(MUST(rdma_create_event_channel()), &id, NULL, RDMA_PS_TCP) && !rdma_listen(id, 1));
	return id;
}

uint64_t nanoseconds(clockid_t clock)
{
	struct timespec now;
	assert(!clock_gettime(clock, &now));
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}
