// Making and ending connections.
#include "internal.h"

enum {
	MAX_RETRIES = 7,
	NO_LISTENER_RETRIES = 4,        // qperf and perftest have their client connect just before they listen.
	REJECT_UNSUPPORTED_OPTION = 35, // The reason of rdma_reject_ece.
};

static int put_data(struct rxed_cm_params *params, const void *data, size_t size)
{
	if (size > sizeof params->data)
		return rxed_refuse(EINVAL, "the private data is too long for any message; shorten it");
	if (data) {
		memcpy(params->data, data, size);
		params->data_length = size;
	}
	return 0;
}

// Translates a program's parameters, which may be NULL. The depths given stand for "the most".
static int describe(struct id *id, const struct rdma_conn_param *param, uint8_t responder_resources,
                    uint8_t initiator_depth, struct rxed_cm_params_request *request)
{
	static const struct rdma_conn_param defaults = {.responder_resources = RDMA_MAX_RESP_RES,
	                                                .initiator_depth = RDMA_MAX_INIT_DEPTH,
	                                                .retry_count = MAX_RETRIES,
	                                                .rnr_retry_count = MAX_RETRIES};
	struct ibv_qp *qp = id->cm.qp;
	if (!param)
		param = &defaults;
	if (param->responder_resources != RDMA_MAX_RESP_RES)
		responder_resources = param->responder_resources;
	if (param->initiator_depth != RDMA_MAX_INIT_DEPTH)
		initiator_depth = param->initiator_depth;
	*request = (struct rxed_cm_params_request){.id = any_leg(id)->handle,
	                                           .params.qpn = qp ? qp->qp_num : param->qp_num,
	                                           .params.srq = qp ? qp->srq != NULL : param->srq,
	                                           .params.max_peer_reads = responder_resources,
	                                           .params.max_reads = initiator_depth,
	                                           .params.retry_count = param->retry_count,
	                                           .params.rnr_retry = param->rnr_retry_count,
	                                           .params.flow_control = param->flow_control};
	return put_data(&request->params, param->private_data, param->private_data_len);
}

int rdma_connect(struct rdma_cm_id *cm, struct rdma_conn_param *param)
{
	struct id *id = (struct id *)cm;
	struct rxed_cm_params_request request;
	struct leg *leg = any_leg(id);
	struct rxed_cm_option_request retries = {leg->handle, RXED_CM_OPTION_NO_LISTENER_RETRIES, NO_LISTENER_RETRIES};
	if (describe(id, param, RXED_MAX_READS, RXED_MAX_READS, &request) ||
	    rxed_cm_set_option(leg->device->conn, &retries, NULL))
		return -1;
	return finish(id, rxed_cm_connect(leg->device->conn, &request, NULL));
}

int rdma_accept(struct rdma_cm_id *cm, struct rdma_conn_param *param)
{
	struct id *id = (struct id *)cm;
	struct rxed_conn *conn = any_leg(id)->device->conn;
	struct rxed_cm_params_request request;
	if (describe(id, param, smaller(id->responder_resources, RXED_MAX_READS),
	             smaller(id->initiator_depth, RXED_MAX_READS), &request))
		return -1;
	if (cm->qp_type == IBV_QPT_UD) {
		int error = rxed_cm_accept(conn, &request, NULL);
		if (!error)
			drop_event(id);
		return result(error);
	}
	if (connect_qp(id, &request.params))
		return -1;
	int error = rxed_cm_accept(conn, &request, NULL);
	if (error)
		fail_qp(id);
	return finish(id, error);
}

static int reject(struct id *id, uint32_t reason, const void *data, uint8_t size)
{
	struct leg *leg = any_leg(id);
	struct rxed_cm_params_request request = {.id = leg->handle, .reason = reason};
	return put_data(&request.params, data, size) ? -1 : result(rxed_cm_reject(leg->device->conn, &request, NULL));
}

int rdma_reject(struct rdma_cm_id *cm, const void *data, uint8_t size)
{
	return reject((struct id *)cm, 0, data, size);
}

int rdma_reject_ece(struct rdma_cm_id *cm, const void *data, uint8_t size)
{
	return reject((struct id *)cm, REJECT_UNSUPPORTED_OPTION, data, size);
}

// Confirms the peer's response, after making the ID's QP ready if it has one.
int establish(struct id *id)
{
	struct leg *leg = any_leg(id);
	int error = connect_qp(id, NULL);
	if (!error)
		error = rxed_cm_establish(leg->device->conn, &(struct rxed_object){leg->handle}, NULL);
	if (error)
		fail_qp(id);
	return error;
}

int rdma_establish(struct rdma_cm_id *cm)
{
	return result(cm->qp ? EINVAL : establish((struct id *)cm));
}

int rdma_notify(struct rdma_cm_id *cm, enum ibv_event_type event)
{
	struct leg *leg = any_leg((struct id *)cm);
	if (event != IBV_EVENT_COMM_EST)
		return result(EINVAL);
	return result(rxed_cm_notify(leg->device->conn, &(struct rxed_object){leg->handle}, NULL));
}

int rdma_disconnect(struct rdma_cm_id *cm)
{
	struct id *id = (struct id *)cm;
	struct leg *leg = any_leg(id);
	if (fail_qp(id))
		return -1;
	return finish(id, rxed_cm_disconnect(leg->device->conn, &(struct rxed_object){leg->handle}, NULL));
}
