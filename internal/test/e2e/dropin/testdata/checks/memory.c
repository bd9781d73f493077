// Registered memory.
#include "checks.h"

static char *map(int protection)
{
	char *memory = mmap(NULL, SIZE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert(memory != MAP_FAILED);
	return memory;
}

static void any_memory(void)
{
	static const char constant[SIZE] = {1, [SIZE / 2] = 2, [SIZE - 1] = 3};
	static char global[SIZE];
	char stack[SIZE], *heap = MUST(malloc(SIZE + 1)), stored[SIZE];
	int file = fileno(MUST(tmpfile()));
	assert(!ftruncate(file, SIZE));
	char *chain[] = {global, stack, heap + 1, mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)};

	struct loop l = new_loop();
	struct ibv_mr *from = MUST(ibv_reg_mr(l.pd, (void *)constant, SIZE, 0));
	for (size_t i = 0; i < sizeof chain / sizeof *chain; i++) {
		struct ibv_mr *to = MUST(ibv_reg_mr(l.pd, chain[i], SIZE, WRITABLE));
		assert(copy(&l, to, from) == IBV_WC_SUCCESS);
		from = to;
	}
	assert(pread(file, stored, SIZE, 0) == SIZE && !memcmp(stored, constant, SIZE));
}

static void bad_pointers(void)
{
	struct loop l = new_loop();
	char *holed = map(PROT_READ | PROT_WRITE);
	munmap(holed + 4096, 4096);
	assert(!ibv_reg_mr(l.pd, holed, SIZE, 0) && errno == EFAULT);
	assert(!ibv_reg_mr(l.pd, NULL, SIZE, 0) && errno == EFAULT);
	assert(!ibv_reg_mr(l.pd, (void *)-4096, SIZE, 0) && errno == EFAULT);
	assert(!ibv_reg_mr(l.pd, holed, SIZE_MAX, 0) && errno == EFAULT);
	assert(!ibv_reg_mr(l.pd, map(PROT_NONE), SIZE, 0) && errno == EFAULT);
	assert(!ibv_reg_mr(l.pd, map(PROT_READ), SIZE, WRITABLE) && errno == EFAULT);
	free_loop(&l);
}

static void unmapped_later(void)
{
	for (int lose_target = 0; lose_target < 2; lose_target++) {
		struct loop l = new_loop();
		struct ibv_mr *from = MUST(ibv_reg_mr(l.pd, map(PROT_READ), SIZE, 0));
		struct ibv_mr *to = MUST(ibv_reg_mr(l.pd, map(PROT_READ | PROT_WRITE), SIZE, WRITABLE));
		munmap((lose_target ? to : from)->addr, SIZE);
		assert(copy(&l, to, from) != IBV_WC_SUCCESS);
		assert(!ibv_dereg_mr(from) && !ibv_dereg_mr(to));
		free_loop(&l);
	}
}

const struct check memory_checks[] = {
	CHECK(any_memory),
	CHECK(bad_pointers),
	CHECK(unmapped_later),
	{0},
};
