// Copying the data of send requests in the library, which saves the daemon a system call for each.
#include "internal.h"

static bool carries_data(enum ibv_wr_opcode op)
{
	return op == IBV_WR_RDMA_WRITE || op == IBV_WR_SEND || op == IBV_WR_RDMA_WRITE_WITH_IMM ||
	       op == IBV_WR_SEND_WITH_IMM || op == IBV_WR_SEND_WITH_INV;
}

// Reports whether a fenced request is outstanding. It, and all behind it, must see what earlier READs bring.
bool is_fenced(struct qp *qp)
{
	struct send_copier *copier = &qp->copier;
	copier->fenced = copier->fenced && (int32_t)(load_head(&qp->send.ring) - copier->fence_end) < 0;
	return copier->fenced;
}

// Returns the bytes of an element that is inside a region, or NULL.
const void *locate_source(struct qp *qp, struct ibv_sge sge)
{
	struct context *context = context_of(qp->verbs.context);
	struct send_copier *copier = &qp->copier;
	uint64_t changes = context->regions.changes;
	if (sge.lkey != copier->recent.key || changes != copier->changes) {
		copier->recent = find_span(context, sge.lkey);
		copier->changes = changes;
	}
	uint64_t offset = sge.addr - copier->recent.iova, length = copier->recent.length;
	return offset > length || sge.length > length - offset ? NULL : (void *)((uintptr_t)copier->recent.start + offset);
}

// Replaces the one element of a request with its bytes, if those can be had now.
static void copy_to_slot(struct qp *qp, struct rxed_send_entry *entry, struct ibv_sge sge)
{
	const void *data = is_fenced(qp) ? NULL : locate_source(qp, sge);
	if (!data || !try_copy(entry + 1, data, sge.length, data)) {
		*(struct ibv_sge *)(entry + 1) = sge;
		return;
	}
	entry->flags |= IBV_SEND_INLINE | RXED_SEND_COPIED;
	entry->count = sge.length;
	entry->operand = sge.addr;
	entry->region = sge.lkey;
}

// Comes just before some requests are published. Until then, a program that builds a batch may fill its buffers.
void copy_sends(struct qp *qp, uint32_t count)
{
	for (uint32_t i = qp->send.tail; i != qp->send.tail + count; i++) {
		struct rxed_send_entry *entry = slot_of(&qp->send.ring, i);
		if (entry->flags & IBV_SEND_FENCE) {
			qp->copier.fenced = true;
			qp->copier.fence_end = i + 1;
		}
		if (entry->flags & IBV_SEND_INLINE || !entry->count || !carries_data(entry->op))
			continue;
		struct ibv_sge sge = *(struct ibv_sge *)(entry + 1);
		if (entry->count > 1 || sge.length > qp->copier.limit)
			plan_staging(qp, entry);
		else if (sge.length)
			copy_to_slot(qp, entry, sge);
	}
}
