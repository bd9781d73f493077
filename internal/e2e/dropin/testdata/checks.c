// Checks of the drop-in libraries that no packaged program makes. The argument names one.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <assert.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define WRITABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
#define MUST(call)                                                                                                     \
	({                                                                                                             \
		__auto_type made = (call);                                                                             \
		assert(made &&#call);                                                                                  \
		made;                                                                                                  \
	})

enum { SIZE = 3 * 4096, DEPTH = 64, IPV4_GID = 1 };

// A QP that is connected to itself.
struct loop {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
};

static struct ibv_context *open_device(void)
{
	struct ibv_device **list = MUST(ibv_get_device_list(NULL));
	struct ibv_context *context = MUST(ibv_open_device(list[0]));
	ibv_free_device_list(list);
	return context;
}

static void connect_to_itself(struct ibv_qp *qp)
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

static struct loop new_loop(void)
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

static void free_loop(struct loop *l)
{
	assert(!ibv_destroy_qp(l->qp) && !ibv_destroy_cq(l->cq) && !ibv_destroy_comp_channel(l->channel));
	assert(!ibv_dealloc_pd(l->pd) && !ibv_close_device(l->context));
}

static struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;
	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		;
	assert(count == 1);
	return wc;
}

static int post_empty_write(struct loop *l, uint64_t id)
{
	struct ibv_send_wr *bad, wr = {.wr_id = id, .opcode = IBV_WR_RDMA_WRITE};
	return ibv_post_send(l->qp, &wr, &bad);
}

static enum ibv_wc_status copy(struct loop *l, struct ibv_mr *to, struct ibv_mr *from)
{
	struct ibv_sge sge = {(uintptr_t)from->addr, from->length, from->lkey};
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_RDMA_WRITE,
	                               .sg_list = &sge,
	                               .num_sge = 1,
	                               .wr.rdma = {(uintptr_t)to->addr, to->rkey}};
	assert(!ibv_post_send(l->qp, &wr, &bad));
	return next_completion(l->cq).status;
}

static char *map(int protection)
{
	char *memory = mmap(NULL, SIZE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert(memory != MAP_FAILED);
	return memory;
}

static void any_memory(void)
{
	static const char constant[SIZE] = {1, [SIZE / 2] = 2, [SIZE - 1] = 3};
	static char global[SIZE];
	char stack[SIZE], *heap = MUST(malloc(SIZE + 1)), stored[SIZE];
	int file = fileno(MUST(tmpfile()));
	assert(!ftruncate(file, SIZE));
	char *chain[] = {global, stack, heap + 1, mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)};

	struct loop l = new_loop();
	struct ibv_mr *from = MUST(ibv_reg_mr(l.pd, (void *)constant, SIZE, 0));
	for (size_t i = 0; i < sizeof chain / sizeof *chain; i++) {
		struct ibv_mr *to = MUST(ibv_reg_mr(l.pd, chain[i], SIZE, WRITABLE));
		assert(copy(&l, to, from) == IBV_WC_SUCCESS);
		from = to;
	}
	assert(pread(file, stored, SIZE, 0) == SIZE && !memcmp(stored, constant, SIZE));
}

static void bad_pointers(void)
{
	struct loop l = new_loop();
	char *holed = map(PROT_READ | PROT_WRITE);
	munmap(holed + 4096, 4096);
	assert(!ibv_reg_mr(l.pd, holed, SIZE, 0) && errno == EFAULT);
	assert(!ibv_reg_mr(l.pd, NULL, SIZE, 0) && errno == EFAULT);
	assert(!ibv_reg_mr(l.pd, (void *)-4096, SIZE, 0) && errno == EFAULT);
	assert(!ibv_reg_mr(l.pd, holed, SIZE_MAX, 0) && errno == EFAULT);
	assert(!ibv_reg_mr(l.pd, map(PROT_NONE), SIZE, 0) && errno == EFAULT);
	assert(!ibv_reg_mr(l.pd, map(PROT_READ), SIZE, WRITABLE) && errno == EFAULT);
	free_loop(&l);
}

static void unmapped_later(void)
{
	for (int lose_target = 0; lose_target < 2; lose_target++) {
		struct loop l = new_loop();
		struct ibv_mr *from = MUST(ibv_reg_mr(l.pd, map(PROT_READ), SIZE, 0));
		struct ibv_mr *to = MUST(ibv_reg_mr(l.pd, map(PROT_READ | PROT_WRITE), SIZE, WRITABLE));
		munmap((lose_target ? to : from)->addr, SIZE);
		assert(copy(&l, to, from) != IBV_WC_SUCCESS);
		assert(!ibv_dereg_mr(from) && !ibv_dereg_mr(to));
		free_loop(&l);
	}
}

// What comes before the request that does not fit is posted.
static void full_queue(void)
{
	struct loop l = new_loop();
	struct ibv_send_wr *bad, chain[DEPTH + 1];
	for (int i = 0; i <= DEPTH; i++)
		chain[i] = (struct ibv_send_wr){
			.wr_id = i, .opcode = IBV_WR_RDMA_WRITE, .next = i < DEPTH ? &chain[i + 1] : NULL};
	assert(!ibv_modify_qp(l.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_SQD}, IBV_QP_STATE));
	assert(ibv_post_send(l.qp, chain, &bad) == ENOMEM && bad == &chain[DEPTH]);
	assert(!ibv_modify_qp(l.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE));
	for (uint64_t i = 0; i < DEPTH; i++)
		assert(next_completion(l.cq).wr_id == i);
}

enum { THREADS = 4, ROUNDS = 500 };
static _Atomic uint64_t id_sum;

static void *post_and_poll(void *loop)
{
	struct loop *l = loop;
	for (int i = 1; i <= ROUNDS; i++) {
		assert(!post_empty_write(l, i));
		id_sum += next_completion(l->cq).wr_id;
		if (i % 50 == 0)
			assert(!ibv_dereg_mr(MUST(ibv_reg_mr(l->pd, &i, sizeof i, 0))));
	}
	return NULL;
}

static void threads(void)
{
	struct loop l = new_loop();
	pthread_t thread[THREADS];
	for (int i = 0; i < THREADS; i++)
		assert(!pthread_create(&thread[i], NULL, post_and_poll, &l));
	for (int i = 0; i < THREADS; i++)
		pthread_join(thread[i], NULL);
	assert(id_sum == THREADS * ROUNDS * (ROUNDS + 1) / 2);
}

static void write_own_memory(struct loop *l, int value)
{
	static int from, to;
	from = value;
	assert(copy(l, MUST(ibv_reg_mr(l->pd, &to, sizeof to, WRITABLE)),
	            MUST(ibv_reg_mr(l->pd, &from, sizeof from, 0))) == IBV_WC_SUCCESS);
	assert(to == value);
}

static void forks(void)
{
	struct loop l = new_loop();
	struct rdma_cm_id *id;
	write_own_memory(&l, 1);
	assert(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	if (!fork()) {
		assert(post_empty_write(&l, 0) == EIO && !ibv_alloc_pd(l.context));
		free_loop(&l);
		l = new_loop();
		write_own_memory(&l, 2);
		exit(rdma_destroy_id(id) || rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) || rdma_listen(id, 1));
	}
	int status;
	assert(wait(&status) > 0 && status == 0);
	write_own_memory(&l, 3);
	assert(!rdma_listen(id, 1));
}

static void *await_cq_event(void *channel)
{
	struct ibv_cq *cq;
	void *context;
	return ibv_get_cq_event(channel, &cq, &context) ? NULL : cq;
}

static void ignore(int signal)
{
	(void)signal;
}

static void channel_waits(void)
{
	struct loop l = new_loop();
	pthread_t thread;
	void *result;
	assert(!pthread_create(&thread, NULL, await_cq_event, l.channel) && !pthread_cancel(thread));
	assert(!pthread_join(thread, &result) && result == PTHREAD_CANCELED);

	sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
	assert(!await_cq_event(l.channel) && errno == EINTR);
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);

	fcntl(l.channel->fd, F_SETFL, O_NONBLOCK);
	assert(!await_cq_event(l.channel) && errno == EAGAIN);
	assert(!ibv_req_notify_cq(l.cq, 0) && !post_empty_write(&l, 0));
	assert(poll(&(struct pollfd){l.channel->fd, POLLIN, 0}, 1, -1) == 1 && await_cq_event(l.channel) == l.cq);
	ibv_ack_cq_events(l.cq, 1);
	assert(ibv_destroy_comp_channel(l.channel) == EBUSY);
	free_loop(&l);
}

static void async_events(void)
{
	struct loop l = new_loop();
	struct ibv_async_event event;
	assert(!ibv_resize_cq(l.cq, 1) && !post_empty_write(&l, 1) && !post_empty_write(&l, 2));
	assert(!ibv_get_async_event(l.context, &event) && event.event_type == IBV_EVENT_CQ_ERR &&
	       event.element.cq == l.cq);
	ibv_ack_async_event(&event);
	assert(!ibv_get_async_event(l.context, &event) && event.event_type == IBV_EVENT_QP_FATAL &&
	       event.element.qp == l.qp);
	ibv_ack_async_event(&event);
	assert(next_completion(l.cq).wr_id == 1 && ibv_poll_cq(l.cq, 1, &(struct ibv_wc){0}) < 0);
	free_loop(&l);
}

// An XRC target lives on for another context that has opened it.
static void shared_target(void)
{
	struct ibv_context *first = open_device(), *second = open_device();
	struct ibv_xrcd_init_attr domain = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fileno(MUST(tmpfile())),
	                                    O_CREAT};
	struct ibv_qp *made = MUST(
		ibv_create_qp_ex(first, &(struct ibv_qp_init_attr_ex){.qp_type = IBV_QPT_XRC_RECV,
	                                                              .comp_mask = IBV_QP_INIT_ATTR_XRCD,
	                                                              .xrcd = MUST(ibv_open_xrcd(first, &domain))}));
	struct ibv_qp *opened = MUST(ibv_open_qp(
		second, &(struct ibv_qp_open_attr){.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
	                                                        IBV_QP_OPEN_ATTR_TYPE,
	                                           .qp_num = made->qp_num,
	                                           .xrcd = MUST(ibv_open_xrcd(second, &domain)),
	                                           .qp_type = IBV_QPT_XRC_RECV}));
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};
	assert(!ibv_modify_qp(made, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	assert(!ibv_close_device(first));
	assert(!ibv_query_qp(opened, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}) &&
	       opened->state == IBV_QPS_INIT);
}

static void missing_verbs(void)
{
	struct loop l = new_loop();
	assert(!ibv_import_pd(l.context, l.pd->handle) && errno == EOPNOTSUPP);
	assert(ibv_query_ece(l.qp, &(struct ibv_ece){0}) == EOPNOTSUPP);
	assert(rsocket(AF_INET, SOCK_STREAM, 0) == -1 && errno == EOPNOTSUPP);
}

static struct rdma_cm_id *new_listener(void)
{
	struct rdma_cm_id *id;
	assert(!rdma_create_id(MUST(rdma_create_event_channel()), &id, NULL, RDMA_PS_TCP) && !rdma_listen(id, 1));
	return id;
}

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

// Gives a loop an extended CQ and QP, and starts a poll of one completion.
static struct ibv_cq_ex *enter_poll(struct loop *l)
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
	                                   .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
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

static void arm_within_poll(void)
{
	struct loop l = new_loop();
	struct ibv_cq_ex *cq = enter_poll(&l);
	assert(!ibv_req_notify_cq(l.cq, 0));
	ibv_end_poll(cq);
	assert(!post_empty_write(&l, 1) && await_cq_event(l.channel) == l.cq);
}

static void await_child(void)
{
	int status;
	assert(wait(&status) > 0 && status == 0);
}

// The child must not set the parent's CQ back, which would make it overflow.
static void fork_within_poll(void)
{
	struct loop l = new_loop();
	struct ibv_cq_ex *cq = enter_poll(&l);
	int go[2];
	assert(!pipe(go));
	if (!fork()) {
		assert(read(go[0], &(char){0}, 1) == 1);
		assert(ibv_resize_cq(l.cq, 2) == EIO && ibv_next_poll(cq) == EIO);
		ibv_end_poll(cq);
		free_loop(&l);
		exit(0);
	}
	ibv_end_poll(cq);
	assert(!post_empty_write(&l, 1) && next_completion(l.cq).wr_id == 1);
	assert(write(go[1], "", 1) == 1);
	await_child();
	assert(!post_empty_write(&l, 2) && next_completion(l.cq).wr_id == 2);
}

// The child must neither change nor post the parent's request.
static void fork_within_batch(void)
{
	struct loop l = new_loop();
	ibv_end_poll(enter_poll(&l));
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(l.qp);
	ibv_wr_start(qp);
	ibv_wr_rdma_write(qp, 0, 0);
	if (!fork()) {
		assert(post_empty_write(&l, 0) == EIO);
		ibv_wr_set_sge(qp, 0, 0, 1);
		assert(ibv_wr_complete(qp) == EIO);
		free_loop(&l);
		exit(0);
	}
	await_child();
	assert(!ibv_wr_complete(qp) && next_completion(l.cq).status == IBV_WC_SUCCESS);
}

// The events that the parent has yet to acknowledge do not hold up the child.
static void fork_during_events(void)
{
	struct loop l = new_loop();
	struct rdma_event_channel *channel = MUST(rdma_create_event_channel());
	struct sockaddr_in address = {AF_INET, htons(1), {htonl(INADDR_LOOPBACK)}, {0}};
	struct rdma_cm_id *id;
	struct rdma_cm_event *event;
	assert(!ibv_req_notify_cq(l.cq, 0) && !post_empty_write(&l, 0) && await_cq_event(l.channel) == l.cq);
	assert(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	assert(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000) && !rdma_get_cm_event(channel, &event));
	if (!fork()) {
		free_loop(&l);
		exit(rdma_destroy_id(id));
	}
	await_child();
	assert(next_completion(l.cq).status == IBV_WC_SUCCESS && !rdma_resolve_route(id, 1000));
}

// Queues whose new rings are out of reach say so, and lose nothing once a resize succeeds.
static void unmappable_resize(void)
{
	const int resources[] = {RLIMIT_NOFILE, RLIMIT_AS};
	for (size_t i = 0; i < sizeof resources / sizeof *resources; i++) {
		struct loop l = new_loop();
		struct ibv_srq *srq = MUST(ibv_create_srq(l.pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}}));
		struct ibv_srq_attr deeper = {.max_wr = 2};
		struct ibv_recv_wr *bad, receive = {0};
		struct rlimit limit;
		int expected = resources[i] == RLIMIT_AS ? ENOMEM : EMFILE;
		assert(!ibv_post_srq_recv(srq, &receive, &bad) && !post_empty_write(&l, 1));
		assert(!getrlimit(resources[i], &limit) && !setrlimit(resources[i], &(struct rlimit){0, limit.rlim_max}));
		assert(ibv_resize_cq(l.cq, 2) == expected && ibv_modify_srq(srq, &deeper, IBV_SRQ_MAX_WR) == expected);
		assert(!setrlimit(resources[i], &limit) && !post_empty_write(&l, 2));
		assert(ibv_poll_cq(l.cq, 1, &(struct ibv_wc){0}) == -EIO && ibv_req_notify_cq(l.cq, 0) == EIO);
		assert(ibv_post_srq_recv(srq, &receive, &bad) == EIO);

		assert(!ibv_resize_cq(l.cq, 2) && !ibv_modify_srq(srq, &deeper, IBV_SRQ_MAX_WR));
		assert(next_completion(l.cq).wr_id == 1 && next_completion(l.cq).wr_id == 2);
		assert(!ibv_post_srq_recv(srq, &receive, &bad) && ibv_post_srq_recv(srq, &receive, &bad) == ENOMEM);
		assert(!ibv_destroy_srq(srq));
		free_loop(&l);
	}
}

// Returns a loop with a QP of its own on the queue of another.
static struct loop beside(struct loop l)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = l.cq, .recv_cq = l.cq, .qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}, .sq_sig_all = 1};
	l.qp = MUST(ibv_create_qp(l.pd, &attr));
	connect_to_itself(l.qp);
	return l;
}

// Completes a request before it returns, by flushing it if need be.
static void complete(struct loop *l, uint64_t id)
{
	assert(!post_empty_write(l, id));
	assert(!ibv_modify_qp(l->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
}

// A QP that is destroyed or reset while its CQ is out of reach has no completions once the CQ is back.
static void discard_while_unmapped(void)
{
	struct loop l = new_loop(), destroyed = beside(l), reset = beside(l);
	complete(&destroyed, 1);
	complete(&l, 2);
	complete(&reset, 3);
	struct rlimit limit;
	assert(!getrlimit(RLIMIT_NOFILE, &limit) && !setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}));
	assert(ibv_resize_cq(l.cq, DEPTH) == EMFILE && !ibv_destroy_qp(destroyed.qp));
	for (int i = 0; i < 2; i++)
		assert(!ibv_modify_qp(reset.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
	assert(ibv_modify_qp(reset.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == EIO);
	assert(ibv_resize_cq(l.cq, DEPTH) == EMFILE && !setrlimit(RLIMIT_NOFILE, &limit));

	assert(!ibv_resize_cq(l.cq, DEPTH));
	assert(next_completion(l.cq).wr_id == 2 && !ibv_poll_cq(l.cq, 1, &(struct ibv_wc){0}));
	connect_to_itself(reset.qp);
	complete(&reset, 4);
	assert(!ibv_resize_cq(l.cq, DEPTH) && next_completion(l.cq).wr_id == 4);
	assert(!ibv_destroy_qp(reset.qp));
	free_loop(&l);
}

static void await_death(void)
{
	puts("waiting");
	fflush(stdout);
}

static void expect_death(struct loop *l)
{
	struct ibv_async_event event;
	assert(!ibv_get_async_event(l->context, &event) && event.event_type == IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	assert(ibv_get_async_event(l->context, &event) && errno == EIO);
	assert(post_empty_write(l, 0) == EIO && !ibv_alloc_pd(l->context) && errno == EIO);
	free_loop(l);
}

static void death_while_polling(void)
{
	struct loop l = new_loop();
	int count;
	await_death();
	while (!(count = ibv_poll_cq(l.cq, 1, &(struct ibv_wc){0})))
		;
	assert(count < 0);
	expect_death(&l);
}

static void death_within_poll(void)
{
	struct loop l = new_loop();
	struct ibv_cq_ex *cq = enter_poll(&l);
	int error;
	await_death();
	while ((error = ibv_next_poll(cq)) == ENOENT)
		;
	assert(error == EIO);
	ibv_end_poll(cq);
}

static void death_while_sleeping(void)
{
	struct loop l = new_loop();
	await_death();
	assert(!await_cq_event(l.channel) && errno == EIO);
	expect_death(&l);
}

static void death_while_listening(void)
{
	struct rdma_cm_id *id = new_listener();
	struct rdma_cm_event *event;
	await_death();
	assert(rdma_get_cm_event(id->channel, &event) && errno == EIO && !rdma_destroy_id(id));
}

#define CHECK(name)                                                                                                    \
	{                                                                                                              \
#name, name                                                                                            \
	}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} checks[] = {
		CHECK(any_memory),
		CHECK(bad_pointers),
		CHECK(unmapped_later),
		CHECK(full_queue),
		CHECK(threads),
		CHECK(forks),
		CHECK(channel_waits),
		CHECK(async_events),
		CHECK(shared_target),
		CHECK(missing_verbs),
		CHECK(rejection),
		CHECK(destroy_during_event),
		CHECK(arm_within_poll),
		CHECK(fork_within_poll),
		CHECK(fork_within_batch),
		CHECK(fork_during_events),
		CHECK(unmappable_resize),
		CHECK(discard_while_unmapped),
		CHECK(death_while_polling),
		CHECK(death_within_poll),
		CHECK(death_while_sleeping),
		CHECK(death_while_listening),
	};
	for (size_t i = 0; argc == 2 && i < sizeof checks / sizeof *checks; i++) {
		if (!strcmp(argv[1], checks[i].name)) {
			checks[i].run();
			return 0;
		}
	}
	fputs("no such check\n", stderr);
	return 2;
}
