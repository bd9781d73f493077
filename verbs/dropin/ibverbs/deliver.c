// The client's end of the delivery log, in which the device leaves small messages. Copying them to their
// buffers here saves the daemon a system call for each.
#include <sched.h>
#include <search.h>
#include <unistd.h>

#include "internal.h"

void open_deliveries(struct context *context)
{
	struct deliveries *d = &context->deliveries;
	struct mapping mapping = {0};
	int fd = -1;
	if (!make_shared(&mapping, &fd, RXED_DELIVERY_MEMORY_SIZE) && fd >= 0) {
		pthread_mutex_lock(&d->lock);
		d->mapping = mapping;
		pthread_mutex_unlock(&d->lock);
		context->copies = !rxed_open_deliveries(&context->conn, SEND_FD(&fd));
	}
	if (fd >= 0)
		close(fd);
}

static void keep_key(void *key)
{
	(void)key;
}

void close_deliveries(struct context *context)
{
	deliver_all(context);
	unmap_shared(&context->deliveries.mapping);
	if (!context->conn.inherited)
		tdestroy(context->deliveries.unmapped, keep_key);
}

static int by_value(const void *a, const void *b)
{
	return (a > b) - (a < b);
}

// Takes the log from the device, and returns its head.
static uint64_t claim(struct context *context, struct rxed_delivery_header *log)
{
	for (;;) {
		uint64_t head = log->head & -RXED_DELIVERY_SIZE, expected = head;
		if (atomic_compare_exchange_strong(&log->head, &expected, head | RXED_CLIENT_DELIVERS) ||
		    daemon_is_gone(context))
			return head;
		sched_yield();
	}
}

// The last bytes land after the others, for a thread that watches them.
static bool place(char *buffer, const char *data, size_t length)
{
	size_t body = length - smaller(length, RXED_TAIL_SIZE);
	if (!try_copy(buffer, data, body, buffer))
		return false;
	atomic_thread_fence(memory_order_release);
	return try_copy(buffer + body, data + body, length - body, buffer + body);
}

// Carries out the log, which is locked.
static void carry_out(struct context *context, struct deliveries *d)
{
	struct rxed_delivery_header *log = d->mapping.start;
	uint64_t head = claim(context, log);
	for (uint64_t tail = atomic_load_explicit(&log->tail, memory_order_acquire); head < tail;) {
		const struct rxed_delivery *record = (void *)((char *)(log + 1) + head % RXED_DELIVERY_LOG_SIZE);
		size_t length = smaller(record->length, RXED_MAX_DELIVERY);
		head += sizeof *record + ((length + RXED_DELIVERY_SIZE - 1) & -RXED_DELIVERY_SIZE);
		if (!place((char *)(uintptr_t)record->addr, (const char *)(record + 1), length))
			tsearch((void *)(uintptr_t)head, &d->unmapped, by_value);
	}
	atomic_store_explicit(&log->head, head, memory_order_release);
	if (!d->unmapped)
		atomic_store_explicit(&d->done, head, memory_order_release);
}

// Follows the end or the reset of anything, after which the program may use its buffers for other things.
void deliver_all(struct context *context)
{
	struct deliveries *d = &context->deliveries;
	if (context->conn.inherited) // The log is the parent's.
		return;
	pthread_mutex_lock(&d->lock);
	if (d->mapping.start)
		carry_out(context, d);
	pthread_mutex_unlock(&d->lock);
}

// Puts the data of a completion in place. If its buffer is not there, the completion and its QP fail.
void deliver(struct context *context, struct rxed_cq_entry *entry)
{
	struct deliveries *d = &context->deliveries;
	pthread_mutex_lock(&d->lock);
	if (d->mapping.start)
		carry_out(context, d);
	bool failed = d->unmapped && tdelete((void *)(uintptr_t)entry->delivery, &d->unmapped, by_value);
	pthread_mutex_unlock(&d->lock);
	if (failed && entry->status == IBV_WC_SUCCESS) {
		entry->status = IBV_WC_LOC_PROT_ERR;
		entry->cause = RXED_IB_CAUSE_LOCAL_KEY;
		rxed_fail_qp(&context->conn, &(struct rxed_fail_request){.qpn = entry->qpn, .undelivered = true}, NULL);
	}
}
