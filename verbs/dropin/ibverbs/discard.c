// With hardware, the completions of a QP vanish when it is reset or destroyed, and programs rely on that.
#include "internal.h"

// Up to this many completions are searched in the ring. More move to the backlog, so that each is
// looked at once however many QPs go.
#define SHORT_SEARCH 64

// Takes a QP's completions out of a queue.
static void discard(struct cq *cq, uint32_t qpn)
{
	pthread_mutex_lock(&cq->lock);
	refresh_tail(cq);
	while (cq->tail - cq->head > SHORT_SEARCH && backlog_push(&cq->backlog, load_completion(&cq->ring, cq->head)))
		cq->head++;
	backlog_drop(&cq->backlog, qpn);
	uint32_t kept = cq->tail; // In the ring, the others close up towards the tail.
	for (uint32_t i = kept; i-- != cq->head;) {
		struct rxed_cq_entry entry = load_completion(&cq->ring, i);
		if (entry.qpn != qpn)
			*(struct rxed_cq_entry *)slot_of(&cq->ring, --kept) = entry;
	}
	cq->head = kept;
	free_slots(cq);
	pthread_mutex_unlock(&cq->lock);
}

// Follows the reset or the end of a QP.
void discard_completions(const struct ibv_qp *qp)
{
	if (conn_of(qp->context)->lost) // After a fork they are the parent's.
		return;
	if (qp->send_cq)
		discard((struct cq *)qp->send_cq, qp->qp_num);
	if (qp->recv_cq && qp->recv_cq != qp->send_cq)
		discard((struct cq *)qp->recv_cq, qp->qp_num);
}
