// Posting, polling and the verbs around them.
#include "checks.h"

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

// Returns the tail of the process's only CQ, which is the first word of its memory.
static uint32_t *find_cq_tail(void)
{
	FILE *maps = MUST(fopen("/proc/self/maps", "r"));
	char line[256];
	while (!strstr(MUST(fgets(line, sizeof line, maps)), "rxed-cq"))
		;
	fclose(maps);
	return (uint32_t *)strtoul(line, NULL, 16);
}

static void impossible_tail(void)
{
	struct loop l = new_loop();
	*find_cq_tail() = DEPTH + 1;
	assert(ibv_poll_cq(l.cq, 1, &(struct ibv_wc){0}) == -EIO);
	free_loop(&l);
}

// A stamp is fixed, and the stamps of two completions are as far apart on both clocks.
static void wallclock_stamps(void)
{
	struct loop l = new_loop();
	uint64_t before = nanoseconds(CLOCK_REALTIME);
	struct ibv_cq_ex *cq = enter_poll(&l);
	uint64_t stamp = ibv_wc_read_completion_wallclock_ns(cq), offset = stamp - ibv_wc_read_completion_ts(cq);
	assert(before <= stamp && stamp <= nanoseconds(CLOCK_REALTIME));
	for (int i = 0; i < 100000; i++)
		assert(ibv_wc_read_completion_wallclock_ns(cq) == stamp);
	for (int i = 0; i < 100; i++) {
		ibv_end_poll(cq);
		assert(!post_empty_write(&l, 0));
		while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}))
			;
		assert(ibv_wc_read_completion_wallclock_ns(cq) == ibv_wc_read_completion_ts(cq) + offset);
	}
}

const struct check queues_checks[] = {
	CHECK(full_queue),
	CHECK(threads),
	CHECK(shared_target),
	CHECK(missing_verbs),
	CHECK(impossible_tail),
	CHECK(wallclock_stamps),
	{0},
};
