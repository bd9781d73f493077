// librdmacm as a client of rxed. The daemon speaks the protocol; this library moves the QPs and
// turns the daemon's events into the public ones.
//
// The daemon's IDs and channels each belong to one device, and a program's do not. So a channel
// has a socket for each device, and an ID has a leg on each until its address settles which.
//
// Public functions return -1 and set errno. Those declared here return an errno, and set it too.
#pragma once

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <sys/queue.h>

#include "ibverbs/shared.h"

struct device {
	struct ibv_context *verbs;
	struct rxed_conn *conn;
	struct ibv_pd *pd; // For programs that bring none.
};

// The devices of the daemon, which stay open for the life of the process.
struct devices {
	int count;
	struct device at[];
};

struct channel {
	struct rdma_event_channel cm; // Its descriptor is the only socket, or an epoll set of them all.
	struct devices *devices;
	atomic_int users; // Its IDs, threads that wait on it, and the program until that destroys it.
	struct {
		uint32_t handle;
		int fd;
	} sockets[];
};

// One of the daemon's IDs.
struct leg {
	struct device *device; // NULL if the ID has no leg here.
	uint32_t handle;
	uint32_t serial; // Of the last event taken.
	struct id *id;
};

// A multicast group that an ID has joined.
struct membership {
	union ibv_gid group;
	bool send_only, attached;
	LIST_ENTRY(membership) link;
};

struct id {
	struct rdma_cm_id cm;
	struct devices *devices;
	struct leg *settled; // Its only leg, once it has a device.
	bool synchronous;    // Its channel is its own, and its calls wait for their events.
	struct ibv_sa_path_rec path;
	uint8_t responder_resources, initiator_depth; // What the peer's request asks for.
	bool has_template;
	struct ibv_qp_init_attr template; // A listener's, for the QPs of its requests.
	LIST_HEAD(, membership) groups;
	uint32_t unacknowledged;
	struct leg legs[]; // One for each device.
};

// Guards the devices, the table of legs, and each ID's channel, groups, serials and unacknowledged events.
extern pthread_mutex_t lock;

// Turns an errno into the result of a public function.
static inline int result(int error)
{
	return error ? (errno = error, -1) : 0;
}

static inline struct channel *channel_of(const struct id *id)
{
	return (struct channel *)id->cm.channel;
}

static inline struct leg *end_of_legs(struct leg *first)
{
	return first + container_of(first, struct id, legs)->devices->count;
}

// Runs a statement for each leg of an ID.
#define FOR_EACH_LEG(name, id)                                                                                         \
	for (struct leg *name = (id)->legs, *end = end_of_legs(name); name < end; name++)                              \
		if (name->device)

// address.c
int address_from(struct rxed_cm_address *to, const struct sockaddr *from);
bool is_wildcard(const struct rxed_cm_address *address);
void show_info(struct id *id, const struct rxed_cm_info *info);
int refresh(struct id *id);

// channel.c
struct channel *new_channel(struct devices *devices);
void release_channel(struct channel *channel);
int ready_socket(struct channel *channel);
int read_socket(struct channel *channel, int i, struct rxed_cm_event *event);

// connect.c
int establish(struct id *id);

// device.c
struct devices *open_devices(void);

// event.c
int finish(struct id *id, int error);
void drop_event(struct id *id);
void await_acknowledgements(struct id *id);

// id.c
struct id *new_id(struct channel *channel, struct device *only, enum rdma_port_space space, enum ibv_qp_type type);
struct id *new_synchronous_id(struct devices *devices, struct device *only, enum rdma_port_space space,
                              enum ibv_qp_type type);
struct leg *find_leg(struct device *device, uint32_t handle);
struct leg *any_leg(struct id *id);
void settle(struct id *id, struct leg *leg);

// multicast.c
int joined(struct id *id, uint64_t context, struct rdma_ud_param *param);
void forget_groups(struct id *id);

// qp.c
int connect_qp(struct id *id, const struct rxed_cm_params *accepted);
int fail_qp(struct id *id);

// zone.c
uint32_t zone_of(const struct sockaddr *address);
void show_zone(struct id *id, uint32_t gid_index);
struct leg *leg_in_zone(struct id *id, uint32_t zone, struct rxed_cm_address *local);
