// Memory windows.
#include "internal.h"

struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct rxed_key_reply reply;
	struct mw *mw = malloc(sizeof *mw);
	if (!mw || rxed_alloc_mw(conn_of(pd->context), &(struct rxed_mw_request){pd->handle, type}, &reply, NULL))
		return fail(errno, mw);
	mw->verbs = (struct ibv_mw){
		.context = pd->context, .pd = pd, .rkey = reply.key, .handle = reply.handle, .type = type};
	mw->index = reply.key & ~KEY_TAG;
	return &mw->verbs;
}

// Binds a window of type 1, whose next key the library picks.
int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	if (bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED)
		return rxed_refuse(EINVAL, "a window of type 1 cannot be zero-based; use type 2");
	struct ibv_send_wr *bad, wr = {.wr_id = bind->wr_id,
	                               .opcode = IBV_WR_BIND_MW,
	                               .send_flags = bind->send_flags,
	                               .bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info}};
	int error = post_send(qp, &wr, &bad);
	if (!error)
		mw->rkey = wr.bind_mw.rkey;
	return error;
}

int dealloc_mw(struct ibv_mw *mw)
{
	if (rxed_release(conn_of(mw->context), mw->handle))
		return errno;
	free(mw);
	return 0;
}
