// What came into rdma-core's headers after release 39. The libraries are the same whichever
// headers they are built with, so these hide the names where the headers have them too.
#pragma once

#include <infiniband/verbs.h>

#define IBV_WR_ATOMIC_WRITE 15
#define IBV_QP_EX_WITH_ATOMIC_WRITE (1 << 12)
#define IBV_RATE_800_GBPS 23
#define IBV_RATE_1200_GBPS 24

// Where struct ibv_qp_ex has grown.
struct later_qp_ex {
	char known[offsetof(struct ibv_qp_ex, wr_abort) + sizeof(void (*)(void))];
	void (*wr_atomic_write)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t addr, const void *word);
	void (*wr_flush)(void); // No QP can be made with it.
};

// This is struct ibv_mr_init_attr. Only the fields that the mask names may be read.
struct registration {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dma_handle;
	struct buffer *buffer;
};

enum {
	REGISTER_IOVA = 1 << 0,
	REGISTER_ADDR = 1 << 1,
	REGISTER_FD = 1 << 2,
	REGISTER_FD_OFFSET = 1 << 3,
	REGISTER_DMA_HANDLE = 1 << 4,
	REGISTER_BUFFER = 1 << 5,
};

// The newer headers declare these with structures that the older ones lack.
void *alloc_buffer(struct ibv_pd *pd, size_t size, struct buffer **buffer) __asm__("ibv_alloc_buf");
void free_buffer(struct buffer *buffer) __asm__("ibv_free_buf");
struct ibv_mr *register_buffer(struct ibv_pd *pd, struct buffer *buffer, void *addr, size_t length,
                               int access) __asm__("ibv_reg_buf_mr");
struct ibv_mr *register_extended(struct ibv_pd *pd, struct registration *attr) __asm__("ibv_reg_mr_ex");
