// What every check includes.
#pragma once
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WRITABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
#define MUST(call)                                                                                                     \
	({                                                                                                             \
		__auto_type made = (call);                                                                             \
		assert(made &&#call);                                                                                  \
		made;                                                                                                  \
	})

enum { SIZE = 3 * 4096, DEPTH = 64, IPV4_GID = 1 };

// A QP that is connected to itself.
struct loop {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
};

struct ibv_context *open_device(void);
void connect_to_itself(struct ibv_qp *qp);
struct loop new_loop(void);
struct loop beside(struct loop l);
void complete(struct loop *l, uint64_t id);
void free_loop(struct loop *l);
struct ibv_wc next_completion(struct ibv_cq *cq);
int post_empty_write(struct loop *l, uint64_t id);
enum ibv_wc_status copy(struct loop *l, struct ibv_mr *to, struct ibv_mr *from);
void *await_cq_event(void *channel);
struct ibv_cq_ex *enter_poll(struct loop *l);
struct rdma_cm_id *new_listener(void);
uint64_t nanoseconds(clockid_t clock);

// Each file has a list of these, which ends with an empty one.
struct check {
	const char *name;
	void (*run)(void);
};

#define CHECK(name)                                                                                                    \
	{                                                                                                              \
#name, name                                                                                            \
	}
