// Copying sends that are large, or in several elements, to memory that the daemon maps, which takes less time than
// its system calls would.
//
// A request that finds no room is published all the same, and staged by a later post. So a lane that fits in the
// processor's cache serves a queue of any depth, and the device reads the region itself if it comes first.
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

static const struct ibv_sge *list_of(const struct rxed_send_entry *entry)
{
	return (const struct ibv_sge *)(entry + 1);
}

static uint64_t length_of(const struct rxed_send_entry *entry)
{
	uint64_t length = 0;
	for (uint32_t i = 0; i < entry->count; i++)
		length += list_of(entry)[i].length;
	return length;
}

// Marks a request that is about to be published as one to stage.
void plan_staging(struct qp *qp, struct rxed_send_entry *entry)
{
	if (length_of(entry) > MAX_STAGED)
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

// Copies the elements of a request, and reports whether all were within reach.
static bool gather(struct qp *qp, char *to, const struct rxed_send_entry *entry)
{
	for (uint32_t i = 0; i < entry->count; i++) {
		struct ibv_sge sge = list_of(entry)[i];
		const void *data = locate_source(qp, sge);
		if (!data || !try_copy(to, data, sge.length, data))
			return false;
		to += sge.length;
	}
	return true;
}

// Stages a request, unless its bytes are out of reach. It returns false if it has to wait for room.
static bool stage(struct qp *qp, struct lane *lane, struct rxed_send_entry *entry)
{
	uint64_t start = lane->tail, size = (length_of(entry) + 63) & -64;
	if (start % RXED_LANE_SIZE + size > RXED_LANE_SIZE)
		start += RXED_LANE_SIZE - start % RXED_LANE_SIZE;
	if (start + size - lane->head > RXED_LANE_SIZE || lane->end - lane->first == RESERVATIONS)
		return false;
	uint64_t offset = lane->number * RXED_LANE_SIZE + start % RXED_LANE_SIZE;
	char *lanes = (char *)context_of(qp->verbs.context)->deliveries.mapping.start + RXED_LANES_OFFSET;
	if (gather(qp, lanes + offset, entry)) {
		lane->reservations[lane->end % RESERVATIONS].request = lane->next;
		lane->reservations[lane->end++ % RESERVATIONS].end = lane->tail = start + size;
		__atomic_store_n(&entry->compare, offset + 1, __ATOMIC_RELEASE);
	}
	return true;
}

// Comes before new requests are published on a QP that has a lane, since the device would not wait for their copies.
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
