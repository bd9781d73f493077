#include "copies.h"

struct end a, b;

struct ibv_context *open_first(void)
{
	return MUST(ibv_open_device(MUST(ibv_get_device_list(NULL))[0]));
}

char *new_memory(void)
{
	char *bytes = mmap(NULL, MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert(bytes != MAP_FAILED);
	return bytes;
}

struct end new_end(struct ibv_context *context, char *bytes)
{
	struct end e = {.pd = MUST(ibv_alloc_pd(context)), .cq = MUST(ibv_create_cq(context, 512, NULL, NULL, 0))};
	e.mr = MUST(ibv_reg_mr(e.pd, e.bytes = bytes, MEMORY, EVERY_RIGHT));
	struct ibv_qp_init_attr_ex attr = {.send_cq = e.cq,
	                                   .recv_cq = e.cq,
	                                   .qp_type = IBV_QPT_RC,
	                                   .cap = {256, 256, 2, 1, 0},
	                                   .sq_sig_all = 1,
	                                   .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
	                                   .pd = e.pd,
	                                   .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
	e.qp = MUST(ibv_create_qp_ex(context, &attr));
	return e;
}

void connect_to(struct end *e, uint32_t qpn)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
	                           .port_num = 1,
	                           .qp_access_flags = EVERY_RIGHT,
	                           .path_mtu = IBV_MTU_1024,
	                           .dest_qp_num = qpn,
	                           .timeout = 20,
	                           .retry_cnt = 7,
	                           .rnr_retry = 7,
	                           .max_rd_atomic = 16,
	                           .max_dest_rd_atomic = 16,
	                           .ah_attr = {.is_global = 1, .port_num = 1, .grh.sgid_index = IPV4_GID}};
	assert(!ibv_query_gid(e->qp->context, 1, IPV4_GID, &attr.ah_attr.grh.dgid));
	assert(!ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	assert(!ibv_modify_qp(e->qp, &attr,
	                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	                              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	assert(!ibv_modify_qp(e->qp, &attr,
	                      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	                              IBV_QP_MAX_QP_RD_ATOMIC));
}

void new_pair(void)
{
	a = new_end(open_first(), new_memory());
	b = new_end(open_first(), new_memory());
	connect_to(&a, b.qp->qp_num);
	connect_to(&b, a.qp->qp_num);
}

void fill(char *bytes, size_t size, unsigned seed)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = rand_r(&seed) | 1;
}

bool is_zero(const char *bytes, size_t size)
{
	return !bytes[0] && !memcmp(bytes, bytes + 1, size - 1);
}

struct ibv_sge range(struct ibv_mr *mr, size_t offset, size_t size)
{
	return (struct ibv_sge){(uintptr_t)mr->addr + offset, size, mr->lkey};
}

void post(enum ibv_wr_opcode op, struct ibv_sge sge, size_t remote, unsigned flags)
{
	struct ibv_send_wr *bad, wr = {.opcode = op, .sg_list = &sge, .num_sge = 1, .send_flags = flags};
	if (op == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic = (typeof(wr.wr.atomic)){(uintptr_t)b.mr->addr + remote, 1, 0, b.mr->rkey};
	else if (op != IBV_WR_SEND)
		wr.wr.rdma = (typeof(wr.wr.rdma)){(uintptr_t)b.mr->addr + remote, b.mr->rkey};
	assert(!ibv_post_send(a.qp, &wr, &bad));
}

void receive(struct ibv_sge sge)
{
	struct ibv_recv_wr *bad, wr = {.wr_id = sge.addr, .sg_list = &sge, .num_sge = 1};
	assert(!ibv_post_recv(b.qp, &wr, &bad));
}

enum ibv_wc_status status_of(struct end *e)
{
	struct ibv_wc wc;
	int count;
	while (!(count = ibv_poll_cq(e->cq, 1, &wc)))
		;
	assert(count == 1);
	return wc.status;
}

void write_works(void)
{
	static unsigned seed;
	FOR_EACH_SIZE (size) {
		fill(a.bytes, size, ++seed);
		post(IBV_WR_RDMA_WRITE, range(a.mr, 0, size), 0, 0);
		assert(!status_of(&a) && !memcmp(a.bytes, b.bytes, size));
	}
}

extern const struct check semantics_checks[], process_checks[];

int main(int argc, char **argv)
{
	static const struct check *const lists[] = {semantics_checks, process_checks};
	setbuf(stdout, NULL);
	for (size_t i = 0; argc == 2 && i < sizeof lists / sizeof *lists; i++) {
		for (const struct check *c = lists[i]; c->name; c++) {
			if (!strcmp(argv[1], c->name)) {
				c->run();
				return 0;
			}
		}
	}
	fputs("no such check\n", stderr);
	return 2;
}
