// Binding memory windows.
#include "checks.h"

static char memory[SIZE];

// Posts a bind, and returns the error.
typedef int post_bind(struct ibv_qp *qp, struct ibv_mw *mw, uint32_t key, struct ibv_mw_bind_info info);

static int post_classic(struct ibv_qp *qp, struct ibv_mw *mw, uint32_t key, struct ibv_mw_bind_info info)
{
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_BIND_MW, .bind_mw = {mw, key, info}};
	return ibv_post_send(qp, &wr, &bad);
}

static int post_extended(struct ibv_qp *verbs, struct ibv_mw *mw, uint32_t key, struct ibv_mw_bind_info info)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(verbs);
	ibv_wr_start(qp);
	ibv_wr_bind_mw(qp, mw, key, &info);
	return ibv_wr_complete(qp);
}

static void bind_named_window(post_bind *post)
{
	struct loop l = new_loop(), foreign = new_loop();
	ibv_end_poll(enter_poll(&l));
	struct ibv_mr *mr = MUST(ibv_reg_mr(l.pd, memory, SIZE, WRITABLE | IBV_ACCESS_MW_BIND));
	struct ibv_mw_bind_info info = {mr, (uintptr_t)memory, SIZE, IBV_ACCESS_REMOTE_WRITE};
	struct ibv_mw *mw = MUST(ibv_alloc_mw(l.pd, IBV_MW_TYPE_2)), *other = MUST(ibv_alloc_mw(l.pd, IBV_MW_TYPE_2));
	assert(post(l.qp, NULL, mw->rkey, info) == EINVAL);
	assert(post(l.qp, MUST(ibv_alloc_mw(foreign.pd, IBV_MW_TYPE_2)), mw->rkey, info) == EINVAL);

	const uint32_t index = mw->rkey & ~0xffu, keys[] = {0x12, other->rkey, UINT32_MAX, index | 0x34};
	for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
		assert(!post(l.qp, mw, keys[i], info) && next_completion(l.cq).status == IBV_WC_SUCCESS);
		mw->rkey = keys[i]; // Programs keep their key there.
		struct ibv_mr window = {.addr = memory, .rkey = index | (keys[i] & 0xff)};
		assert(copy(&l, &window, mr) == IBV_WC_SUCCESS);
		struct ibv_send_wr *bad, invalidate = {.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = window.rkey};
		assert(!ibv_post_send(l.qp, &invalidate, &bad) && next_completion(l.cq).status == IBV_WC_SUCCESS);
	}
	assert(!ibv_dealloc_mw(mw) && !ibv_dereg_mr(mr)); // The other window was never bound.
}

static void bind_names_window(void)
{
	bind_named_window(post_classic);
}

static void extended_bind_names_window(void)
{
	bind_named_window(post_extended);
}

const struct check windows_checks[] = {
	CHECK(bind_names_window),
	CHECK(extended_bind_names_window),
	{0},
};
