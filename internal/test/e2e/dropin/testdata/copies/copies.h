// What the checks of copies share. Each runs in a process of its own, on every way of copying.
#pragma once
#include "../checks/checks.h"

#include <pthread.h>
#include <stdatomic.h>

#define EVERY_RIGHT (WRITABLE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define FOR_EACH_SIZE(size) for (size_t size = SMALL; size <= LARGE; size += LARGE - SMALL)

// The library copies a SMALL message to its slot, and stages a LARGE one.
enum { SMALL = 200, LARGE = 100000, MEMORY = 1 << 20 };

// A QP with a device, a CQ and a region of its own.
struct end {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *bytes;
};

extern struct end a, b;

struct ibv_context *open_first(void);
struct end new_end(struct ibv_context *context, char *bytes);
void connect_to(struct end *e, uint32_t qpn);
void new_pair(void);
char *new_memory(void);
void fill(char *bytes, size_t size, unsigned seed);
bool is_zero(const char *bytes, size_t size);
struct ibv_sge range(struct ibv_mr *mr, size_t offset, size_t size);
// Posts from a. A remote operation goes to an offset of b's region.
void post(enum ibv_wr_opcode op, struct ibv_sge sge, size_t remote, unsigned flags);
void receive(struct ibv_sge sge);
enum ibv_wc_status status_of(struct end *e);
void write_works(void);
