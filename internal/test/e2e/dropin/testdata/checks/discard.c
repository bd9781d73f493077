// The completions of a QP that is destroyed or reset vanish.
#include "checks.h"

enum { EACH = 16 };

// A library that is built with -fsanitize-coverage=trace-pc calls this in each basic block.
static _Thread_local uint64_t basic_blocks;

void __sanitizer_cov_trace_pc(void)
{
	basic_blocks++;
}

// Completes EACH receives, with IDs from the one given, on a QP in RESET.
static void flush_receives(struct ibv_qp *qp, uint64_t id)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};
	assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	for (int i = 0; i < EACH; i++)
		assert(!ibv_post_recv(qp, &(struct ibv_recv_wr){.wr_id = id + i}, &(struct ibv_recv_wr *){NULL}));
	assert(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
}

static struct ibv_qp *new_flushed_qp(struct ibv_pd *pd, struct ibv_cq *cq, uint64_t id)
{
	struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {1, EACH, 1, 1, 0}};
	struct ibv_qp *qp = MUST(ibv_create_qp(pd, &attr));
	flush_receives(qp, id);
	return qp;
}

struct cost {
	uint64_t basic_blocks, nanoseconds;
};

// Destroys QPs whose completions wait in one CQ, in a scattered order and with a poll now and then.
static struct cost destroy_qps(int count)
{
	enum { STRIDE = 7 };
	struct loop l = new_loop();
	struct ibv_cq *cq = MUST(ibv_create_cq(l.context, count * EACH, NULL, NULL, 0));
	struct ibv_qp *qps[count];
	for (int i = 0; i < count; i++)
		qps[i] = new_flushed_qp(l.pd, cq, 0);
	struct cost before = {basic_blocks, nanoseconds(CLOCK_MONOTONIC)};
	for (int i = 0; i < count; i++) {
		assert(i % 10 || ibv_poll_cq(cq, 1, &(struct ibv_wc){0}) == 1);
		assert(!ibv_destroy_qp(qps[i * STRIDE % count]));
	}
	assert(!ibv_poll_cq(cq, 1, &(struct ibv_wc){0}) && !ibv_destroy_cq(cq));
	struct cost cost = {basic_blocks - before.basic_blocks, nanoseconds(CLOCK_MONOTONIC) - before.nanoseconds};
	free_loop(&l);
	return cost;
}

static void discard_work_is_linear(void)
{
	uint64_t few = destroy_qps(100).basic_blocks, many = destroy_qps(1000).basic_blocks;
	fprintf(stderr, "100 QPs took %" PRIu64 " basic blocks, and 1000 took %" PRIu64 "\n", few, many);
	assert(few && many < 15 * few);
}

static void time_discards(void)
{
	uint64_t few = destroy_qps(500).nanoseconds, many = destroy_qps(5000).nanoseconds;
	printf("%" PRIu64 " %" PRIu64 "\n", few, many);
}

enum { MODEL_QPS = 32, MODEL_DEPTH = MODEL_QPS * EACH };

// What a CQ should hold. An ID modulo MODEL_QPS * EACH, divided by EACH, is the index of its QP.
struct model {
	struct ibv_cq_ex *cq;
	uint64_t ids[MODEL_DEPTH];
	int count;
};

static void expect_oldest(struct model *m, uint64_t id)
{
	assert(m->count && id == m->ids[0]);
	memmove(m->ids, m->ids + 1, --m->count * sizeof *m->ids);
}

static void poll_model(struct model *m, int room, bool extended)
{
	int want = room < m->count ? room : m->count;
	struct ibv_wc wc[room];
	if (!extended) {
		assert(ibv_poll_cq(ibv_cq_ex_to_cq(m->cq), room, wc) == want);
		for (int i = 0; i < want; i++)
			expect_oldest(m, wc[i].wr_id);
		return;
	}
	assert(ibv_start_poll(m->cq, &(struct ibv_poll_cq_attr){0}) == (want ? 0 : ENOENT));
	for (int i = 1; i <= want; i++) {
		expect_oldest(m, m->cq->wr_id);
		assert(i == room || ibv_next_poll(m->cq) == (m->count ? 0 : ENOENT));
	}
	if (want)
		ibv_end_poll(m->cq);
}

static void replace_in_model(struct model *m, uint64_t first)
{
	int kept = 0;
	for (int i = 0; i < m->count; i++)
		if (m->ids[i] % MODEL_DEPTH / EACH != first % MODEL_DEPTH / EACH)
			m->ids[kept++] = m->ids[i];
	for (int i = 0; i < EACH; i++)
		m->ids[kept++] = first + i;
	m->count = kept;
}

// Through random resets, destructions, polls and resizes, a CQ keeps the order of the other completions,
// and has room for exactly its depth.
static void discards_keep_order_and_room(void)
{
	enum { SEED = 1, STEPS = 3000 };
	fprintf(stderr, "seed %d\n", SEED);
	srandom(SEED);
	struct loop l = new_loop();
	struct model m = {.cq = MUST(ibv_create_cq_ex(l.context, &(struct ibv_cq_init_attr_ex){.cqe = MODEL_DEPTH}))};
	struct ibv_cq *cq = ibv_cq_ex_to_cq(m.cq);
	struct ibv_qp *qps[MODEL_QPS] = {0};
	for (uint64_t step = 0; step < STEPS; step++) {
		// Every other stretch has no polls, and fills the queue.
		int action = random() % (step / 300 % 2 ? 3 : 5), n = random() % MODEL_QPS;
		uint64_t id = step * MODEL_DEPTH + n * EACH;
		if (action >= 3) {
			poll_model(&m, 1 + random() % (3 * EACH), action == 4);
		} else if (action == 2) {
			assert(m.count < 2 || ibv_resize_cq(cq, m.count - 1) == EINVAL);
			assert(!ibv_resize_cq(cq, m.count ? m.count : 1) && !ibv_resize_cq(cq, MODEL_DEPTH));
		} else if (action == 1 && qps[n]) {
			assert(!ibv_modify_qp(qps[n], &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
			flush_receives(qps[n], id);
			replace_in_model(&m, id);
		} else {
			assert(!qps[n] || !ibv_destroy_qp(qps[n]));
			qps[n] = new_flushed_qp(l.pd, cq, id);
			replace_in_model(&m, id);
		}
	}
	poll_model(&m, MODEL_DEPTH, false);
}

const struct check discard_checks[] = {
	CHECK(discard_work_is_linear),
	CHECK(time_discards),
	CHECK(discards_keep_order_and_room),
	{0},
};
