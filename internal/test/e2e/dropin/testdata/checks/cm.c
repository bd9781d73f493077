// The connection manager.
#include "checks.h"

static void *reject_one(void *channel)
{
	struct rdma_cm_event *event;
	assert(!rdma_get_cm_event(channel, &event) && event->event == RDMA_CM_EVENT_CONNECT_REQUEST);
	assert(!strcmp(event->param.conn.private_data, "may I?") && !rdma_reject(event->id, "no", 3));
	return NULL;
}

// A synchronous ID gets the rejection as an errno, and the private data in its event.
static void rejection(void)
{
	struct rdma_cm_id *listener = new_listener(), *id;
	struct sockaddr_in address = {AF_INET, rdma_get_src_port(listener), {htonl(INADDR_LOOPBACK)}, {0}};
	pthread_t thread;
	assert(!pthread_create(&thread, NULL, reject_one, listener->channel));
	assert(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	assert(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000) && !rdma_resolve_route(id, 1000));
	assert(!rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}}));
	assert(rdma_connect(id, &(struct rdma_conn_param){.private_data = "may I?", .private_data_len = 7}) &&
	       errno == ECONNREFUSED);
	assert(!strcmp(id->event->param.conn.private_data, "no") && id->qp->state == IBV_QPS_ERR);
	rdma_destroy_ep(id);
}

static void *destroy_id(void *id)
{
	assert(!rdma_destroy_id(id));
	return NULL;
}

// An ID stays safe to call on until its event is acknowledged, though another thread destroys it.
static void destroy_during_event(void)
{
	struct rdma_event_channel *channel = MUST(rdma_create_event_channel());
	struct sockaddr_in address = {AF_INET, htons(1), {htonl(INADDR_LOOPBACK)}, {0}};
	struct rdma_cm_id *id;
	struct rdma_cm_event *event;
	pthread_t thread;
	assert(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	assert(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000) && !rdma_get_cm_event(channel, &event));
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT};
	int mask;
	assert(!rdma_init_qp_attr(id, &attr, &mask) && !pthread_create(&thread, NULL, destroy_id, id));
	while (!rdma_init_qp_attr(id, &attr, &mask))
		;
	assert(rdma_resolve_route(id, 1000) && !rdma_ack_cm_event(event) && !pthread_join(thread, NULL));
}

const struct check cm_checks[] = {
	CHECK(rejection),
	CHECK(destroy_during_event),
	{0},
};
