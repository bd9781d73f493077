// What a program may rely on, whoever copies its data.
#include "copies.h"

// The test counts the daemon's system calls and looks at its listing, and then ends this process.
static void small_sends(void)
{
	new_pair();
	for (size_t i = 0; i < 3000; i++) { // The delivery log wraps.
		size_t size = 1 + i % 256;
		fill(a.bytes + i, size, i);
		receive(range(b.mr, i, size));
		post(IBV_WR_SEND, range(a.mr, i, size), 0, 0);
		assert(!status_of(&a) && !status_of(&b) && !memcmp(a.bytes + i, b.bytes + i, size));
	}
	for (size_t size = 1; size < 500; size++) { // A header in an element of its own.
		struct ibv_sge list[] = {range(a.mr, 1000, 9), range(a.mr, 0, size)};
		struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_SEND, .sg_list = list, .num_sge = 2};
		fill(a.bytes, 2000, size);
		receive(range(b.mr, 0, 9 + size));
		assert(!ibv_post_send(a.qp, &wr, &bad) && !status_of(&a) && !status_of(&b));
		assert(!memcmp(b.bytes, a.bytes + 1000, 9) && !memcmp(b.bytes + 9, a.bytes, size));
	}
	puts("sent");
	pause();
}

// Many lanes' worth of messages, each with bytes of its own. The test sees that the daemon has not read all.
static void staged_sends(void)
{
	enum { OUTSTANDING = 10 };
	new_pair();
	for (unsigned round = 0; round < 20; round++) {
		size_t size = LARGE - round * 4999;
		fill(a.bytes, OUTSTANDING * size, round);
		assert(!ibv_modify_qp(a.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_SQD}, IBV_QP_STATE));
		for (int i = 0; i < 3 * OUTSTANDING; i++) { // The last find the lane full.
			size_t at = i % OUTSTANDING * size;
			post(IBV_WR_RDMA_WRITE, range(a.mr, at, size), at, 0);
		}
		assert(!ibv_modify_qp(a.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE));
		for (int i = 0; i < 3 * OUTSTANDING; i++) { // Each post stages more.
			size_t at = i % OUTSTANDING * size;
			assert(!status_of(&a));
			post(IBV_WR_RDMA_WRITE, range(a.mr, at, size), at, 0);
		}
		for (int i = 0; i < 3 * OUTSTANDING; i++)
			assert(!status_of(&a));
		assert(!memcmp(a.bytes, b.bytes, OUTSTANDING * size));
	}
}

static struct ibv_sge spoil(struct end *e, int how, size_t size)
{
	struct ibv_sge sge = range(e->mr, 0, size);
	if (how == 0)
		sge.lkey++;
	if (how == 1)
		sge.addr += MEMORY - size + 1;
	if (how == 2)
		sge.addr = 8;
	if (how == 3)
		assert(!ibv_dereg_mr(e->mr));
	if (how == 4)
		sge.lkey = MUST(ibv_reg_mr(MUST(ibv_alloc_pd(e->pd->context)), e->bytes, MEMORY, EVERY_RIGHT))->lkey;
	return sge;
}

static void bad_keys(void)
{
	FOR_EACH_SIZE (size) {
		for (int how = 0; how < 5; how++) {
			new_pair();
			write_works();
			post(IBV_WR_RDMA_WRITE, spoil(&a, how, size), LARGE, 0);
			assert(status_of(&a) == IBV_WC_LOC_PROT_ERR && is_zero(b.bytes + LARGE, size));

			new_pair();
			receive(spoil(&b, how, size));
			post(IBV_WR_SEND, range(a.mr, 0, size), 0, 0);
			assert(status_of(&a) == IBV_WC_REM_OP_ERR && status_of(&b) == IBV_WC_LOC_PROT_ERR);
		}
	}
}

// Puts an empty file in a region's place, where it raises SIGBUS, or else nothing, which raises SIGSEGV.
static void lose(struct end *e, bool by_file)
{
	if (by_file)
		assert(mmap(e->bytes, MEMORY, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memfd_create("", 0), 0) == e->bytes);
	else
		assert(!munmap(e->bytes, MEMORY));
}

static void bad_addresses(void)
{
	FOR_EACH_SIZE (size) {
		for (int by_file = 0; by_file < 2; by_file++) {
			new_pair();
			lose(&a, by_file);
			post(IBV_WR_RDMA_WRITE, range(a.mr, 0, size), 0, 0);
			assert(status_of(&a) == IBV_WC_LOC_PROT_ERR);

			new_pair();
			lose(&b, by_file);
			post(IBV_WR_RDMA_WRITE, range(a.mr, 0, size), 0, 0);
			assert(status_of(&a) == IBV_WC_REM_ACCESS_ERR);

			new_pair();
			lose(&b, by_file);
			receive(range(b.mr, 0, size));
			post(IBV_WR_SEND, range(a.mr, 0, size), 0, 0);
			assert(status_of(&b) == IBV_WC_LOC_PROT_ERR);
			struct ibv_qp_attr attr;
			assert(!ibv_query_qp(b.qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
			assert(attr.qp_state == IBV_QPS_ERR);
		}
	}
}

static void other_addresses(void)
{
	new_pair();
	fill(a.bytes, MEMORY, 1);
	struct ibv_mr *from = MUST(ibv_reg_mr_iova(a.pd, a.bytes + 4096, 4096, (uintptr_t)a.bytes, 0));
	struct ibv_mr *to = MUST(ibv_reg_mr(b.pd, b.bytes, 4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ZERO_BASED));
	for (int moved = 0; moved < 2; moved++) {
		receive((struct ibv_sge){16, SMALL, to->lkey});
		post(IBV_WR_SEND, (struct ibv_sge){(uintptr_t)a.bytes + 8, SMALL, from->lkey}, 0, 0);
		assert(!status_of(&a) && !status_of(&b) && !memcmp(b.bytes + 16, a.bytes + (moved ? 8 : 4104), SMALL));
		assert(!ibv_rereg_mr(from, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, a.bytes, 4096, 0));
	}
}

static void fence(void)
{
	FOR_EACH_SIZE (size) {
		new_pair();
		fill(b.bytes, size, 1);
		receive(range(b.mr, size, size));
		receive(range(b.mr, 2 * size, size));
		// Nothing leaves until all are posted.
		assert(!ibv_modify_qp(a.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_SQD}, IBV_QP_STATE));
		post(IBV_WR_RDMA_READ, range(a.mr, 0, size), 0, 0);
		post(IBV_WR_SEND, range(a.mr, 0, size), 0, IBV_SEND_FENCE);
		post(IBV_WR_SEND, range(a.mr, 0, size), 0, 0); // It is behind the fence too.
		assert(!ibv_modify_qp(a.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE));
		for (int i = 1; i <= 2; i++)
			assert(!status_of(&b) && !memcmp(b.bytes, b.bytes + i * size, size));
	}
}

// A batch is posted by ibv_wr_complete, so a program may fill its buffers until then.
static void filled_during_a_batch(void)
{
	new_pair();
	struct ibv_qp_ex *qp = MUST(ibv_qp_to_qp_ex(a.qp));
	FOR_EACH_SIZE (size) {
		ibv_wr_start(qp);
		ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.bytes);
		ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.bytes, size);
		fill(a.bytes, size, size);
		assert(!ibv_wr_complete(qp) && !status_of(&a) && !memcmp(a.bytes, b.bytes, size));
	}
}

static void tail_lands_last(void)
{
	new_pair();
	FOR_EACH_SIZE (size) {
		for (char round = 1; round < 50; round++) {
			memset(a.bytes, round, size);
			post(IBV_WR_RDMA_WRITE, range(a.mr, 0, size), 0, 0);
			while (atomic_load((_Atomic char *)b.bytes + size - 1) != round)
				;
			assert(b.bytes[size - 9] == round && !memcmp(a.bytes, b.bytes, size - 8) && !status_of(&a));
		}
	}
}

enum { ROUNDS = 50 };

static void *poll_rounds(void *unused)
{
	for (int round = 1; round < ROUNDS; round++)
		assert(!status_of(&b));
	return unused;
}

// One thread watches the buffer while another polls.
static void tail_of_a_send_lands_last(void)
{
	enum { SIZE = 16000 };
	pthread_t poller;
	new_pair();
	assert(!pthread_create(&poller, NULL, poll_rounds, NULL));
	for (char round = 1; round < ROUNDS; round++) {
		memset(a.bytes, round, SIZE);
		receive(range(b.mr, 0, SIZE));
		post(IBV_WR_SEND, range(a.mr, 0, SIZE), 0, 0);
		while (atomic_load((_Atomic char *)b.bytes + SIZE - 1) != round)
			sched_yield();
		assert(b.bytes[0] == round && !memcmp(a.bytes, b.bytes, SIZE - 8) && !status_of(&a));
	}
	assert(!pthread_join(poller, NULL));
}

enum { THREADS = 4, MESSAGES = 200 };
static atomic_int polled;

static void *poll_messages(void *unused)
{
	while (polled < MESSAGES) {
		struct ibv_wc wc;
		if (ibv_poll_cq(b.cq, 1, &wc) == 1) {
			char *buffer = (char *)(uintptr_t)wc.wr_id;
			assert(!wc.status && !memcmp(buffer, a.bytes + (buffer - b.bytes), SMALL));
			polled++;
		}
	}
	return unused;
}

static void any_thread(void)
{
	pthread_t threads[THREADS];
	new_pair();
	fill(a.bytes, MESSAGES * SMALL, 1);
	for (int i = 0; i < THREADS; i++)
		assert(!pthread_create(&threads[i], NULL, poll_messages, NULL));
	for (int i = 0; i < MESSAGES; i++) {
		receive(range(b.mr, i * SMALL, SMALL));
		post(IBV_WR_SEND, range(a.mr, i * SMALL, SMALL), 0, 0);
	}
	for (int i = 0; i < THREADS; i++)
		assert(!pthread_join(threads[i], NULL));
}

// Leaves a message at the start of b's memory, and its completion in the CQ.
static void send_unpolled(unsigned seed)
{
	fill(a.bytes, SMALL, seed);
	receive(range(b.mr, 0, SMALL));
	post(IBV_WR_SEND, range(a.mr, 0, SMALL), 0, 0);
	assert(!status_of(&a));
}

static void send_comes_first(void)
{
	new_pair();
	send_unpolled(1);
	post(IBV_WR_RDMA_READ, range(a.mr, SMALL, SMALL), 0, 0);
	assert(!status_of(&a) && !memcmp(a.bytes, a.bytes + SMALL, SMALL));
	send_unpolled(2);
	fill(a.bytes + 8, 16, 3);
	post(IBV_WR_RDMA_WRITE, range(a.mr, 8, 16), 8, 0);
	assert(!status_of(&a) && !status_of(&b) && !status_of(&b) && !memcmp(a.bytes, b.bytes, SMALL));
}

static void nothing_afterwards(void)
{
	for (int how = 0; how < 4; how++) {
		new_pair();
		send_unpolled(1);
		assert(how != 0 || !ibv_dereg_mr(b.mr));
		assert(how != 1 || !ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, b.bytes + 4096, 4096, 0));
		assert(how != 2 || !ibv_destroy_qp(b.qp));
		assert(how != 3 || !ibv_modify_qp(b.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
		assert(!memcmp(a.bytes, b.bytes, SMALL));
		memset(b.bytes, 0, SMALL);
		assert(ibv_poll_cq(b.cq, 1, &(struct ibv_wc){0}) >= 0 && !ibv_close_device(b.pd->context));
		assert(is_zero(b.bytes, SMALL));
	}
}

static void dereg_during_writes(void)
{
	FOR_EACH_SIZE (size) {
		new_pair();
		fill(a.bytes, size, 1);
		for (int i = 0; i < 200; i++)
			post(IBV_WR_RDMA_WRITE, range(a.mr, 0, size), 0, 0);
		assert(!status_of(&a) && !ibv_dereg_mr(b.mr));
		memset(b.bytes, 0, size);
		for (int i = 1; i < 200; i++)
			status_of(&a);
		assert(is_zero(b.bytes, size));
	}
}

// Random requests on overlapping memory, against a model that carries each out at once. One has a fence only
// where the result would be open without.
static void model(void)
{
	enum { SPAN = 24 << 10, BATCH = 32 };
	static const enum ibv_wr_opcode ops[] = {IBV_WR_SEND,       IBV_WR_SEND,      IBV_WR_RDMA_WRITE,
	                                         IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};
	static const int limits[] = {8, 64, 256, 300, 3000, SPAN - 512};
	static _Alignas(8) char here[SPAN], there[SPAN];
	unsigned seed = getpid() ^ time(NULL);
	printf("seed %u\n", seed);
	new_pair();
	for (int batch = 0; batch < 150; batch++) {
		fill(a.bytes, SPAN, 2 * batch);
		fill(b.bytes, SPAN, 2 * batch + 1);
		memcpy(here, a.bytes, SPAN);
		memcpy(there, b.bytes, SPAN);
		int receives = 0;
		for (int i = 0, fetching = 0; i < BATCH; i++) {
			enum ibv_wr_opcode op = ops[rand_r(&seed) % 6];
			bool adds = op == IBV_WR_ATOMIC_FETCH_AND_ADD, fetches = adds || op == IBV_WR_RDMA_READ;
			size_t limit = limits[rand_r(&seed) % 6], size = adds ? 8 : 1 + rand_r(&seed) % limit;
			size_t from = rand_r(&seed) % 256, to = rand_r(&seed) % 32 * 8;
			if (op == IBV_WR_SEND) {
				receive(range(b.mr, to, size));
				receives++;
			}
			post(op, range(a.mr, from, size), to, fetching && op != IBV_WR_RDMA_READ ? IBV_SEND_FENCE : 0);
			fetching = fetches;
			memcpy(fetches ? here + from : there + to, fetches ? there + to : here + from, size);
			*(uint64_t *)(there + to) += adds;
			if (rand_r(&seed) % 8 == 0)
				receives -= ibv_poll_cq(b.cq, 1, &(struct ibv_wc){0});
		}
		for (int i = 0; i < BATCH; i++)
			assert(!status_of(&a));
		while (receives--)
			assert(!status_of(&b));
		assert(!memcmp(here, a.bytes, SPAN) && !memcmp(there, b.bytes, SPAN));
	}
}

const struct check semantics_checks[] = {
	CHECK(small_sends),
	CHECK(staged_sends),
	CHECK(bad_keys),
	CHECK(bad_addresses),
	CHECK(other_addresses),
	CHECK(fence),
	CHECK(filled_during_a_batch),
	CHECK(tail_lands_last),
	CHECK(tail_of_a_send_lands_last),
	CHECK(any_thread),
	CHECK(send_comes_first),
	CHECK(nothing_afterwards),
	CHECK(dereg_during_writes),
	CHECK(model),
	{0},
};
