// Resizes whose new ring cannot be mapped.
#include "checks.h"

// A resize that fails leaves its queue working, with all its entries.
static void unmappable_resize(void)
{
	const int resources[] = {RLIMIT_NOFILE, RLIMIT_AS};
	for (size_t i = 0; i < sizeof resources / sizeof *resources; i++) {
		struct loop l = new_loop();
		struct ibv_srq *srq = MUST(ibv_create_srq(l.pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}}));
		struct ibv_srq_attr deeper = {.max_wr = 2};
		struct ibv_recv_wr *bad, receive = {0};
		struct rlimit limit;
		int expected = resources[i] == RLIMIT_AS ? ENOMEM : EMFILE, depth = l.cq->cqe;
		assert(!ibv_post_srq_recv(srq, &receive, &bad) && !post_empty_write(&l, 1));
		assert(!getrlimit(resources[i], &limit) && !setrlimit(resources[i], &(struct rlimit){0, limit.rlim_max}));
		assert(ibv_resize_cq(l.cq, 2) == expected && ibv_modify_srq(srq, &deeper, IBV_SRQ_MAX_WR) == expected);
		assert(ibv_resize_cq(l.cq, 0) == EINVAL && ibv_resize_cq(l.cq, -1) == EINVAL);
		assert(!setrlimit(resources[i], &limit) && !post_empty_write(&l, 2) && l.cq->cqe == depth);
		assert(next_completion(l.cq).wr_id == 1 && !ibv_req_notify_cq(l.cq, 0));
		assert(ibv_post_srq_recv(srq, &receive, &bad) == ENOMEM);

		assert(!ibv_resize_cq(l.cq, 2) && !ibv_modify_srq(srq, &deeper, IBV_SRQ_MAX_WR));
		assert(l.cq->cqe == 2 && next_completion(l.cq).wr_id == 2);
		assert(!ibv_post_srq_recv(srq, &receive, &bad) && ibv_post_srq_recv(srq, &receive, &bad) == ENOMEM);
		assert(!ibv_destroy_srq(srq));
		free_loop(&l);
	}
}

// After a resize has failed, a QP that is destroyed or reset loses its completions, and can start again.
static void discard_after_failed_resize(void)
{
	struct loop l = new_loop(), destroyed = beside(l), reset = beside(l);
	complete(&destroyed, 1);
	complete(&l, 2);
	complete(&reset, 3);
	struct rlimit limit;
	assert(!getrlimit(RLIMIT_NOFILE, &limit) && !setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}));
	assert(ibv_resize_cq(l.cq, DEPTH) == EMFILE && !ibv_destroy_qp(destroyed.qp));
	assert(!ibv_modify_qp(reset.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
	assert(!setrlimit(RLIMIT_NOFILE, &limit));
	assert(next_completion(l.cq).wr_id == 2 && !ibv_poll_cq(l.cq, 1, &(struct ibv_wc){0}));
	connect_to_itself(reset.qp);
	complete(&reset, 4);
	assert(!ibv_resize_cq(l.cq, DEPTH) && next_completion(l.cq).wr_id == 4);
	assert(!ibv_destroy_qp(reset.qp));
	free_loop(&l);
}

// A limit on the size of files applies to a memfd too, and passing it raises a signal.
static void resize_beyond_file_size(void)
{
	struct loop l = new_loop();
	complete(&l, 1);
	struct rlimit limit;
	assert(!getrlimit(RLIMIT_FSIZE, &limit) && !setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, limit.rlim_max}));
	assert(!ibv_resize_cq(l.cq, 1000) && l.cq->cqe == 1024 && !post_empty_write(&l, 2));
	assert(next_completion(l.cq).wr_id == 1 && next_completion(l.cq).wr_id == 2);
	free_loop(&l);
}

const struct check resize_checks[] = {
	CHECK(unmappable_resize),
	CHECK(discard_after_failed_resize),
	CHECK(resize_beyond_file_size),
	{0},
};
