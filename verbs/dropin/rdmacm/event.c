// Turning the daemon's events into the program's.
#include "internal.h"

struct event {
	struct rdma_cm_event cm;
	struct id *held; // It is not freed before the event is acknowledged.
	struct rxed_cm_event raw;
};

static pthread_cond_t acknowledged = PTHREAD_COND_INITIALIZER;

// A broadcast can wait for earlier waiters to wake, which the parent's never do in a child.
static void forget_waiters(void)
{
	pthread_cond_init(&acknowledged, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_waiters);
}

// Reads an event, and returns its ID and holds that. It returns NULL with an errno of 0 if there is no
// event after all, or if the ID is gone or has moved to another channel.
//
// It reads under the lock: an event that another thread's had overtaken would look like a repeat.
static struct id *hold(struct channel *channel, int socket, struct rxed_cm_event *event)
{
	struct id *id = NULL;
	pthread_mutex_lock(&lock);
	int error = read_socket(channel, socket, event);
	struct leg *leg = error ? NULL : find_leg(&channel->devices->at[socket], event->handle);
	if (leg && event->kind == RXED_EVENT_CM && channel_of(leg->id) == channel && event->serial > leg->serial) {
		leg->serial = event->serial;
		id = leg->id;
		id->unacknowledged++;
	}
	pthread_mutex_unlock(&lock);
	errno = error == EAGAIN ? 0 : error;
	return id;
}

static void let_go(struct id *id)
{
	pthread_mutex_lock(&lock);
	id->unacknowledged--;
	pthread_cond_broadcast(&acknowledged);
	pthread_mutex_unlock(&lock);
}

void await_acknowledgements(struct id *id)
{
	int cancellation;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&lock);
	while (id->unacknowledged && !id->devices->at[0].conn->inherited)
		pthread_cond_wait(&acknowledged, &lock);
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancellation, NULL);
}

static void show_route(struct id *id)
{
	id->cm.route.path_rec = &id->path;
	id->cm.route.num_paths = 1;
}

// Makes the ID of a connection request. It returns NULL if it cannot, or if the peer has given up.
static struct id *take_request(struct id *listener, struct device *device, const struct rxed_cm_event *event)
{
	struct rdma_cm_id *from = &listener->cm;
	struct id *id = listener->synchronous ? new_synchronous_id(listener->devices, device, from->ps, from->qp_type)
	                                      : new_id(channel_of(listener), device, from->ps, from->qp_type);
	struct rxed_cm_take take = {id ? id->settled->handle : 0, event->handle, event->request};
	struct rxed_cm_info info;
	if (rxed_cm_take_request(device->conn, &take, &info, NULL) || !id) {
		if (id)
			rdma_destroy_id(&id->cm);
		return NULL;
	}
	id->cm.context = from->context;
	id->cm.qp_type = info.type;
	id->responder_resources = event->params.max_peer_reads;
	id->initiator_depth = event->params.max_reads;
	show_info(id, &info);
	show_route(id);
	return id;
}

static void show_params(struct event *event)
{
	const struct rxed_cm_params *params = &event->raw.params;
	const void *data = params->data_length ? params->data : NULL;
	if (event->cm.id->qp_type == IBV_QPT_UD) {
		event->cm.param.ud = (struct rdma_ud_param){
			.private_data = data,
			.private_data_len = params->data_length,
			.ah_attr = rxed_qp_attr_to_verbs(&(struct rxed_qp_attr){.path = event->raw.path}).ah_attr,
			.qp_num = params->qpn,
			.qkey = params->qkey};
	} else {
		event->cm.param.conn = (struct rdma_conn_param){.private_data = data,
		                                                .private_data_len = params->data_length,
		                                                .responder_resources = params->max_peer_reads,
		                                                .initiator_depth = params->max_reads,
		                                                .flow_control = params->flow_control,
		                                                .retry_count = params->retry_count,
		                                                .rnr_retry_count = params->rnr_retry,
		                                                .srq = params->srq,
		                                                .qp_num = params->qpn};
	}
}

// Makes an event one of another type if the library's part in it has failed.
static void unless(int error, struct event *event, enum rdma_cm_event_type failure)
{
	if (error) {
		event->cm.event = failure;
		event->cm.status = -error;
	}
}

// Does the library's part of an event.
static void act_on(struct event *event)
{
	struct id *id = (struct id *)event->cm.id;
	switch (event->cm.event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		unless(refresh(id), event, RDMA_CM_EVENT_ADDR_ERROR);
		break;
	case RDMA_CM_EVENT_ADDR_ERROR:
		rxed_refuse(-event->cm.status, (const char *)event->raw.params.data);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		unless(refresh(id), event, RDMA_CM_EVENT_ROUTE_ERROR);
		show_route(id);
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		if (id->cm.qp) { // A program that moves its own QP calls rdma_establish.
			event->cm.event = RDMA_CM_EVENT_ESTABLISHED;
			unless(establish(id), event, RDMA_CM_EVENT_CONNECT_ERROR);
		}
		break;
	case RDMA_CM_EVENT_REJECTED:
		fail_qp(id);
		break;
	case RDMA_CM_EVENT_MULTICAST_JOIN:
		unless(joined(id, event->raw.context, &event->cm.param.ud), event, RDMA_CM_EVENT_MULTICAST_ERROR);
		break;
	default:
		break;
	}
}

// Returns the program's event for a socket's next message, or NULL, with an errno of 0 to skip it.
static struct event *translate(struct channel *channel, int socket)
{
	struct event *event = calloc(1, sizeof *event);
	struct id *id = event ? hold(channel, socket, &event->raw) : NULL;
	if (!id)
		return fail(errno, event);
	const struct rxed_cm_event *raw = &event->raw;
	event->cm = (struct rdma_cm_event){.id = &id->cm, .event = raw->type, .status = raw->status};
	event->held = id;
	if (raw->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		event->cm.listen_id = &id->cm;
		event->cm.id = (struct rdma_cm_id *)take_request(id, &channel->devices->at[socket], raw);
		if (!event->cm.id) {
			let_go(id);
			return fail(0, event);
		}
	}
	show_params(event);
	act_on(event);
	return event;
}

static int next_event(struct channel *channel, struct rdma_cm_event **event)
{
	for (;;) {
		int cancellation, socket = ready_socket(channel);
		if (socket < 0)
			return errno;
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
		*event = (struct rdma_cm_event *)translate(channel, socket);
		int error = *event ? 0 : errno;
		pthread_setcancelstate(cancellation, NULL);
		if (*event || error)
			return error;
	}
}

static void stop_waiting(void *channel)
{
	release_channel(channel);
}

// Programs destroy a channel while a thread still waits on it, and expect that thread to sleep on.
int rdma_get_cm_event(struct rdma_event_channel *from, struct rdma_cm_event **event)
{
	struct channel *channel = (struct channel *)from;
	int error;
	if (!event)
		return result(EINVAL);
	channel->users++;
	pthread_cleanup_push(stop_waiting, channel);
	error = next_event(channel, event);
	pthread_cleanup_pop(true);
	return result(error);
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	if (!event)
		return result(EINVAL);
	let_go(((struct event *)event)->held);
	free(event);
	return 0;
}

// Acknowledges the event that a synchronous ID keeps from its last call.
void drop_event(struct id *id)
{
	if (id->cm.event)
		rdma_ack_cm_event(id->cm.event);
	id->cm.event = NULL;
}

// Ends a public function whose outcome is an event. A synchronous ID waits for that.
int finish(struct id *id, int error)
{
	if (error || !id->synchronous)
		return result(error);
	drop_event(id);
	if (rdma_get_cm_event(id->cm.channel, &id->cm.event))
		return -1;
	int status = id->cm.event->status;
	return result(status > 0 ? ECONNREFUSED : -status); // A positive one is the peer's reason.
}

#define EVENT(name) [RDMA_CM_EVENT_##name] = "RDMA_CM_EVENT_" #name

const char *rdma_event_str(enum rdma_cm_event_type type)
{
	static const char *const names[] = {
		EVENT(ADDR_RESOLVED),   EVENT(ADDR_ERROR),       EVENT(ROUTE_RESOLVED), EVENT(ROUTE_ERROR),
		EVENT(CONNECT_REQUEST), EVENT(CONNECT_RESPONSE), EVENT(CONNECT_ERROR),  EVENT(UNREACHABLE),
		EVENT(REJECTED),        EVENT(ESTABLISHED),      EVENT(DISCONNECTED),   EVENT(DEVICE_REMOVAL),
		EVENT(MULTICAST_JOIN),  EVENT(MULTICAST_ERROR),  EVENT(ADDR_CHANGE),    EVENT(TIMEWAIT_EXIT),
	};
	return (size_t)type < sizeof names / sizeof *names ? names[type] : "UNKNOWN EVENT";
}
