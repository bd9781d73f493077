// Event channels.
#include <fcntl.h>
#include <rdma/rsocket.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "internal.h"

static int add_socket(struct channel *channel, int i)
{
	struct rxed_object reply = {0};
	int error = rxed_create_channel(channel->devices->at[i].conn, &reply, RECEIVE_FD(&channel->sockets[i].fd));
	channel->sockets[i].handle = reply.handle;
	if (error || channel->devices->count == 1)
		return error;
	struct epoll_event readable = {.events = EPOLLIN, .data.u32 = i};
	return epoll_ctl(channel->cm.fd, EPOLL_CTL_ADD, channel->sockets[i].fd, &readable) ? errno : 0;
}

struct channel *new_channel(struct devices *devices)
{
	struct channel *channel =
		devices ? calloc(1, sizeof *channel + devices->count * sizeof *channel->sockets) : NULL;
	if (!channel)
		return NULL;
	channel->devices = devices;
	channel->users = 1;
	if (devices->count > 1 && (channel->cm.fd = epoll_create1(EPOLL_CLOEXEC)) < 0)
		return fail(errno, channel);
	for (int i = 0; i < devices->count; i++) {
		channel->sockets[i].fd = -1;
		int error = add_socket(channel, i);
		if (error) {
			release_channel(channel);
			return fail(error, NULL);
		}
	}
	if (devices->count == 1)
		channel->cm.fd = channel->sockets[0].fd;
	return channel;
}

void release_channel(struct channel *channel)
{
	if (--channel->users)
		return;
	for (int i = 0; i < channel->devices->count && channel->sockets[i].handle; i++) {
		rxed_release(channel->devices->at[i].conn, channel->sockets[i].handle);
		close(channel->sockets[i].fd);
	}
	if (channel->devices->count > 1)
		close(channel->cm.fd);
	free(channel);
}

// Returns the index of a socket that is worth reading, or -1. It waits unless the program has set O_NONBLOCK.
int ready_socket(struct channel *channel)
{
	if (channel->devices->at[0].conn->lost) // After a fork the messages are the parent's.
		return result(EIO);
	char first;
	if (channel->devices->count == 1)
		return recv(channel->cm.fd, &first, sizeof first, MSG_PEEK) >= 0 || errno == ECONNRESET ? 0 : -1;
	struct epoll_event event;
	int count = epoll_wait(channel->cm.fd, &event, 1, fcntl(channel->cm.fd, F_GETFL) & O_NONBLOCK ? 0 : -1);
	if (count == 0)
		errno = EAGAIN;
	return count > 0 ? (int)event.data.u32 : -1;
}

// Takes a socket's message without waiting. The error is EAGAIN if another thread was quicker.
int read_socket(struct channel *channel, int i, struct rxed_cm_event *event)
{
	struct rxed_conn *conn = channel->devices->at[i].conn;
	int error = conn->lost ? EIO : rxed_read_event(channel->sockets[i].fd, event, sizeof *event, MSG_DONTWAIT);
	if (error == EIO)
		conn->lost = true;
	return error ? (errno = error) : 0;
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	return (struct rdma_event_channel *)new_channel(open_devices());
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	release_channel((struct channel *)channel);
}

// There are no rsockets, so every descriptor is the kernel's. Programs wait for channels with these.
int rpoll(struct pollfd *fds, nfds_t count, int timeout)
{
	return poll(fds, count, timeout);
}

int rselect(int count, fd_set *readable, fd_set *writable, fd_set *exceptional, struct timeval *timeout)
{
	return select(count, readable, writable, exceptional, timeout);
}
