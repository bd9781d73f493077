// Posting work requests. What the device finds wrong with a request, it reports in the completion.
#include <endian.h>

#include "internal.h"

_Static_assert(sizeof(struct ibv_sge) == sizeof(struct rxed_sge) &&
                       offsetof(struct ibv_sge, lkey) == offsetof(struct rxed_sge, key),
               "scatter lists are copied as they are");

// Checks that a queue exists and can take a request after some earlier ones that are not yet published.
static int check_room(struct ibv_context *verbs, struct work_queue *queue, uint32_t earlier)
{
	struct context *context = context_of(verbs);
	if (context->conn.lost)
		return errno = EIO;
	if (!queue->ring.shared)
		return rxed_refuse(EINVAL,
		                   "the QP has no such queue; post receives to its SRQ, and sends to an XRC initiator");
	uint32_t index = queue->tail + earlier;
	if (index - queue->head >= queue->ring.slots)
		queue->head = load_head(&queue->ring);
	if (index - queue->head >= queue->ring.slots)
		return errno = daemon_is_gone(context) ? EIO : ENOMEM;
	return 0;
}

static void copy_sges(void *to, const struct ibv_sge *list, size_t count)
{
	for (size_t i = 0; i < count; i++)
		((struct ibv_sge *)to)[i] = list[i];
}

// Finds the slot of the next request. The send queue is locked, here and in the functions below.
int begin_send(struct qp *qp, uint32_t earlier, struct rxed_send_entry **entry)
{
	int error = check_room(qp->verbs.context, &qp->send, earlier);
	if (error)
		return error;
	if (load_state(&qp->send.ring) < IBV_QPS_RTS)
		return rxed_refuse(EINVAL, "the QP is not ready to send; move it to RTS first");
	*entry = slot_of(&qp->send.ring, qp->send.tail + earlier);
	return 0;
}

int put_sges(struct qp *qp, struct rxed_send_entry *entry, const struct ibv_sge *list, size_t count)
{
	if (count > qp->send.max_sge)
		return rxed_refuse(EINVAL, "the request has more elements than max_send_sge; create the QP with more");
	entry->flags &= ~IBV_SEND_INLINE;
	entry->count = count;
	copy_sges(entry + 1, list, count);
	return 0;
}

int append_inline(struct qp *qp, struct rxed_send_entry *entry, const void *data, size_t size)
{
	if (entry->count + size > qp->cap.max_inline_data || size > qp->cap.max_inline_data)
		return rxed_refuse(EINVAL, "the request has more bytes than max_inline_data; create the QP with more");
	if (size)
		memcpy((char *)(entry + 1) + entry->count, data, size);
	entry->count += size;
	entry->flags |= IBV_SEND_INLINE;
	return 0;
}

// The device finds the window by the key, so only the tag comes from the key that the program gives.
int put_bind(struct qp *qp, struct rxed_send_entry *entry, const struct ibv_mw *mw, uint32_t rkey,
             const struct ibv_mw_bind_info *info)
{
	if (!mw || mw->context != qp->verbs.context)
		return rxed_refuse(EINVAL, "the bind names no window of the QP's context; set mw to one");
	entry->rkey = ((const struct mw *)mw)->index | (rkey & KEY_TAG);
	entry->region = info->mr ? info->mr->lkey : 0;
	entry->remote_addr = info->addr;
	entry->operand = info->length;
	entry->access = info->mw_access_flags;
	return 0;
}

void publish_sends(struct qp *qp, uint32_t count)
{
	if (!count)
		return;
	if (context_of(qp->verbs.context)->copies)
		copy_sends(qp, count);
	qp->send.tail += count;
	if (qp->copier.lane)
		stage_sends(qp);
	publish_tail(&qp->send.ring, qp->send.tail);
	ring_doorbell(&context_of(qp->verbs.context)->doorbells, qp->worker, qp->doorbell);
}

static int put_data(struct qp *qp, struct rxed_send_entry *entry, const struct ibv_send_wr *wr)
{
	if (!(wr->send_flags & IBV_SEND_INLINE))
		return put_sges(qp, entry, wr->sg_list, wr->num_sge);
	int error = 0;
	for (int i = 0; i < wr->num_sge && !error; i++)
		error = append_inline(qp, entry, (void *)(uintptr_t)wr->sg_list[i].addr, wr->sg_list[i].length);
	return error;
}

static int put_destination(struct qp *qp, struct rxed_send_entry *entry, const struct ibv_send_wr *wr)
{
	if (qp->verbs.qp_type == IBV_QPT_XRC_SEND)
		entry->dest = wr->qp_type.xrc.remote_srqn;
	if (qp->verbs.qp_type != IBV_QPT_UD)
		return 0;
	if ((wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_SEND_WITH_IMM) || !wr->wr.ud.ah)
		return rxed_refuse(EINVAL, "a datagram must be a SEND with an address handle");
	entry->ah = HANDLE_ON(qp->verbs.context, wr->wr.ud.ah);
	entry->dest = wr->wr.ud.remote_qpn;
	entry->qkey = wr->wr.ud.remote_qkey;
	return 0;
}

static int put_send(struct qp *qp, struct rxed_send_entry *entry, const struct ibv_send_wr *wr)
{
	*entry = (struct rxed_send_entry){.id = wr->wr_id,
	                                  .op = wr->opcode,
	                                  .flags = wr->send_flags & PLAIN_SEND_FLAGS,
	                                  .imm = be32toh(wr->imm_data),
	                                  .remote_addr = wr->wr.rdma.remote_addr,
	                                  .rkey = wr->wr.rdma.rkey};
	if (put_destination(qp, entry, wr))
		return errno;
	switch ((int)wr->opcode) {
	case IBV_WR_SEND_WITH_INV:
		entry->rkey = wr->invalidate_rkey;
		return put_data(qp, entry, wr);
	case IBV_WR_SEND:
	case IBV_WR_SEND_WITH_IMM:
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
	case IBV_WR_ATOMIC_WRITE:
		return put_data(qp, entry, wr);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		entry->rkey = wr->wr.atomic.rkey;
		entry->compare = wr->wr.atomic.compare_add;
		entry->operand =
			wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? wr->wr.atomic.swap : wr->wr.atomic.compare_add;
		return put_sges(qp, entry, wr->sg_list, wr->num_sge);
	case IBV_WR_RDMA_READ:
		return put_sges(qp, entry, wr->sg_list, wr->num_sge);
	case IBV_WR_LOCAL_INV:
		entry->rkey = wr->invalidate_rkey;
		return 0;
	case IBV_WR_BIND_MW:
		return put_bind(qp, entry, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
	default:
		return rxed_refuse(EINVAL, "the device has no such opcode");
	}
}

int post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct qp *qp = (struct qp *)verbs;
	uint32_t count = 0;
	int error = 0;
	lock_queue(verbs->context, &qp->send.lock);
	for (; wr; wr = wr->next, count++) {
		struct rxed_send_entry *entry = NULL;
		if ((error = begin_send(qp, count, &entry)) || (error = put_send(qp, entry, wr))) {
			*bad_wr = wr;
			break;
		}
	}
	publish_sends(qp, count);
	unlock_queue(verbs->context, &qp->send.lock);
	return error;
}

static int put_receive(struct ibv_context *context, struct work_queue *queue, const struct ibv_recv_wr *wr)
{
	if (check_room(context, queue, 0))
		return errno;
	if ((uint32_t)wr->num_sge > queue->max_sge)
		return rxed_refuse(EINVAL, "the receive has more elements than the queue takes; create it with more");
	struct rxed_recv_entry *entry = slot_of(&queue->ring, queue->tail++);
	*entry = (struct rxed_recv_entry){.id = wr->wr_id, .count = wr->num_sge};
	copy_sges(entry + 1, wr->sg_list, wr->num_sge);
	return 0;
}

static int post_receives(struct ibv_context *context, struct work_queue *queue, struct ibv_recv_wr *wr,
                         struct ibv_recv_wr **bad_wr)
{
	int error = 0;
	lock_queue(context, &queue->lock);
	uint32_t before = queue->tail;
	while (wr && !(error = put_receive(context, queue, wr)))
		wr = wr->next;
	if (queue->tail != before)
		publish_tail(&queue->ring, queue->tail);
	unlock_queue(context, &queue->lock);
	if (error)
		*bad_wr = wr;
	return error;
}

int post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct qp *qp = (struct qp *)verbs;
	const struct ring *status = &qp->send.ring;
	if (!status->shared || load_state(status) == IBV_QPS_RESET) {
		*bad_wr = wr;
		return rxed_refuse(EINVAL,
		                   "the QP is in RESET or is an XRC target; move it to INIT, or post to an SRQ");
	}
	int error = post_receives(verbs->context, &qp->recv, wr, bad_wr);
	// The device looks for receives when a message needs one, except that it must flush them.
	// The QP may have failed during the post, so this needs the state anew.
	if (load_state(status) == IBV_QPS_ERR && error != EIO)
		ring_doorbell(&context_of(verbs->context)->doorbells, qp->worker, qp->doorbell);
	return error;
}

int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return post_receives(srq->context, &((struct srq *)srq)->queue, wr, bad_wr);
}
