// The queues of an ID: making them, and moving the QP as the connection goes on.
#include "internal.h"

static int attributes_for(struct id *id, enum ibv_qp_state state, struct ibv_qp_attr *attr, int *mask)
{
	struct leg *leg = any_leg(id);
	struct rxed_cm_qp_attr_request request = {.id = leg->handle, .state = state};
	struct rxed_modify_request reply;
	if (rxed_cm_qp_attr(leg->device->conn, &request, &reply, NULL))
		return errno;
	*attr = rxed_qp_attr_to_verbs(&reply.attr);
	*mask = reply.mask;
	return 0;
}

int rdma_init_qp_attr(struct rdma_cm_id *cm, struct ibv_qp_attr *attr, int *mask)
{
	return result(attributes_for((struct id *)cm, attr->qp_state, attr, mask));
}

// Takes a QP through INIT as far as a state. On the passive side, what is accepted sets the read depths.
static int advance(struct id *id, struct ibv_qp *qp, enum ibv_qp_state last, const struct rxed_cm_params *accepted)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= last; state++) {
		struct ibv_qp_attr attr;
		int mask = 0;
		if (attributes_for(id, state, &attr, &mask))
			return errno;
		if (accepted) {
			attr.max_dest_rd_atomic = accepted->max_peer_reads;
			attr.max_rd_atomic = accepted->max_reads;
		}
		if (ibv_modify_qp(qp, &attr, mask))
			return errno;
	}
	return 0;
}

int connect_qp(struct id *id, const struct rxed_cm_params *accepted)
{
	return id->cm.qp ? advance(id, id->cm.qp, IBV_QPS_RTS, accepted) : 0;
}

int fail_qp(struct id *id)
{
	return id->cm.qp ? ibv_modify_qp(id->cm.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) : 0;
}

// Makes a CQ with a channel for a program that brings none, unless the ID has it already.
static int default_cq(struct rdma_cm_id *cm, struct ibv_cq **cq, struct ibv_comp_channel **channel, uint32_t depth)
{
	if (*cq)
		return 0;
	if (!*channel && !(*channel = ibv_create_comp_channel(cm->verbs)))
		return errno;
	*cq = ibv_create_cq(cm->verbs, larger(depth, 1), cm, *channel, 0);
	return *cq ? 0 : errno;
}

static void destroy_default_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

// Gives a QP to be the ID's own domain and queues wherever the program has named none.
static int fill_in(struct rdma_cm_id *cm, struct ibv_qp_init_attr_ex *attr)
{
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd)
		attr->pd = cm->pd;
	attr->comp_mask |= IBV_QP_INIT_ATTR_PD;
	if (!attr->srq)
		attr->srq = cm->srq;
	if (attr->qp_type == IBV_QPT_XRC_RECV)
		return 0;
	if (!attr->send_cq && default_cq(cm, &cm->send_cq, &cm->send_cq_channel, attr->cap.max_send_wr))
		return errno;
	if (!attr->recv_cq && default_cq(cm, &cm->recv_cq, &cm->recv_cq_channel, attr->cap.max_recv_wr))
		return errno;
	attr->send_cq = attr->send_cq ? attr->send_cq : cm->send_cq;
	attr->recv_cq = attr->recv_cq ? attr->recv_cq : cm->recv_cq;
	return 0;
}

int rdma_create_qp_ex(struct rdma_cm_id *cm, struct ibv_qp_init_attr_ex *attr)
{
	if (cm->qp || !cm->verbs)
		return result(
			rxed_refuse(EINVAL, "the ID has a QP already, or no device yet; bind or resolve it first"));
	if (fill_in(cm, attr) || !(cm->qp = ibv_create_qp_ex(cm->verbs, attr)) ||
	    advance((struct id *)cm, cm->qp, attr->qp_type == IBV_QPT_UD ? IBV_QPS_RTS : IBV_QPS_INIT, NULL)) {
		int error = errno;
		rdma_destroy_qp(cm);
		return result(error);
	}
	cm->pd = attr->pd;
	return 0;
}

int rdma_create_qp(struct rdma_cm_id *cm, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	if (pd && pd->context != cm->verbs)
		return result(rxed_refuse(EINVAL, "the protection domain is not of the ID's context"));
	struct ibv_qp_init_attr_ex extended = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
	const size_t shared = offsetof(struct ibv_qp_init_attr_ex, comp_mask);
	memcpy(&extended, attr, shared);
	if (rdma_create_qp_ex(cm, &extended))
		return -1;
	memcpy(attr, &extended, shared);
	return 0;
}

void rdma_destroy_qp(struct rdma_cm_id *cm)
{
	if (cm->qp)
		ibv_destroy_qp(cm->qp);
	cm->qp = NULL;
	destroy_default_cq(&cm->send_cq, &cm->send_cq_channel);
	if (!cm->srq || cm->qp_type != IBV_QPT_XRC_RECV) // An XRC SRQ completes on it.
		destroy_default_cq(&cm->recv_cq, &cm->recv_cq_channel);
}

int rdma_create_srq_ex(struct rdma_cm_id *cm, struct ibv_srq_init_attr_ex *attr)
{
	if (cm->srq || !cm->verbs)
		return result(
			rxed_refuse(EINVAL, "the ID has an SRQ already, or no device yet; bind or resolve it first"));
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd)
		attr->pd = cm->pd;
	attr->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
	bool is_xrc = attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE && attr->srq_type == IBV_SRQT_XRC;
	if (is_xrc && !(attr->comp_mask & IBV_SRQ_INIT_ATTR_CQ && attr->cq)) {
		if (default_cq(cm, &cm->recv_cq, &cm->recv_cq_channel, attr->attr.max_wr))
			return -1;
		attr->cq = cm->recv_cq;
		attr->comp_mask |= IBV_SRQ_INIT_ATTR_CQ;
	}
	if (!(cm->srq = ibv_create_srq_ex(cm->verbs, attr)))
		return -1;
	cm->pd = attr->pd;
	return 0;
}

int rdma_create_srq(struct rdma_cm_id *cm, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex extended = {
		.srq_context = attr->srq_context, .attr = attr->attr, .comp_mask = IBV_SRQ_INIT_ATTR_PD, .pd = pd};
	int status = rdma_create_srq_ex(cm, &extended);
	attr->attr = extended.attr;
	return status;
}

void rdma_destroy_srq(struct rdma_cm_id *cm)
{
	if (cm->srq)
		ibv_destroy_srq(cm->srq);
	cm->srq = NULL;
	if (!cm->qp)
		destroy_default_cq(&cm->recv_cq, &cm->recv_cq_channel);
}
