// The extended way to post, ibv_wr_*. Requests are built in their slots, and the device sees all
// of a batch or none of it.
#include <endian.h>

#include "internal.h"

#define DATAGRAM_OPS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)
#define CONNECTED_OPS                                                                                                  \
	(DATAGRAM_OPS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_LOCAL_INV |    \
	 IBV_QP_EX_WITH_BIND_MW)
#define RELIABLE_OPS                                                                                                   \
	(CONNECTED_OPS | IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | \
	 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_WRITE)

int check_send_ops(enum ibv_qp_type type, uint64_t ops)
{
	uint64_t known = type == IBV_QPT_UD ? DATAGRAM_OPS : type == IBV_QPT_UC ? CONNECTED_OPS : RELIABLE_OPS;
	return ops & ~known ? rxed_refuse(EOPNOTSUPP, "send_ops_flags has an operation that this type of QP lacks") : 0;
}

static void start(struct ibv_qp_ex *verbs)
{
	struct qp *qp = (struct qp *)verbs;
	lock_queue(qp->verbs.context, &qp->send.lock);
	qp->batch = (struct batch){0};
}

static void abort_batch(struct ibv_qp_ex *verbs)
{
	unlock_queue(verbs->qp_base.context, &((struct qp *)verbs)->send.lock);
}

static int complete(struct ibv_qp_ex *verbs)
{
	struct qp *qp = (struct qp *)verbs;
	int error = conn_of(qp->verbs.context)->lost ? EIO : qp->batch.error;
	if (error)
		errno = error;
	else
		publish_sends(qp, qp->batch.count);
	unlock_queue(qp->verbs.context, &qp->send.lock);
	return error;
}

// Adds a request to the batch, unless that has failed.
static void add(struct ibv_qp_ex *verbs, struct rxed_send_entry request)
{
	struct qp *qp = (struct qp *)verbs;
	struct batch *batch = &qp->batch;
	if (batch->error || (batch->error = begin_send(qp, batch->count, &batch->last)))
		return;
	request.id = verbs->wr_id;
	request.flags = verbs->wr_flags & PLAIN_SEND_FLAGS;
	*batch->last = request;
	batch->count++;
}

#define ADD(qp, ...) add(qp, (struct rxed_send_entry){__VA_ARGS__})

// Returns the request that a setter applies to, or NULL if the batch has failed.
static struct rxed_send_entry *last(struct ibv_qp_ex *verbs)
{
	struct batch *batch = &((struct qp *)verbs)->batch;
	if (conn_of(verbs->qp_base.context)->inherited)
		batch->error = EIO;
	if (!batch->error && !batch->last)
		batch->error = rxed_refuse(EINVAL, "a setter came before any request; call a builder first");
	return batch->error ? NULL : batch->last;
}

static void set_sge_list(struct ibv_qp_ex *verbs, size_t count, const struct ibv_sge *list)
{
	struct qp *qp = (struct qp *)verbs;
	if (last(verbs))
		qp->batch.error = put_sges(qp, qp->batch.last, list, count);
}

static void set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t addr, uint32_t length)
{
	set_sge_list(qp, 1, &(struct ibv_sge){addr, length, lkey});
}

static void set_inline_data(struct ibv_qp_ex *verbs, void *addr, size_t length)
{
	struct qp *qp = (struct qp *)verbs;
	if (last(verbs))
		qp->batch.error = append_inline(qp, qp->batch.last, addr, length);
}

static void set_inline_data_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *list)
{
	for (size_t i = 0; i < count; i++)
		set_inline_data(qp, list[i].addr, list[i].length);
}

static void set_ud_addr(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct rxed_send_entry *entry = last(qp);
	if (entry) {
		entry->ah = HANDLE_ON(qp->qp_base.context, ah);
		entry->dest = qpn;
		entry->qkey = qkey;
	}
}

static void set_xrc_srqn(struct ibv_qp_ex *qp, uint32_t srqn)
{
	struct rxed_send_entry *entry = last(qp);
	if (entry)
		entry->dest = srqn;
}

static void send_plain(struct ibv_qp_ex *qp)
{
	ADD(qp, .op = IBV_WR_SEND);
}

static void send_imm(struct ibv_qp_ex *qp, __be32 imm)
{
	ADD(qp, .op = IBV_WR_SEND_WITH_IMM, .imm = be32toh(imm));
}

static void send_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
	ADD(qp, .op = IBV_WR_SEND_WITH_INV, .rkey = rkey);
}

static void rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr)
{
	ADD(qp, .op = IBV_WR_RDMA_WRITE, .rkey = rkey, .remote_addr = addr);
}

static void rdma_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, __be32 imm)
{
	ADD(qp, .op = IBV_WR_RDMA_WRITE_WITH_IMM, .rkey = rkey, .remote_addr = addr, .imm = be32toh(imm));
}

static void rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr)
{
	ADD(qp, .op = IBV_WR_RDMA_READ, .rkey = rkey, .remote_addr = addr);
}

static void compare_swap(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, uint64_t compare, uint64_t swap)
{
	ADD(qp, .op = IBV_WR_ATOMIC_CMP_AND_SWP, .rkey = rkey, .remote_addr = addr, .compare = compare,
	    .operand = swap);
}

static void fetch_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, uint64_t amount)
{
	ADD(qp, .op = IBV_WR_ATOMIC_FETCH_AND_ADD, .rkey = rkey, .remote_addr = addr, .operand = amount);
}

static void atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, const void *word)
{
	ADD(qp, .op = IBV_WR_ATOMIC_WRITE, .rkey = rkey, .remote_addr = addr);
	set_inline_data(qp, (void *)word, sizeof(uint64_t));
}

static void local_inv(struct ibv_qp_ex *qp, uint32_t rkey)
{
	ADD(qp, .op = IBV_WR_LOCAL_INV, .rkey = rkey);
}

static void bind_window(struct ibv_qp_ex *verbs, struct ibv_mw *mw, uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	struct qp *qp = (struct qp *)verbs;
	ADD(verbs, .op = IBV_WR_BIND_MW);
	if (last(verbs))
		qp->batch.error = put_bind(qp, qp->batch.last, mw, rkey, info);
}

void add_extended_posting(struct ibv_qp_ex *qp)
{
	qp->wr_start = start;
	qp->wr_abort = abort_batch;
	qp->wr_complete = complete;
	qp->wr_set_sge = set_sge;
	qp->wr_set_sge_list = set_sge_list;
	qp->wr_set_inline_data = set_inline_data;
	qp->wr_set_inline_data_list = set_inline_data_list;
	qp->wr_set_ud_addr = set_ud_addr;
	qp->wr_set_xrc_srqn = set_xrc_srqn;
	qp->wr_send = send_plain;
	qp->wr_send_imm = send_imm;
	qp->wr_send_inv = send_inv;
	qp->wr_rdma_write = rdma_write;
	qp->wr_rdma_write_imm = rdma_write_imm;
	qp->wr_rdma_read = rdma_read;
	qp->wr_atomic_cmp_swp = compare_swap;
	qp->wr_atomic_fetch_add = fetch_add;
	((struct qp *)qp)->later.wr_atomic_write = atomic_write;
	qp->wr_local_inv = local_inv;
	qp->wr_bind_mw = bind_window;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *verbs)
{
	struct qp *qp = (struct qp *)verbs;
	return qp->is_extended ? &qp->extended : fail(EOPNOTSUPP, NULL);
}
