// Copying large sends to memory that the daemon maps, which takes less time than its system calls would.
//
// A request is published first and staged later, as room comes free. So a lane that fits in the processor's cache
// serves a queue of any depth, and the device reads the region itself if it comes first.
#include "internal.h"

enum { MAX_STAGED = RXED_LANE_SIZE / 4, RESERVATIONS = 256 };

struct lane {
	uint32_t number;
	uint32_t next;       // The first request that has not been looked at.
	uint64_t head, tail; // The bytes in use. Positions only grow.
	uint32_t first, end; // Of the reservations.
	struct {
		uint32_t request;
		uint64_t end;
	} reservations[RESERVATIONS];
};

// Gives a QP one of the context's lanes, if one is free. The first to send large messages get them.
static struct lane *claim_lane(struct context *context, struct qp *qp)
{
	uint32_t used = context->deliveries.lanes, number = __builtin_ctz(~used);
	if (number >= RXED_LANES || !atomic_compare_exchange_strong(&context->deliveries.lanes, &used, used | 1u << number))
		return NULL;
	struct lane *lane = calloc(1, sizeof *lane);
	if (lane)
		*lane = (struct lane){.number = number, .next = qp->send.tail};
	else
		context->deliveries.lanes &= ~(1u << number);
	return lane;
}

// Follows the end of a QP.
void release_lane(struct qp *qp)
{
	if (qp->copier.lane)
		context_of(qp->verbs.context)->deliveries.lanes &= ~(1u << qp->copier.lane->number);
	free(qp->copier.lane);
}

// Marks a request with one element, which is about to be published, as one to stage.
void plan_staging(struct qp *qp, struct rxed_send_entry *entry, uint32_t length)
{
	if (length > MAX_STAGED)
		return;
	if (!qp->copier.lane)
		qp->copier.lane = claim_lane(context_of(qp->verbs.context), qp);
	if (qp->copier.lane) {
		entry->flags |= RXED_SEND_STAGED;
		entry->compare = 0;
	}
}

// Frees the bytes of the requests before head.
static void reclaim(struct lane *lane, uint32_t head)
{
	for (; lane->first != lane->end; lane->first++) {
		if ((int32_t)(lane->reservations[lane->first % RESERVATIONS].request - head) >= 0)
			break;
		lane->head = lane->reservations[lane->first % RESERVATIONS].end;
	}
	if (lane->first == lane->end) // The start is the most likely to be in the cache.
		lane->head = lane->tail = 0;
	if ((int32_t)(lane->next - head) < 0)
		lane->next = head;
}

// Stages a request, unless its bytes are out of reach. It returns false if it has to wait for room.
static bool stage(struct qp *qp, struct lane *lane, struct rxed_send_entry *entry)
{
	struct ibv_sge sge = *(struct ibv_sge *)(entry + 1);
	uint64_t start = lane->tail, size = (sge.length + 63ULL) & -64;
	if (start % RXED_LANE_SIZE + size > RXED_LANE_SIZE)
		start += RXED_LANE_SIZE - start % RXED_LANE_SIZE;
	if (start + size - lane->head > RXED_LANE_SIZE || lane->end - lane->first == RESERVATIONS)
		return false;
	uint64_t offset = lane->number * RXED_LANE_SIZE + start % RXED_LANE_SIZE;
	char *lanes = (char *)context_of(qp->verbs.context)->deliveries.mapping.start + RXED_LANES_OFFSET;
	const void *data = locate_source(qp, sge);
	if (data && try_copy(lanes + offset, data, sge.length, data)) {
		lane->reservations[lane->end % RESERVATIONS].request = lane->next;
		lane->reservations[lane->end++ % RESERVATIONS].end = lane->tail = start + size;
		__atomic_store_n(&entry->compare, offset + 1, __ATOMIC_RELEASE);
	}
	return true;
}

// Follows the publishing of requests on a QP that has a lane.
void stage_sends(struct qp *qp)
{
	struct lane *lane = qp->copier.lane;
	reclaim(lane, load_head(&qp->send.ring));
	for (; lane->next != qp->send.tail && !is_fenced(qp); lane->next++) {
		struct rxed_send_entry *entry = slot_of(&qp->send.ring, lane->next);
		if (entry->flags & RXED_SEND_STAGED && !stage(qp, lane, entry))
			return;
	}
}
