// What our libibverbs exports for our librdmacm, beside the functions of abi/call.h.
#pragma once

#include <infiniband/verbs.h>
#include <stdlib.h>

#include "abi/abi.h"
#include "releases.h"

struct rxed_conn *rxed_conn_of(struct ibv_context *context);
struct ibv_qp_attr rxed_qp_attr_to_verbs(const struct rxed_qp_attr *attr);

// Ends a function that returns a pointer, freeing what it has allocated.
static inline void *fail(int error, void *allocated)
{
	free(allocated);
	errno = error;
	return NULL;
}
