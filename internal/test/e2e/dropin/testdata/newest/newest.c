// Checks our copy of struct ibv_mr_init_attr against the headers that have it.
#include <assert.h>
#include <infiniband/verbs.h>

int main(void)
{
	struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0]));
	struct ibv_mr_init_attr attr = {.length = 100, .access = IBV_ACCESS_LOCAL_WRITE, .iova = 4096};
	attr.addr = ibv_alloc_buf(pd, attr.length, &attr.buf);
	attr.comp_mask = IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_IOVA | IBV_REG_MR_MASK_BUF;
	struct ibv_mr *mr = ibv_reg_mr_ex(pd, &attr);
	assert(mr && mr->addr == attr.addr && mr->length == attr.length);
	attr.length++;
	assert(!ibv_reg_mr_ex(pd, &attr) && errno == EINVAL);
	attr.comp_mask = IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_FD;
	assert(!ibv_reg_mr_ex(pd, &attr) && errno == EINVAL);
	attr.comp_mask = IBV_REG_MR_MASK_FD | IBV_REG_MR_MASK_FD_OFFSET;
	assert(!ibv_reg_mr_ex(pd, &attr) && errno == EOPNOTSUPP);
}
