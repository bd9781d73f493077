// Completion channels and asynchronous events. Each is a socket that the daemon writes to, so
// poll, O_NONBLOCK, signals and cancellation work as they do with the kernel's.
#include <search.h>
#include <unistd.h>

#include "internal.h"

static int by_handle(const void *a, const void *b)
{
	uint32_t left = ((const struct event_source *)a)->handle, right = ((const struct event_source *)b)->handle;
	return (left > right) - (left < right);
}

int add_source(struct ibv_context *verbs, struct event_source *source, uint32_t handle, void *object)
{
	struct context *context = context_of(verbs);
	*source = (struct event_source){.handle = handle, .object = object, .acknowledged = PTHREAD_COND_INITIALIZER};
	pthread_mutex_lock(&context->lock);
	void *node = tsearch(source, &context->sources, by_handle);
	pthread_mutex_unlock(&context->lock);
	return node ? 0 : (errno = ENOMEM);
}

// Destroys the daemon's object, and waits until the program has acknowledged all its events.
int destroy_source(struct ibv_context *verbs, struct event_source *source, uint32_t handle)
{
	struct context *context = context_of(verbs);
	if (handle != source->handle)
		return rxed_refuse(ENOENT, "the object's handle has been overwritten; look for a stray write");
	if (rxed_release(&context->conn, source->handle))
		return errno;
	deliver_all(context);
	int cancellation;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&context->lock);
	tdelete(source, &context->sources, by_handle);
	while (source->unacknowledged && !context->conn.inherited)
		pthread_cond_wait(&source->acknowledged, &context->lock);
	pthread_mutex_unlock(&context->lock);
	pthread_setcancelstate(cancellation, NULL);
	return 0;
}

// Returns the object of an event and keeps it until that is acknowledged, or NULL if it is gone.
static void *hold(struct context *context, uint32_t handle)
{
	pthread_mutex_lock(&context->lock);
	struct event_source **node = tfind(&(struct event_source){.handle = handle}, &context->sources, by_handle);
	void *object = node ? (*node)->object : NULL;
	if (node)
		(*node)->unacknowledged++;
	pthread_mutex_unlock(&context->lock);
	return object;
}

static void acknowledge(struct ibv_context *verbs, struct event_source *source, uint32_t count)
{
	struct context *context = context_of(verbs);
	if (context->conn.inherited)
		return;
	pthread_mutex_lock(&context->lock);
	source->unacknowledged -= smaller(count, source->unacknowledged);
	pthread_cond_signal(&source->acknowledged);
	pthread_mutex_unlock(&context->lock);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct rxed_object reply = {0};
	struct channel *channel = calloc(1, sizeof *channel);
	if (!channel || rxed_create_channel(conn_of(context), &reply, RECEIVE_FD(&channel->verbs.fd)))
		return abandon(context, reply.handle, &(struct mapping){0}, channel);
	channel->verbs.context = context;
	channel->handle = reply.handle;
	return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	if (rxed_release(conn_of(channel->context), ((struct channel *)channel)->handle))
		return errno;
	close(channel->fd);
	free(channel);
	return 0;
}

// Waits for an event of a kind, and returns its object, which is NULL for the device's own.
static int next_event(struct context *context, int channel, uint8_t kind, struct rxed_event *event, void **object)
{
	for (;;) {
		int error = context->conn.lost ? (errno = EIO) : rxed_read_event(channel, event, sizeof *event, 0);
		if (error)
			return error;
		if (event->kind == kind && ((*object = hold(context, event->handle)) || !event->handle))
			return 0;
	}
}

static void stop_waiting(void *context)
{
	release_context(context);
}

// Is next_event for a program that may close the device meanwhile, or cancel the thread.
// The event is DEVICE_FATAL, once, if the asynchronous ones have ended.
static int await_event(struct context *context, int channel, uint8_t kind, struct rxed_event *event, void **object)
{
	int error;
	context->users++;
	pthread_cleanup_push(stop_waiting, context);
	error = next_event(context, channel, kind, event, object);
	if (error == EIO && kind == RXED_EVENT_ASYNC && !atomic_exchange(&context->fatal_reported, true)) {
		context->conn.lost = true;
		*event = (struct rxed_event){.type = IBV_EVENT_DEVICE_FATAL};
		error = 0;
	}
	pthread_cleanup_pop(true);
	return error;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct rxed_event event;
	void *object;
	if (await_event(context_of(channel->context), channel->fd, RXED_EVENT_COMPLETION, &event, &object))
		return -1;
	*cq = object;
	*cq_context = (*cq)->cq_context;
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	acknowledge(cq->context, &((struct cq *)cq)->source, count);
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *to)
{
	struct rxed_event event;
	void *object = NULL;
	if (await_event(context_of(context), context->async_fd, RXED_EVENT_ASYNC, &event, &object))
		return -1;
	*to = (struct ibv_async_event){.element.qp = object, .event_type = event.type}; // Or the CQ or the SRQ.
	if (!event.handle && event.type != IBV_EVENT_DEVICE_FATAL)
		to->element.port_num = PORT;
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		ibv_ack_cq_events(event->element.cq, 1);
		break;
	case IBV_EVENT_QP_FATAL ... IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		acknowledge(event->element.qp->context, &((struct qp *)event->element.qp)->source, 1);
		break;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		acknowledge(event->element.srq->context, &((struct srq *)event->element.srq)->source, 1);
		break;
	default: // The device's own events hold nothing.
		break;
	}
}
