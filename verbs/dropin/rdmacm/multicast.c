// Joining and leaving multicast groups.
#include "internal.h"

// The caller holds the lock.
static struct membership *find(struct id *id, const uint8_t group[static 16])
{
	struct membership *member;
	LIST_FOREACH (member, &id->groups, link)
		if (!memcmp(member->group.raw, group, sizeof member->group))
			break;
	return member;
}

// Takes a group off an ID's list, and returns whether the QP was attached to it.
static bool forget(struct id *id, const uint8_t group[static 16])
{
	pthread_mutex_lock(&lock);
	struct membership *member = find(id, group);
	bool attached = member && member->attached;
	if (member)
		LIST_REMOVE(member, link);
	pthread_mutex_unlock(&lock);
	free(member);
	return attached;
}

void forget_groups(struct id *id)
{
	while (!LIST_EMPTY(&id->groups))
		forget(id, LIST_FIRST(&id->groups)->group.raw);
}

static int join(struct id *id, const struct sockaddr *addr, bool send_only, void *context)
{
	struct leg *leg = any_leg(id);
	struct rxed_cm_address address;
	struct membership *member = calloc(1, sizeof *member);
	if (!member || address_from(&address, addr)) {
		free(member);
		return -1;
	}
	struct rxed_cm_group_request request = {
		.context = (uintptr_t)context, .id = leg->handle, .send_only = send_only};
	memcpy(request.group, address.ip, sizeof address.ip);
	memcpy(member->group.raw, address.ip, sizeof address.ip);
	member->send_only = send_only;
	pthread_mutex_lock(&lock); // The event may come before the reply.
	LIST_INSERT_HEAD(&id->groups, member, link);
	pthread_mutex_unlock(&lock);
	int error = rxed_cm_join(leg->device->conn, &request, NULL);
	if (error)
		forget(id, address.ip);
	return finish(id, error);
}

// Completes the event of a join, and attaches the ID's QP to the group.
int joined(struct id *id, uint64_t context, struct rdma_ud_param *param)
{
	int error = 0;
	param->private_data = (void *)(uintptr_t)context;
	pthread_mutex_lock(&lock);
	struct membership *member = find(id, param->ah_attr.grh.dgid.raw);
	if (member && !member->send_only && id->cm.qp) {
		error = ibv_attach_mcast(id->cm.qp, &member->group, 0);
		member->attached = !error;
	}
	pthread_mutex_unlock(&lock);
	return error;
}

int rdma_join_multicast(struct rdma_cm_id *cm, struct sockaddr *addr, void *context)
{
	return join((struct id *)cm, addr, false, context);
}

int rdma_join_multicast_ex(struct rdma_cm_id *cm, struct rdma_cm_join_mc_attr_ex *attr, void *context)
{
	uint32_t flags =
		attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS ? attr->join_flags : RDMA_MC_JOIN_FLAG_FULLMEMBER;
	if (attr->comp_mask >= RDMA_CM_JOIN_MC_ATTR_RESERVED)
		return result(EOPNOTSUPP);
	if (!(attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_ADDRESS) || flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return result(EINVAL);
	return join((struct id *)cm, attr->addr, flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
}

int rdma_leave_multicast(struct rdma_cm_id *cm, struct sockaddr *addr)
{
	struct id *id = (struct id *)cm;
	struct leg *leg = any_leg(id);
	struct rxed_cm_group_request request = {.id = leg->handle};
	struct rxed_cm_address address;
	union ibv_gid group;
	if (address_from(&address, addr))
		return -1;
	memcpy(group.raw, address.ip, sizeof group);
	memcpy(request.group, address.ip, sizeof group);
	if (forget(id, address.ip) && cm->qp)
		ibv_detach_mcast(cm->qp, &group, 0);
	return result(rxed_cm_leave(leg->device->conn, &request, NULL));
}
