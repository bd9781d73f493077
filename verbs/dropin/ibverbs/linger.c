// Programs post unreliable sends and at once destroy the address handle or the QP, because hardware
// has sent them by then. So destroying either first gives the daemon a moment to catch up.
#include <sched.h>

#include "internal.h"

// The longest wait, in nanoseconds.
#define LINGER 100000000

static void await_sends(struct qp *qp, int64_t deadline)
{
	const struct ring *ring = &qp->send.ring;
	uint32_t posted = load_tail(ring);
	while (!conn_of(qp->verbs.context)->lost && load_state(ring) == IBV_QPS_RTS &&
	       (int32_t)(posted - load_head(ring)) > 0 && nanoseconds(CLOCK_MONOTONIC) < deadline)
		sched_yield();
}

void linger_on_qp(struct qp *qp)
{
	if (qp->verbs.qp_type == IBV_QPT_UD || qp->verbs.qp_type == IBV_QPT_UC)
		await_sends(qp, nanoseconds(CLOCK_MONOTONIC) + LINGER);
}

void linger_on_datagrams(struct ibv_context *verbs)
{
	struct context *context = context_of(verbs);
	int64_t deadline = nanoseconds(CLOCK_MONOTONIC) + LINGER;
	struct qp *qp;
	pthread_mutex_lock(&context->lock);
	LIST_FOREACH (qp, &context->datagram_qps, datagram_qps)
		await_sends(qp, deadline);
	pthread_mutex_unlock(&context->lock);
}

void watch_datagrams(struct qp *qp)
{
	struct context *context = context_of(qp->verbs.context);
	if (qp->verbs.qp_type != IBV_QPT_UD)
		return;
	pthread_mutex_lock(&context->lock);
	LIST_INSERT_HEAD(&context->datagram_qps, qp, datagram_qps);
	pthread_mutex_unlock(&context->lock);
}

void unwatch_datagrams(struct qp *qp)
{
	struct context *context = context_of(qp->verbs.context);
	if (qp->verbs.qp_type != IBV_QPT_UD)
		return;
	pthread_mutex_lock(&context->lock);
	LIST_REMOVE(qp, datagram_qps);
	pthread_mutex_unlock(&context->lock);
}
