// With hardware, the completions of a QP vanish when it is reset or destroyed, and programs rely on that.
#include <search.h>

#include "internal.h"

// Up to this many completions are searched in the ring. More move to the backlog, so that each is
// looked at once however many QPs go.
#define SHORT_SEARCH 64

// Takes a QP's completions out of a locked queue.
static void remove_entries(struct cq *cq, uint32_t qpn)
{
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
}

// In the tree of departed QPs, a key is no pointer but the number itself.
static int by_number(const void *a, const void *b)
{
	return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static bool has_departed(const struct departed *departed, uintptr_t qpn)
{
	return tfind((void *)qpn, &departed->qpns, by_number);
}

static void add_departed(struct departed *departed, uintptr_t qpn)
{
	if (!tsearch((void *)qpn, &departed->qpns, by_number))
		departed->incomplete = true;
}

// Removes any one number from a tree that is not empty.
static uint32_t take_departed(struct departed *departed)
{
	void *root = *(void **)departed->qpns;
	tdelete(root, &departed->qpns, by_number);
	return (uintptr_t)root;
}

static void discard(struct cq *cq, uint32_t qpn)
{
	pthread_mutex_lock(&cq->lock);
	if (cq->ring.stale) {
		pthread_mutex_lock(&cq->arming);
		add_departed(&cq->departed, qpn);
		pthread_mutex_unlock(&cq->arming);
	} else {
		remove_entries(cq, qpn);
	}
	pthread_mutex_unlock(&cq->lock);
}

// Follows a resize that has succeeded. The caller holds both locks.
void discard_departed(struct cq *cq)
{
	while (cq->departed.qpns)
		remove_entries(cq, take_departed(&cq->departed));
}

static bool awaits_discard(struct cq *cq, uint32_t qpn)
{
	if (!cq)
		return false;
	pthread_mutex_lock(&cq->arming);
	bool found = has_departed(&cq->departed, qpn);
	pthread_mutex_unlock(&cq->arming);
	return found;
}

// Refuses to start a QP whose number has old completions yet to be discarded: its new ones would go with them.
int check_discarded(const struct ibv_qp *qp)
{
	if (conn_of(qp->context)->lost)
		return 0;
	if (awaits_discard((struct cq *)qp->send_cq, qp->qp_num) || awaits_discard((struct cq *)qp->recv_cq, qp->qp_num))
		return refuse_stale();
	return 0;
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

// Frees what discarding has allocated for a queue that is being destroyed.
void forget_discards(struct cq *cq)
{
	if (conn_of(cq->verbs.context)->inherited) // The fork may have come in the middle of a change.
		return;
	while (cq->departed.qpns)
		take_departed(&cq->departed);
	backlog_clear(&cq->backlog);
}
