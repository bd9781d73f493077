// What a child may do with the objects that it inherits.
#include "checks.h"

static void await_child(void)
{
	int status;
	assert(wait(&status) > 0 && status == 0);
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
	await_child();
	write_own_memory(&l, 3);
	assert(!rdma_listen(id, 1));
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

const struct check fork_checks[] = {
	CHECK(forks),
	CHECK(fork_within_poll),
	CHECK(fork_within_batch),
	CHECK(fork_during_events),
	{0},
};
