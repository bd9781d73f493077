// The short way to a synchronous ID: a name's addresses, and an endpoint made from one.
#include <netdb.h>

#include "internal.h"

// One allocation holds a result and its addresses.
struct addrinfo_storage {
	struct rdma_addrinfo info;
	struct sockaddr_storage source, dest;
};

static void put_address(struct sockaddr **to, socklen_t *to_size, struct sockaddr_storage *room,
                        const struct sockaddr *from, socklen_t size)
{
	if (from && size) {
		*to_size = smaller(size, sizeof *room);
		*to = memcpy(room, from, *to_size);
	}
}

// Returns 0 or an error of getaddrinfo.
static int look_up(struct addrinfo_storage *to, const char *node, const char *service)
{
	struct rdma_addrinfo *info = &to->info;
	bool passive = info->ai_flags & RAI_PASSIVE;
	struct addrinfo *found, hints = {.ai_flags = (passive ? AI_PASSIVE : 0) |
	                                             (info->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
	                                 .ai_family = info->ai_family,
	                                 .ai_socktype = info->ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM};
	int error = getaddrinfo(node, service, &hints, &found);
	if (error)
		return error;
	info->ai_family = found->ai_family;
	if (passive)
		put_address(&info->ai_src_addr, &info->ai_src_len, &to->source, found->ai_addr, found->ai_addrlen);
	else
		put_address(&info->ai_dst_addr, &info->ai_dst_len, &to->dest, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	return 0;
}

int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
                     struct rdma_addrinfo **found)
{
	static const struct rdma_addrinfo no_hints;
	if (!node && !service && !hints)
		return result(EINVAL);
	if (!hints)
		hints = &no_hints;
	struct addrinfo_storage *storage = calloc(1, sizeof *storage);
	if (!storage)
		return -1;
	struct rdma_addrinfo *info = &storage->info;
	bool datagrams = hints->ai_qp_type == IBV_QPT_UD || hints->ai_port_space == RDMA_PS_UDP;
	info->ai_flags = hints->ai_flags;
	info->ai_family = hints->ai_family;
	info->ai_qp_type = hints->ai_qp_type ? hints->ai_qp_type : datagrams ? IBV_QPT_UD : IBV_QPT_RC;
	info->ai_port_space = hints->ai_port_space ? hints->ai_port_space : datagrams ? RDMA_PS_UDP : RDMA_PS_TCP;
	put_address(&info->ai_src_addr, &info->ai_src_len, &storage->source, hints->ai_src_addr, hints->ai_src_len);
	put_address(&info->ai_dst_addr, &info->ai_dst_len, &storage->dest, hints->ai_dst_addr, hints->ai_dst_len);
	int error = node || service ? look_up(storage, node, service) : 0;
	if (error)
		free(storage);
	else
		*found = info;
	return error;
}

void rdma_freeaddrinfo(struct rdma_addrinfo *info)
{
	free(info);
}

static int prepare_to_listen(struct id *id, struct rdma_addrinfo *info, struct ibv_pd *pd,
                             struct ibv_qp_init_attr *attr)
{
	id->cm.pd = pd;
	id->has_template = attr;
	if (attr)
		id->template = *attr;
	return rdma_bind_addr(&id->cm, info->ai_src_addr);
}

static int prepare_to_connect(struct id *id, struct rdma_addrinfo *info, struct ibv_pd *pd,
                              struct ibv_qp_init_attr *attr)
{
	if (rdma_resolve_addr(&id->cm, info->ai_src_addr, info->ai_dst_addr, 0) || rdma_resolve_route(&id->cm, 0))
		return -1;
	return attr ? rdma_create_qp(&id->cm, pd, attr) : 0;
}

int rdma_create_ep(struct rdma_cm_id **cm, struct rdma_addrinfo *info, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct id *id = new_synchronous_id(open_devices(), NULL, info->ai_port_space, info->ai_qp_type);
	if (!id)
		return -1;
	if (attr)
		attr->qp_type = info->ai_qp_type;
	if ((info->ai_flags & RAI_PASSIVE ? prepare_to_listen : prepare_to_connect)(id, info, pd, attr)) {
		int error = errno;
		rdma_destroy_ep(&id->cm);
		return result(error);
	}
	*cm = &id->cm;
	return 0;
}

void rdma_destroy_ep(struct rdma_cm_id *cm)
{
	rdma_destroy_qp(cm);
	rdma_destroy_srq(cm);
	rdma_destroy_id(cm);
}

int rdma_get_request(struct rdma_cm_id *cm, struct rdma_cm_id **request)
{
	struct id *listener = (struct id *)cm;
	struct rdma_cm_event *event;
	if (!listener->synchronous)
		return result(EINVAL);
	drop_event(listener);
	if (rdma_get_cm_event(cm->channel, &event))
		return -1;
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
		cm->event = event;
		return result(EINVAL);
	}
	event->id->event = event;
	struct ibv_qp_init_attr attr = listener->template;
	if (listener->has_template && rdma_create_qp(event->id, cm->pd, &attr)) {
		int error = errno;
		rdma_destroy_id(event->id);
		return result(error);
	}
	*request = event->id;
	return 0;
}
