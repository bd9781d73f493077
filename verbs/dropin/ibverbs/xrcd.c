// XRC domains.
#include <fcntl.h>

#include "internal.h"

struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	if (attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return fail(rxed_refuse(EINVAL, "an XRC domain needs a descriptor, which may be -1, and flags"), NULL);
	struct rxed_xrcd_request request = {.create = attr->oflags & O_CREAT, .exclusive = attr->oflags & O_EXCL};
	struct rxed_object reply;
	struct xrcd *xrcd = malloc(sizeof *xrcd);
	if (!xrcd || rxed_open_xrcd(conn_of(context), &request, &reply, attr->fd == -1 ? NULL : SEND_FD(&attr->fd)))
		return fail(errno, xrcd);
	*xrcd = (struct xrcd){{context}, reply.handle};
	return &xrcd->verbs;
}

int close_xrcd(struct ibv_xrcd *xrcd)
{
	if (rxed_release(conn_of(xrcd->context), ((struct xrcd *)xrcd)->handle))
		return errno;
	free(xrcd);
	return 0;
}
