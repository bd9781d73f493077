// Polls while the device adds completions from another core.
#include "checks.h"

enum { QPS = 128, CQS = 2, IN_FLIGHT = 8, COMPLETIONS = 200000 };

// An ID holds the index of the QP, and above it the number of the request.
struct race {
	struct ibv_cq_ex *cqs[CQS];
	struct loop loops[QPS];
	uint64_t completed[QPS];
};

// Takes at most one completion, and reports whether there was one.
typedef bool take_one(struct ibv_cq_ex *cq, uint64_t *id);

static bool take_classic(struct ibv_cq_ex *cq, uint64_t *id)
{
	struct ibv_wc wc;
	int count = ibv_poll_cq(ibv_cq_ex_to_cq(cq), 1, &wc);
	assert(count == 0 || (count == 1 && wc.status == IBV_WC_SUCCESS));
	if (count)
		*id = wc.wr_id;
	return count;
}

static bool take_extended(struct ibv_cq_ex *cq, uint64_t *id)
{
	int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});
	if (error == ENOENT)
		return false;
	assert(!error && cq->status == IBV_WC_SUCCESS && ibv_wc_read_opcode(cq) == IBV_WC_RDMA_WRITE);
	*id = cq->wr_id;
	ibv_end_poll(cq);
	return true;
}

static void run_race(take_one *take)
{
	static struct race race;
	struct loop first = new_loop();
	for (int i = 0; i < CQS; i++)
		race.cqs[i] =
			MUST(ibv_create_cq_ex(first.context, &(struct ibv_cq_init_attr_ex){.cqe = QPS * IN_FLIGHT}));
	for (int i = 0; i < QPS; i++) {
		first.cq = ibv_cq_ex_to_cq(race.cqs[i % CQS]);
		race.loops[i] = beside(first);
	}
	// Each round empties the queues, so that polls wait at the tail while the device moves it.
	for (uint64_t round = 0; round < COMPLETIONS / (QPS * IN_FLIGHT); round++) {
		for (uint64_t i = 0; i < QPS * IN_FLIGHT; i++)
			assert(!post_empty_write(&race.loops[i % QPS], round * QPS * IN_FLIGHT + i));
		for (int left = QPS * IN_FLIGHT, turn = 0; left; turn = (turn + 1) % CQS) {
			uint64_t id;
			if (take(race.cqs[turn], &id)) {
				assert(id / QPS == race.completed[id % QPS]++);
				left--;
			}
		}
	}
}

static void racing_poll(void)
{
	run_race(take_classic);
}

static void racing_extended_poll(void)
{
	run_race(take_extended);
}

const struct check racing_checks[] = {
	CHECK(racing_poll),
	CHECK(racing_extended_poll),
	{0},
};
