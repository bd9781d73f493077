/*
 * A libibverbs program with one QP and one registered buffer, driven line by line.
 *
 *   peer QP_TYPE GID BUFFER_BYTES PSN QKEY
 *
 * It answers its start, and each command, with one line: "ok" and any values. It prints each
 * completion as it arrives, on a line that starts with "wc". Numbers are decimal, and types,
 * opcodes and statuses have libibverbs' values. Any error ends the program. Send a command only
 * after the answer to the last. It sleeps between events, to leave the CPU to Soft-RoCE.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PORT = 1, HOP_LIMIT = 64, QUEUE_DEPTH = 4096, RNR_TIMER_640_US = 12 };

static struct ibv_context *device;
static struct ibv_comp_channel *channel;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static int gid_index;
static uint32_t first_psn, qkey;

/* Where a UD QP sends. */
static struct ibv_ah *ud_path;
static uint32_t ud_qpn;

/* The requests of the last "post" that have yet to enter the send queue. */
static struct {
	uint64_t opcode, id, offset, length, remote, rkey, imm, compare_add, swap, count, stride, depth;
} batch;
static uint64_t outstanding;

/* Verbs report failure in two ways. */
static void check(int code, const char *what)
{
	if (code)
		errx(1, "%s: %s", what, strerror(code > 0 ? code : errno));
}

static void *need(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

static uint64_t to_number(const char *text)
{
	char *end;
	uint64_t n = strtoull(text, &end, 10);

	if (*end)
		errx(1, "%s is not a number", text);
	return n;
}

static union ibv_gid to_gid(const char *text)
{
	union ibv_gid gid;

	if (inet_pton(AF_INET6, text, gid.raw) != 1)
		errx(1, "%s is not a GID", text);
	return gid;
}

/* word and number return the current command's next argument. */
static const char *word(void)
{
	const char *text = strtok(NULL, " \n");

	if (!text)
		errx(1, "too few arguments");
	return text;
}

static uint64_t number(void)
{
	return to_number(word());
}

static uint8_t *range(uint64_t offset, uint64_t length)
{
	if (offset > mr->length || length > mr->length - offset)
		errx(1, "%" PRIu64 " bytes at %" PRIu64 " are outside the buffer", length, offset);
	return (uint8_t *)mr->addr + offset;
}

static struct ibv_sge segment(uint64_t offset, uint64_t length)
{
	return (struct ibv_sge){ (uintptr_t)range(offset, length), length, mr->lkey };
}

/* Opens whichever device has the GID. */
static void open_device(const char *name)
{
	union ibv_gid wanted = to_gid(name), gid;
	struct ibv_device **list = need(ibv_get_device_list(NULL), "list devices");

	for (; *list; list++) {
		device = need(ibv_open_device(*list), "open device");
		for (gid_index = 0; !ibv_query_gid(device, PORT, gid_index, &gid); gid_index++)
			if (!memcmp(&gid, &wanted, sizeof(gid)))
				return;
		check(ibv_close_device(device), "close device");
	}
	errx(1, "no device has GID %s", name);
}

static struct ibv_cq *create_cq(void)
{
	struct ibv_cq *cq = need(ibv_create_cq(device, QUEUE_DEPTH, NULL, channel, 0), "create CQ");

	check(ibv_req_notify_cq(cq, 0), "arm CQ");
	return cq;
}

static void create_qp(enum ibv_qp_type type, size_t size)
{
	const int remote = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
	struct ibv_pd *pd = need(ibv_alloc_pd(device), "allocate PD");

	mr = need(ibv_reg_mr(pd, need(calloc(1, size), "allocate buffer"), size, IBV_ACCESS_LOCAL_WRITE | remote),
		  "register buffer");
	channel = need(ibv_create_comp_channel(device), "create completion channel");

	/* Two CQs, because a failed completion has no opcode to tell its queue by. */
	struct ibv_qp_init_attr init = {
		.send_cq = create_cq(),
		.recv_cq = create_cq(),
		.cap = { .max_send_wr = QUEUE_DEPTH, .max_recv_wr = QUEUE_DEPTH, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = type,
		.sq_sig_all = 1,
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT, .qkey = qkey, .qp_access_flags = remote };
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);

	qp = need(ibv_create_qp(pd, &init), "create QP");
	check(ibv_modify_qp(qp, &attr, mask), "move QP to INIT");
}

static enum ibv_mtu to_mtu(uint64_t bytes)
{
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++)
		if (bytes == 128u << mtu)
			return mtu;
	errx(1, "%" PRIu64 " is not a path MTU", bytes);
}

/* connect GID QPN PSN MTU TIMEOUT RETRIES RNR_RETRIES READ_DEPTH */
static void do_connect(void)
{
	int rtr = IBV_QP_STATE, rts = IBV_QP_STATE | IBV_QP_SQ_PSN;
	struct ibv_qp_attr attr = {
		.ah_attr = { .is_global = 1, .port_num = PORT, .grh = { .sgid_index = gid_index, .hop_limit = HOP_LIMIT } },
		.sq_psn = first_psn,
		.min_rnr_timer = RNR_TIMER_640_US,
	};

	attr.ah_attr.grh.dgid = to_gid(word());
	attr.dest_qp_num = number();
	attr.rq_psn = number();
	attr.path_mtu = to_mtu(number());
	attr.timeout = number();
	attr.retry_cnt = number();
	attr.rnr_retry = number();
	attr.max_rd_atomic = attr.max_dest_rd_atomic = number();

	if (qp->qp_type == IBV_QPT_UD) {
		ud_path = need(ibv_create_ah(qp->pd, &attr.ah_attr), "create address handle");
		ud_qpn = attr.dest_qp_num;
	} else {
		rtr |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	}
	if (qp->qp_type == IBV_QPT_RC) {
		rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		rts |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	}
	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(qp, &attr, rtr), "move QP to RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(qp, &attr, rts), "move QP to RTS");
	puts("ok");
}

/* fill OFFSET LENGTH SEED writes the bytes that Pattern returns in Go. */
static void do_fill(void)
{
	uint64_t offset = number(), length = number();
	uint32_t state = number();
	uint8_t *bytes = range(offset, length);

	for (uint64_t i = 0; i < length; i++) {
		state = state * 1664525 + 1013904223;
		bytes[i] = state >> 24;
	}
	puts("ok");
}

/* crc OFFSET LENGTH answers with the IEEE CRC-32. */
static void do_crc(void)
{
	uint64_t offset = number(), length = number();
	const uint8_t *bytes = range(offset, length);
	uint32_t table[256], crc = ~0u;

	for (uint32_t i = 0; i < 256; i++) {
		table[i] = i;
		for (int bit = 0; bit < 8; bit++)
			table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xedb88320 : 0);
	}
	for (uint64_t i = 0; i < length; i++)
		crc = crc >> 8 ^ table[(crc ^ bytes[i]) & 0xff];
	printf("ok %" PRIu32 "\n", ~crc);
}

/* load OFFSET answers with a 64-bit word. */
static void do_load(void)
{
	uint64_t value;

	memcpy(&value, range(number(), sizeof(value)), sizeof(value));
	printf("ok %" PRIu64 "\n", value);
}

/* store OFFSET VALUE */
static void do_store(void)
{
	uint64_t offset = number(), value = number();

	memcpy(range(offset, sizeof(value)), &value, sizeof(value));
	puts("ok");
}

/* recv ID OFFSET LENGTH COUNT STRIDE */
static void do_recv(void)
{
	uint64_t id = number(), offset = number(), length = number(), count = number(), stride = number();

	for (uint64_t i = 0; i < count; i++) {
		struct ibv_sge sge = segment(offset + i * stride, length);
		struct ibv_recv_wr wr = { .wr_id = id + i, .sg_list = &sge, .num_sge = length > 0 }, *bad;

		check(ibv_post_recv(qp, &wr, &bad), "post receive");
	}
	puts("ok");
}

static void post_one(void)
{
	struct ibv_sge sge = segment(batch.offset, batch.length);
	struct ibv_send_wr *bad, wr = {
		.wr_id = batch.id,
		.sg_list = &sge,
		.num_sge = batch.length > 0,
		.opcode = batch.opcode,
		.imm_data = htonl(batch.imm),
	};

	if (qp->qp_type == IBV_QPT_UD) {
		wr.wr.ud.ah = ud_path;
		wr.wr.ud.remote_qpn = ud_qpn;
		wr.wr.ud.remote_qkey = qkey;
	} else if (wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = batch.remote;
		wr.wr.atomic.rkey = batch.rkey;
		wr.wr.atomic.compare_add = batch.compare_add;
		wr.wr.atomic.swap = batch.swap;
	} else {
		wr.wr.rdma.remote_addr = batch.remote;
		wr.wr.rdma.rkey = batch.rkey;
	}
	check(ibv_post_send(qp, &wr, &bad), "post send");
}

static void fill_send_queue(void)
{
	for (; batch.count && outstanding < batch.depth; batch.count--, outstanding++) {
		post_one();
		batch.id++;
		batch.offset += batch.stride;
		/* Atomics keep to one word, and only their results move on. */
		if (batch.opcode != IBV_WR_ATOMIC_CMP_AND_SWP && batch.opcode != IBV_WR_ATOMIC_FETCH_AND_ADD)
			batch.remote += batch.stride;
	}
}

/* post OPCODE ID OFFSET LENGTH REMOTE RKEY IMM COMPARE_ADD SWAP COUNT STRIDE DEPTH */
static void do_post(void)
{
	if (batch.count)
		errx(1, "%" PRIu64 " requests of the last batch are still to be posted", batch.count);
	if (qp->state == IBV_QPS_INIT)
		errx(1, "connect before posting");
	batch.opcode = number();
	batch.id = number();
	batch.offset = number();
	batch.length = number();
	batch.remote = number();
	batch.rkey = number();
	batch.imm = number();
	batch.compare_add = number();
	batch.swap = number();
	batch.count = number();
	batch.stride = number();
	batch.depth = number();
	if (!batch.depth || batch.depth > QUEUE_DEPTH)
		batch.depth = QUEUE_DEPTH;
	fill_send_queue();
	puts("ok");
}

static void run_command(char *line)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} commands[] = {
		{ "connect", do_connect }, { "fill", do_fill }, { "crc", do_crc },   { "load", do_load },
		{ "store", do_store },     { "recv", do_recv }, { "post", do_post },
	};
	const char *name = strtok(line, " \n");

	for (size_t i = 0; name && i < sizeof(commands) / sizeof(*commands); i++) {
		if (!strcmp(name, commands[i].name)) {
			commands[i].run();
			return;
		}
	}
	errx(1, "unknown command %s", line);
}

/* wc RECEIVE ID STATUS OPCODE BYTES HAS_IMM IMM SOURCE_QP */
static void report_completions(void)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;
	int n;

	check(ibv_get_cq_event(channel, &cq, &context), "read CQ event");
	ibv_ack_cq_events(cq, 1);
	check(ibv_req_notify_cq(cq, 0), "arm CQ");
	while ((n = ibv_poll_cq(cq, 1, &wc)) > 0) {
		/* Soft-RoCE sets the flag on sends too, where it means nothing. */
		int has_imm = cq == qp->recv_cq && (wc.wc_flags & IBV_WC_WITH_IMM);

		printf("wc %d %" PRIu64 " %u %u %u %d %u %u\n", cq == qp->recv_cq, wc.wr_id, wc.status, wc.opcode,
		       wc.byte_len, has_imm, has_imm ? ntohl(wc.imm_data) : 0, wc.src_qp);
		if (cq == qp->send_cq)
			outstanding--;
	}
	check(n, "poll CQ");
	fill_send_queue();
}

int main(int argc, char **argv)
{
	if (argc != 6)
		errx(2, "usage: peer QP_TYPE GID BUFFER_BYTES PSN QKEY");
	first_psn = to_number(argv[4]);
	qkey = to_number(argv[5]);
	open_device(argv[2]);
	create_qp(to_number(argv[1]), to_number(argv[3]));
	printf("ok %u %" PRIuPTR " %u\n", qp->qp_num, (uintptr_t)mr->addr, mr->rkey);

	for (;;) {
		struct pollfd fds[] = { { .fd = channel->fd, .events = POLLIN }, { .fd = 0, .events = POLLIN } };
		char line[512];

		check(fflush(stdout), "write");
		if (poll(fds, 2, -1) < 0 && errno != EINTR)
			err(1, "poll");
		if (fds[0].revents)
			report_completions();
		if (!fds[1].revents)
			continue;
		if (!fgets(line, sizeof(line), stdin))
			return 0;
		run_command(line);
	}
}
