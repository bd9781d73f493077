// Polling a completion queue, in the classic way and in the extended one.
#include <endian.h>

#include "internal.h"

// How long a queue stays empty before a poll asks whether the daemon is alive, in nanoseconds.
#define PATIENCE 100000000

// Returns how many completions there were when the tail was last read.
static uint32_t waiting(const struct cq *cq)
{
	return cq->backlog.count + (cq->tail - cq->head);
}

// Takes the oldest of those that wait, and puts its data in place.
static struct rxed_cq_entry take(struct cq *cq)
{
	struct context *context = context_of(cq->verbs.context);
	struct rxed_cq_entry entry =
		cq->backlog.count ? backlog_pop(&cq->backlog) : load_completion(&cq->ring, cq->head++);
	if (entry.delivery > atomic_load_explicit(&context->deliveries.done, memory_order_acquire))
		deliver(context, &entry);
	return entry;
}

// Gives the device the slots of the completions that are gone. It is denied one for each completion in the
// backlog, so that the queue overflows, and refuses to shrink, just as if they were in the ring.
void free_slots(struct cq *cq)
{
	publish_head(&cq->ring, cq->head - cq->backlog.count);
}

// This is the only reader of a CQ's tail. It ignores one that the ring cannot hold, and reports whether it took it.
bool refresh_tail(struct cq *cq)
{
	uint32_t tail = load_tail(&cq->ring);
	bool possible = tail - cq->head <= cq->ring.slots;
	if (possible)
		cq->tail = tail;
	return possible;
}

// Looks for new completions. It returns 0 if any wait, ENOENT if some may yet come, or else why none will.
static int look(struct cq *cq, struct context *context)
{
	bool overflowed = load_state(&cq->ring); // The device sets it after the last tail.
	if (!refresh_tail(cq))
		return rxed_refuse(EIO, "the CQ's memory has been overwritten; look for a stray pointer");
	if (waiting(cq)) {
		cq->next_check = 0;
		return 0;
	}
	if (overflowed)
		return EOVERFLOW;
	int64_t now = nanoseconds(CLOCK_MONOTONIC_COARSE);
	if (cq->next_check && now < cq->next_check)
		return ENOENT;
	bool due = cq->next_check;
	cq->next_check = now + PATIENCE;
	return due && daemon_is_gone(context) ? EIO : ENOENT;
}

// Locks a queue that has completions. Otherwise it returns ENOENT, or why none will come.
static int lock_unless_empty(struct cq *cq)
{
	struct context *context = context_of(cq->verbs.context);
	if (context->conn.lost)
		return errno = EIO;
	for (bool yielded = false;; yielded = true) {
		pthread_mutex_lock(&cq->lock);
		int error = look(cq, context);
		if (!error)
			return 0;
		pthread_mutex_unlock(&cq->lock);
		if (error != ENOENT)
			return errno = error;
		if (yielded || !give_way(&context->doorbells))
			return ENOENT;
	}
}

// Frees the slots of the completions that were taken, and unlocks the queue.
static void unlock(struct cq *cq)
{
	free_slots(cq);
	pthread_mutex_unlock(&cq->lock);
}

static unsigned int flags_of(const struct rxed_cq_entry *entry)
{
	return entry->flags & (IBV_WC_GRH | IBV_WC_WITH_IMM | IBV_WC_WITH_INV);
}

// Immediate data is in network order, and an invalidated key is not.
static __be32 imm_of(const struct rxed_cq_entry *entry)
{
	return entry->flags & IBV_WC_WITH_INV ? entry->imm : htobe32(entry->imm);
}

// On RoCE, hardware gives a datagram's kind of header in place of its service level. UCX relies on it.
static uint8_t sl_of(const struct rxed_cq_entry *entry)
{
	enum { NO_HEADER, ROCE_V2_IPV6, ROCE_V2_IPV4 };
	if (!(entry->flags & IBV_WC_GRH))
		return NO_HEADER;
	return entry->flags & RXED_IB_WITH_IPV6 ? ROCE_V2_IPV6 : ROCE_V2_IPV4;
}

int poll_cq(struct ibv_cq *verbs, int room, struct ibv_wc *wc)
{
	struct cq *cq = (struct cq *)verbs;
	int error = lock_unless_empty(cq);
	if (error)
		return error == ENOENT ? 0 : -error;
	int count = 0;
	for (; count < room && waiting(cq); count++) {
		struct rxed_cq_entry entry = take(cq);
		wc[count] = (struct ibv_wc){.wr_id = entry.id,
		                            .status = entry.status,
		                            .opcode = entry.op,
		                            .vendor_err = entry.cause,
		                            .byte_len = entry.length,
		                            .imm_data = imm_of(&entry),
		                            .qp_num = entry.qpn,
		                            .src_qp = entry.src_qp,
		                            .wc_flags = flags_of(&entry),
		                            .sl = sl_of(&entry)};
	}
	unlock(cq);
	return count;
}

int req_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
	struct cq *cq = (struct cq *)verbs;
	if (conn_of(verbs->context)->lost)
		return errno = EIO;
	if (!verbs->channel) // The event would have nowhere to go.
		return 0;
	pthread_mutex_lock(&cq->arming);
	arm_ring(&cq->ring, solicited_only);
	pthread_mutex_unlock(&cq->arming);
	atomic_thread_fence(memory_order_seq_cst); // The program's next poll comes after the request.
	return 0;
}

static int next_poll(struct ibv_cq_ex *verbs)
{
	struct cq *cq = (struct cq *)verbs;
	if (conn_of(verbs->context)->inherited)
		return errno = EIO;
	// A program may wait here, and post more, for as long as it likes before it ends the poll.
	free_slots(cq);
	if (!waiting(cq)) {
		struct context *context = context_of(verbs->context);
		int error = context->conn.lost ? EIO : look(cq, context);
		if (error == ENOENT) {
			give_way(&context->doorbells);
			return ENOENT;
		}
		if (error)
			return errno = error;
	}
	cq->current = take(cq);
	cq->wallclock = 0;
	verbs->wr_id = cq->current.id;
	verbs->status = cq->current.status;
	return 0;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	if (attr && attr->comp_mask)
		return errno = EINVAL;
	int error = lock_unless_empty((struct cq *)cq);
	return error ? error : next_poll(cq);
}

static void end_poll(struct ibv_cq_ex *cq)
{
	if (!conn_of(cq->context)->inherited)
		unlock((struct cq *)cq);
}

// Defines the function that reads one field of the current completion.
#define READER(type, name, value)                                                                                      \
	static type read_##name(struct ibv_cq_ex *cq)                                                                  \
	{                                                                                                              \
		__attribute__((unused)) const struct rxed_cq_entry *entry = &((struct cq *)cq)->current;               \
		return value;                                                                                          \
	}

READER(enum ibv_wc_opcode, opcode, entry->op)
READER(uint32_t, vendor_err, entry->cause)
READER(uint32_t, byte_len, entry->length)
READER(__be32, imm_data, imm_of(entry))
READER(uint32_t, qp_num, entry->qpn)
READER(uint32_t, src_qp, entry->src_qp)
READER(unsigned int, wc_flags, flags_of(entry))
READER(uint32_t, slid, 0)
READER(uint8_t, sl, sl_of(entry))
READER(uint8_t, dlid_path_bits, 0)
READER(uint64_t, completion_ts, entry->time)

// Returns how far the wall clock is ahead of the monotonic one. The coarse clocks move together,
// so their difference is exact unless they tick between the readings.
static int64_t wallclock_offset(void)
{
	for (int tries = 1;; tries++) {
		int64_t monotonic = nanoseconds(CLOCK_MONOTONIC_COARSE), wall = nanoseconds(CLOCK_REALTIME_COARSE);
		if (nanoseconds(CLOCK_MONOTONIC_COARSE) == monotonic || tries == 3)
			return wall - monotonic;
	}
}

// The first reading is kept, because the wall clock may be set before the next.
static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *verbs)
{
	struct cq *cq = (struct cq *)verbs;
	if (!cq->wallclock)
		cq->wallclock = cq->current.time + wallclock_offset();
	return cq->wallclock;
}

void add_extended_polling(struct ibv_cq_ex *cq)
{
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_opcode = read_opcode;
	cq->read_vendor_err = read_vendor_err;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_src_qp = read_src_qp;
	cq->read_wc_flags = read_wc_flags;
	cq->read_slid = read_slid;
	cq->read_sl = read_sl;
	cq->read_dlid_path_bits = read_dlid_path_bits;
	cq->read_completion_ts = read_completion_ts;
	cq->read_completion_wallclock_ns = read_completion_wallclock_ns;
}
