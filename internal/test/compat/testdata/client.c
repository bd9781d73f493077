// A user's C program, which runs on a release's drop-in libraries. It connects to itself at the IPv4
// address in its argument, checks every byte, and exits with 0 if all is well.
#include <arpa/inet.h>
#include <assert.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

enum { LONG = 1 << 20, SLOT = 2048, FIRST_DEPTH = 4, MESSAGES = 16, IMM = 0x01020304 };

static struct {
	unsigned char data[LONG], written[LONG], read[LONG], slots[MESSAGES + 1][SLOT], window[SLOT];
	uint64_t word, fetched;
} memory;

static struct rdma_event_channel *cm;
static struct rdma_cm_id *active, *passive;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_comp_channel *channel;
static struct ibv_cq *send_cq, *recv_cq;
static struct ibv_srq *srq;

// Requires the next event to have a type and, unless that is NULL, private data. Returns its ID.
static struct rdma_cm_id *expect_cm_event(enum rdma_cm_event_type type, const char *data)
{
	struct rdma_cm_event *event;
	assert(!rdma_get_cm_event(cm, &event) && event->event == type);
	assert(!data || !strcmp(event->param.conn.private_data, data));
	struct rdma_cm_id *id = event->id;
	assert(!rdma_ack_cm_event(event));
	return id;
}

static void create_queues(struct ibv_context *context)
{
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
	             IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;
	pd = ibv_alloc_pd(context);
	channel = ibv_create_comp_channel(context);
	assert(pd && channel);
	mr = ibv_reg_mr(pd, &memory, sizeof memory, access);
	send_cq = ibv_create_cq(context, FIRST_DEPTH, NULL, NULL, 0);
	recv_cq = ibv_create_cq(context, FIRST_DEPTH, &memory, channel, 0);
	srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {FIRST_DEPTH, 1, 0}});
	assert(mr && send_cq && recv_cq && srq);
}

static void create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {.send_cq = send_cq,
	                                .recv_cq = recv_cq,
	                                .srq = srq,
	                                .qp_type = IBV_QPT_RC,
	                                .cap = {.max_send_wr = FIRST_DEPTH, .max_send_sge = 1},
	                                .sq_sig_all = 1};
	assert(!rdma_create_qp(id, pd, &attr));
}

static struct rdma_conn_param offer(const char *data)
{
	return (struct rdma_conn_param){.private_data = data,
	                                .private_data_len = strlen(data) + 1,
	                                .responder_resources = 4,
	                                .initiator_depth = 4,
	                                .retry_count = 7,
	                                .rnr_retry_count = 7};
}

static void connect_to(const char *host)
{
	struct sockaddr_in address = {.sin_family = AF_INET};
	struct rdma_cm_id *listener;
	cm = rdma_create_event_channel();
	assert(cm && inet_pton(AF_INET, host, &address.sin_addr) == 1);
	assert(!rdma_create_id(cm, &listener, NULL, RDMA_PS_TCP) && !rdma_create_id(cm, &active, NULL, RDMA_PS_TCP));
	assert(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 1));
	address.sin_port = rdma_get_src_port(listener);
	assert(!rdma_resolve_addr(active, NULL, (struct sockaddr *)&address, 1000));
	expect_cm_event(RDMA_CM_EVENT_ADDR_RESOLVED, NULL);
	assert(!rdma_resolve_route(active, 1000));
	expect_cm_event(RDMA_CM_EVENT_ROUTE_RESOLVED, NULL);

	create_queues(active->verbs);
	create_qp(active);
	struct rdma_conn_param question = offer("may I?"), answer = offer("you may");
	assert(!rdma_connect(active, &question));
	passive = expect_cm_event(RDMA_CM_EVENT_CONNECT_REQUEST, "may I?");
	create_qp(passive);
	assert(!rdma_accept(passive, &answer));
	assert(expect_cm_event(RDMA_CM_EVENT_ESTABLISHED, "you may") == active);
	assert(expect_cm_event(RDMA_CM_EVENT_ESTABLISHED, NULL) == passive);
	assert(!rdma_destroy_id(listener));
}

static struct ibv_wc expect_completion(struct ibv_cq *cq, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc;
	int count;
	do
		count = ibv_poll_cq(cq, 1, &wc);
	while (!count);
	assert(count == 1 && wc.status == IBV_WC_SUCCESS && wc.opcode == opcode);
	return wc;
}

// Posts a request for some local bytes on the active QP, and waits for it to succeed.
static void run(struct ibv_send_wr wr, void *local, uint32_t length, enum ibv_wc_opcode done)
{
	struct ibv_send_wr *bad;
	struct ibv_sge sge = {(uintptr_t)local, length, mr->lkey};
	wr.sg_list = &sge;
	wr.num_sge = 1;
	assert(!ibv_post_send(active->qp, &wr, &bad));
	assert(expect_completion(send_cq, done).qp_num == active->qp->qp_num);
}

static void post_receives(int from, int to)
{
	for (int i = from; i < to; i++) {
		struct ibv_sge sge = {(uintptr_t)memory.slots[i], SLOT, mr->lkey};
		struct ibv_recv_wr *bad, wr = {.wr_id = i, .sg_list = &sge, .num_sge = 1};
		assert(!ibv_post_srq_recv(srq, &wr, &bad));
	}
}

static uint32_t message_size(int i)
{
	return 1 + 131 * i;
}

static void send_messages(int from, int to)
{
	for (int i = from; i < to; i++)
		run((struct ibv_send_wr){.opcode = IBV_WR_SEND}, memory.data + i, message_size(i), IBV_WC_SEND);
}

static void expect_cq_event(void)
{
	struct ibv_cq *cq;
	void *context;
	assert(!ibv_get_cq_event(channel, &cq, &context) && cq == recv_cq && context == &memory);
	ibv_ack_cq_events(cq, 1);
}

// Both receive queues are resized while they hold entries, and their events come before and after.
static void sends(void)
{
	post_receives(0, FIRST_DEPTH);
	assert(!ibv_req_notify_cq(recv_cq, 0));
	send_messages(0, FIRST_DEPTH / 2);
	expect_cq_event();
	assert(!ibv_resize_cq(recv_cq, 2 * MESSAGES) && recv_cq->cqe >= 2 * MESSAGES);
	assert(!ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 2 * MESSAGES}, IBV_SRQ_MAX_WR));
	post_receives(FIRST_DEPTH, MESSAGES + 1);
	assert(!ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = FIRST_DEPTH}, IBV_SRQ_LIMIT));
	assert(!ibv_req_notify_cq(recv_cq, 0));
	send_messages(FIRST_DEPTH / 2, MESSAGES);
	expect_cq_event();

	struct ibv_async_event event;
	assert(!ibv_get_async_event(pd->context, &event));
	assert(event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED && event.element.srq == srq);
	ibv_ack_async_event(&event);
	for (int i = 0; i < MESSAGES; i++) {
		struct ibv_wc wc = expect_completion(recv_cq, IBV_WC_RECV);
		assert(wc.wr_id == (uint64_t)i && wc.byte_len == message_size(i) && wc.qp_num == passive->qp->qp_num);
		assert(!memcmp(memory.slots[i], memory.data + i, wc.byte_len));
	}
}

static void write_and_read(void)
{
	struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
	                         .imm_data = htonl(IMM),
	                         .wr.rdma = {(uintptr_t)memory.written, mr->rkey}};
	run(wr, memory.data, LONG, IBV_WC_RDMA_WRITE);
	struct ibv_wc wc = expect_completion(recv_cq, IBV_WC_RECV_RDMA_WITH_IMM);
	assert(wc.wc_flags & IBV_WC_WITH_IMM && wc.imm_data == htonl(IMM) && wc.byte_len == LONG);
	wr.opcode = IBV_WR_RDMA_READ;
	run(wr, memory.read, LONG, IBV_WC_RDMA_READ);
	assert(!memcmp(memory.written, memory.data, LONG) && !memcmp(memory.read, memory.data, LONG));
}

static void atomics(void)
{
	struct ibv_send_wr wr = {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
	                         .wr.atomic = {.remote_addr = (uintptr_t)&memory.word, .compare_add = 5, .rkey = mr->rkey}};
	memory.word = 2;
	run(wr, &memory.fetched, 8, IBV_WC_FETCH_ADD);
	assert(memory.fetched == 2 && memory.word == 7);
	wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
	wr.wr.atomic.compare_add = 7;
	wr.wr.atomic.swap = UINT64_MAX;
	run(wr, &memory.fetched, 8, IBV_WC_COMP_SWAP);
	assert(memory.fetched == 7 && memory.word == UINT64_MAX);
}

static void window(enum ibv_mw_type type)
{
	struct ibv_mw *mw = ibv_alloc_mw(pd, type);
	assert(mw);
	uint32_t key = ibv_inc_rkey(mw->rkey);
	struct ibv_mw_bind_info info = {mr, (uintptr_t)memory.window, SLOT, IBV_ACCESS_REMOTE_WRITE};
	if (type == IBV_MW_TYPE_1) {
		assert(!ibv_bind_mw(passive->qp, mw, &(struct ibv_mw_bind){.bind_info = info}));
		key = mw->rkey;
	} else {
		struct ibv_send_wr *bad, bind = {.opcode = IBV_WR_BIND_MW, .bind_mw = {mw, key, info}};
		assert(!ibv_post_send(passive->qp, &bind, &bad));
	}
	expect_completion(send_cq, IBV_WC_BIND_MW);
	struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {info.addr, key}};
	run(wr, memory.data + type, SLOT, IBV_WC_RDMA_WRITE);
	assert(!memcmp(memory.window, memory.data + type, SLOT) && !ibv_dealloc_mw(mw));
}

static void disconnect(void)
{
	assert(!rdma_disconnect(active));
	assert(expect_cm_event(RDMA_CM_EVENT_DISCONNECTED, NULL) != expect_cm_event(RDMA_CM_EVENT_DISCONNECTED, NULL));
	rdma_destroy_qp(active);
	rdma_destroy_qp(passive);
	assert(!ibv_destroy_srq(srq) && !ibv_destroy_cq(send_cq) && !ibv_destroy_cq(recv_cq));
	assert(!ibv_destroy_comp_channel(channel) && !ibv_dereg_mr(mr) && !ibv_dealloc_pd(pd));
	assert(!rdma_destroy_id(active) && !rdma_destroy_id(passive));
}

int main(int argc, char **argv)
{
	assert(argc == 2);
	for (int i = 0; i < LONG; i++)
		memory.data[i] = rand();
	connect_to(argv[1]);
	sends();
	write_and_read();
	atomics();
	window(IBV_MW_TYPE_1);
	window(IBV_MW_TYPE_2);
	disconnect();
	return 0;
}
