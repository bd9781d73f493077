// The life of an ID and of its legs.
#include <search.h>

#include "internal.h"

// A search tree of all legs, by which events find their IDs.
static void *legs;

static int by_device_and_handle(const void *a, const void *b)
{
	const struct leg *left = a, *right = b;
	if (left->device != right->device)
		return (uintptr_t)left->device < (uintptr_t)right->device ? -1 : 1;
	return (left->handle > right->handle) - (left->handle < right->handle);
}

// The caller holds the lock.
struct leg *find_leg(struct device *device, uint32_t handle)
{
	struct leg **node = tfind(&(struct leg){.device = device, .handle = handle}, &legs, by_device_and_handle);
	return node ? *node : NULL;
}

static int add_leg(struct id *id, int i)
{
	struct device *device = &id->devices->at[i];
	struct rxed_cm_create_request request = {
		.channel = channel_of(id)->sockets[i].handle, .space = id->cm.ps, .type = id->cm.qp_type};
	struct rxed_object reply;
	if (rxed_cm_create(device->conn, &request, &reply, NULL))
		return errno;
	id->legs[i] = (struct leg){.device = device, .handle = reply.handle, .id = id};
	pthread_mutex_lock(&lock);
	void *node = tsearch(&id->legs[i], &legs, by_device_and_handle);
	pthread_mutex_unlock(&lock);
	return node ? 0 : (errno = ENOMEM);
}

// The leg keeps its device, since a thread that holds an event of the ID may still make calls on it.
static void remove_leg(struct leg *leg)
{
	pthread_mutex_lock(&lock);
	tdelete(leg, &legs, by_device_and_handle);
	pthread_mutex_unlock(&lock);
	rxed_release(leg->device->conn, leg->handle);
}

// Returns the leg for a call that needs a settled ID. If it is not, the daemon says what is wrong.
struct leg *any_leg(struct id *id)
{
	return id->settled ? id->settled : id->legs;
}

// Ties an ID to the device of one of its legs.
void settle(struct id *id, struct leg *kept)
{
	if (id->settled)
		return;
	FOR_EACH_LEG (leg, id) {
		if (leg != kept) {
			remove_leg(leg);
			leg->device = NULL;
		}
	}
	id->settled = kept;
	id->cm.verbs = kept->device->verbs;
	id->cm.port_num = 1;
	if (!id->cm.pd)
		id->cm.pd = kept->device->pd;
}

// Makes an ID that uses a channel, on one device or else on all.
struct id *new_id(struct channel *channel, struct device *only, enum rdma_port_space space, enum ibv_qp_type type)
{
	struct devices *devices = channel->devices;
	struct id *id = calloc(1, sizeof *id + devices->count * sizeof *id->legs);
	if (!id)
		return NULL;
	id->cm = (struct rdma_cm_id){.channel = &channel->cm, .ps = space, .qp_type = type};
	id->devices = devices;
	channel->users++;
	for (int i = 0; i < devices->count; i++) {
		int error = !only || only == &devices->at[i] ? add_leg(id, i) : 0;
		if (error) {
			rdma_destroy_id(&id->cm);
			return fail(error, NULL);
		}
	}
	if (only)
		settle(id, &id->legs[only - devices->at]);
	return id;
}

// Makes an ID with a channel of its own.
struct id *new_synchronous_id(struct devices *devices, struct device *only, enum rdma_port_space space,
                              enum ibv_qp_type type)
{
	struct channel *channel = new_channel(devices);
	if (!channel)
		return NULL;
	struct id *id = new_id(channel, only, space, type);
	release_channel(channel);
	if (id)
		id->synchronous = true;
	return id;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **cm, void *context,
                   enum rdma_port_space space)
{
	enum ibv_qp_type type = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
	struct id *id = channel ? new_id((struct channel *)channel, NULL, space, type)
	                        : new_synchronous_id(open_devices(), NULL, space, type);
	if (!id)
		return -1;
	id->cm.context = context;
	*cm = &id->cm;
	return 0;
}

int rdma_destroy_id(struct rdma_cm_id *cm)
{
	struct id *id = (struct id *)cm;
	FOR_EACH_LEG (leg, id)
		remove_leg(leg);
	drop_event(id);
	await_acknowledgements(id);
	forget_groups(id);
	release_channel(channel_of(id));
	free(id);
	return 0;
}

int rdma_migrate_id(struct rdma_cm_id *cm, struct rdma_event_channel *to)
{
	struct id *id = (struct id *)cm;
	struct channel *old = channel_of(id), *channel = (struct channel *)to;
	if (channel ? channel->devices != id->devices : id->synchronous)
		return result(EINVAL);
	if (channel)
		channel->users++;
	else if (!(channel = new_channel(id->devices)))
		return -1;
	drop_event(id);

	int error = 0;
	pthread_mutex_lock(&lock);
	cm->channel = &channel->cm;
	id->synchronous = !to;
	FOR_EACH_LEG (leg, id) {
		struct rxed_cm_migrate_request request = {leg->handle, channel->sockets[leg - id->legs].handle,
		                                          leg->serial};
		if (!error)
			error = rxed_cm_migrate(leg->device->conn, &request, NULL);
	}
	pthread_mutex_unlock(&lock);
	release_channel(old);
	return result(error);
}

int rdma_set_option(struct rdma_cm_id *cm, int level, int option, void *value, size_t size)
{
	if (level != RDMA_OPTION_ID || option < 0 || option > RDMA_OPTION_ID_ACK_TIMEOUT)
		return result(ENOSYS);
	bool is_byte = option == RDMA_OPTION_ID_TOS || option == RDMA_OPTION_ID_ACK_TIMEOUT;
	if (size != (is_byte ? sizeof(uint8_t) : sizeof(int)))
		return result(EINVAL);
	struct rxed_cm_option_request request = {.option = option,
	                                         .value = is_byte ? *(uint8_t *)value : !!*(int *)value};
	FOR_EACH_LEG (leg, (struct id *)cm) {
		request.id = leg->handle;
		if (rxed_cm_set_option(leg->device->conn, &request, NULL))
			return -1;
	}
	return 0;
}
