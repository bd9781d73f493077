// Registered memory through the life of a process: its signals, exec, fork, its threads and its user.
#include "copies.h"

#include <grp.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { NOBODY = 65534, HANDLED = 42 };

static void on_segv(int number)
{
	(void)number;
	_exit(HANDLED);
}

// The library catches its own faults. Those of the program end as they would have.
static void own_faults(void)
{
	for (int how = 0; how < 4; how++) {
		bool handled = how & 1, raised = how & 2;
		int status;
		pid_t child = fork();
		if (!child) {
			assert(!setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
			signal(SIGSEGV, handled ? on_segv : SIG_DFL);
			new_pair();
			assert(!munmap(a.bytes, MEMORY));
			post(IBV_WR_RDMA_WRITE, range(a.mr, 0, SMALL), 0, 0);
			assert(status_of(&a) == IBV_WC_LOC_PROT_ERR);
			_exit(raised ? raise(SIGSEGV) : *(volatile char *)a.bytes);
		}
		assert(waitpid(child, &status, 0) == child);
		assert(handled ? WEXITSTATUS(status) == HANDLED : WTERMSIG(status) == SIGSEGV);
	}
}

static char *fixed_memory(void)
{
	char *at = (char *)0x30000000;
	assert(mmap(at, MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == at);
	return at;
}

// The new program has memory where the old one's region was. Its standard input is a socket to the peer.
static void after_exec(void)
{
	char *bytes = fixed_memory(), go;
	memset(bytes, 7, MEMORY / 2);
	assert(write(0, "", 1) == 1 && read(0, &go, 1) == 1);
	assert(bytes[0] == 7 && !memcmp(bytes, bytes + 1, MEMORY / 2 - 1));
}

static void before_exec(void)
{
	uint32_t peer;
	b = new_end(open_first(), fixed_memory());
	assert(write(0, b.mr, sizeof *b.mr) == sizeof *b.mr && write(0, &b.qp->qp_num, 4) == 4 && read(0, &peer, 4) == 4);
	connect_to(&b, peer);
	assert(!fcntl(b.pd->context->cmd_fd, F_SETFD, 0)); // The daemon does not notice the exec.
	assert(write(0, "", 1) == 1 && read(0, &(char){0}, 1) == 1);
	execl("/proc/self/exe", "copies", "after_exec", NULL);
	abort();
}

static void exec(void)
{
	FOR_EACH_SIZE (size) {
		for (int reads = 0; reads < 2; reads++) {
			int ends[2], status;
			assert(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
			pid_t child = fork();
			if (!child) {
				dup2(ends[1], 0);
				before_exec();
			}
			static struct ibv_mr region;
			uint32_t peer;
			char step;
			a = new_end(open_first(), new_memory());
			assert(read(ends[0], b.mr = &region, sizeof region) == sizeof region && read(ends[0], &peer, 4) == 4);
			connect_to(&a, peer);
			assert(write(ends[0], &a.qp->qp_num, 4) == 4 && read(ends[0], &step, 1) == 1);
			enum ibv_wr_opcode op = reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
			post(op, range(a.mr, 0, size), 0, 0);
			assert(!status_of(&a) && write(ends[0], "", 1) == 1 && read(ends[0], &step, 1) == 1);
			post(op, range(a.mr, 0, size), 0, 0);
			assert(status_of(&a) == IBV_WC_REM_ACCESS_ERR && is_zero(a.bytes, size));
			assert(write(ends[0], "", 1) == 1 && waitpid(child, &status, 0) == child && !status);
		}
	}
}

static void fork_during_traffic(void)
{
	new_pair();
	fill(a.bytes, MEMORY, 1);
	for (int i = 0; i < 10; i++) {
		receive(range(b.mr, i * LARGE, LARGE));
		post(IBV_WR_SEND, range(a.mr, i * LARGE, i % 2 ? LARGE : SMALL), 0, 0);
		pid_t child = fork();
		if (!child)
			_exit(ibv_dereg_mr(b.mr) || ibv_close_device(b.pd->context));
		int status;
		assert(waitpid(child, &status, 0) == child && !status);
	}
	for (int i = 0; i < 10; i++)
		assert(!status_of(&b) && !memcmp(a.bytes + i * LARGE, b.bytes + i * LARGE, i % 2 ? LARGE : SMALL));
}

static atomic_bool forked;

static void *fork_thrice(void *unused)
{
	for (int i = 0; i < 3; i++) {
		pid_t child = fork();
		if (!child)
			_exit(0);
		assert(waitpid(child, NULL, 0) == child);
	}
	forked = true;
	return unused;
}

// For a benchmark: a process with much memory forks while it is written to.
static void large_forks(void)
{
	size_t size = 2ULL << 30;
	assert(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED);
	new_pair();
	puts("forking");
	pthread_t thread;
	assert(!pthread_create(&thread, NULL, fork_thrice, NULL));
	while (!forked) {
		post(IBV_WR_RDMA_WRITE, range(a.mr, 0, 4096), 0, 0);
		usleep(100);
		assert(!status_of(&a));
	}
	puts("forked");
}

static void *outlive(void *main_thread)
{
	assert(!pthread_join((pthread_t)main_thread, NULL));
	for (char state = 0; state != 'Z'; usleep(1000)) {
		FILE *stat = MUST(fopen("/proc/self/stat", "r"));
		assert(fscanf(stat, "%*d %*s %c", &state) == 1 && !fclose(stat));
	}
	write_works();
	new_pair();
	write_works();
	exit(0);
}

static void main_thread_exits(void)
{
	pthread_t thread;
	new_pair();
	assert(!pthread_create(&thread, NULL, outlive, (void *)pthread_self()));
	pthread_exit(NULL);
}

static bool named_a_tracer;

// The library's calls come here.
int prctl(int option, ...)
{
	va_list rest;
	va_start(rest, option);
	unsigned long argument = va_arg(rest, unsigned long);
	va_end(rest);
	named_a_tracer |= option == PR_SET_PTRACER;
	return syscall(SYS_prctl, option, argument, 0L, 0L, 0L);
}

// MPI names a tracer for its own copies. That must stay, if the daemon could not use the right.
static void keeps_its_tracer(void)
{
	new_pair();
	write_works();
	assert(!named_a_tracer);
}

static void drop_root(void)
{
	assert(!setgroups(0, NULL) && !setgid(NOBODY) && !setuid(NOBODY) && prctl(PR_GET_DUMPABLE) != 1);
}

static void open_then_drop_root(void)
{
	new_pair();
	struct ibv_context *context = open_first();
	drop_root();
	write_works();
	a = new_end(context, new_memory());
	b = new_end(context, new_memory());
	connect_to(&a, b.qp->qp_num);
	connect_to(&b, a.qp->qp_num);
	write_works();
}

static void drop_root_then_open(void)
{
	drop_root();
	assert(!ibv_reg_mr(MUST(ibv_alloc_pd(open_first())), new_memory(), MEMORY, 0) && errno == EACCES);
	assert(!setenv("RXED_DUMPABLE", "1", 1));
	new_pair();
	write_works();
	assert(prctl(PR_GET_DUMPABLE) == 0);
}

const struct check process_checks[] = {
	CHECK(own_faults),          CHECK(after_exec),          CHECK(exec),
	CHECK(fork_during_traffic), CHECK(large_forks),         CHECK(main_thread_exits),
	CHECK(open_then_drop_root), CHECK(drop_root_then_open), CHECK(keeps_its_tracer),
	{0},
};
