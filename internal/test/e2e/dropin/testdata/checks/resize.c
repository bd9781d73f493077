// Resizes whose new ring cannot be mapped.
#include "checks.h"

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

const struct check resize_checks[] = {
	CHECK(unmappable_resize),
	CHECK(discard_while_unmapped),
	{0},
};
