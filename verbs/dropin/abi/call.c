#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "abi.h"

#define DEFAULT_SOCKET "/run/rxed/rxed.sock"

// Bounds the wait for a daemon that has the socket but is stopped.
static const struct timeval hello_timeout = {.tv_sec = 10};

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(RXED_MAX_DESCRIPTORS * sizeof(int))];
};

struct message {
	struct rxed_message_header header;
	char body[RXED_MAX_MESSAGE]; // Longer than any, so it ends with a zero.
};

int rxed_refuse(int error, const char *why)
{
	const char *verbose = getenv("RXED_VERBOSE");
	if (verbose && *verbose)
		fprintf(stderr, "rxed: %s: %s\n", strerror(error), why);
	return errno = error;
}

static int lose(struct rxed_conn *conn)
{
	conn->lost = true;
	return rxed_refuse(EIO, "rxed has stopped, or the device was opened before a fork; open it again");
}

static int send_request(struct rxed_conn *conn, uint32_t code, const void *request, size_t size, const int *fd)
{
	struct rxed_message_header header = {.code = code};
	struct iovec parts[] = {{&header, sizeof header}, {(void *)request, size}};
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
	union control control = {.bytes = {0}};
	if (fd) {
		control.header.cmsg_len = CMSG_LEN(sizeof *fd);
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), fd, sizeof *fd);
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(sizeof *fd);
	}
	if (TEMP_FAILURE_RETRY(sendmsg(conn->fd, &message, MSG_NOSIGNAL)) >= 0)
		return 0;
	return errno == EPIPE || errno == ECONNRESET ? lose(conn) : errno;
}

// Hands out as many of a message's descriptors as there is room for, and closes the others.
static void take_descriptors(struct msghdr *message, int *into, size_t room)
{
	struct cmsghdr *control = CMSG_FIRSTHDR(message);
	size_t count = control ? (control->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
	for (size_t i = 0; i < count; i++) {
		int fd;
		memcpy(&fd, CMSG_DATA(control) + i * sizeof fd, sizeof fd);
		if (i < room)
			into[i] = fd;
		else
			close(fd);
	}
}

static int receive_reply(struct rxed_conn *conn, void *reply, size_t size, struct rxed_fds *fds)
{
	struct message got = {0};
	union control control;
	struct iovec part = {&got, RXED_MAX_MESSAGE};
	struct msghdr message = {
		.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
	if (TEMP_FAILURE_RETRY(recvmsg(conn->fd, &message, MSG_CMSG_CLOEXEC)) <= 0)
		return lose(conn);
	bool complete = !(message.msg_flags & MSG_CTRUNC);
	take_descriptors(&message, fds->receive, complete ? fds->room : 0);
	if (got.header.error)
		return rxed_refuse(got.header.error, got.body);
	if (size)
		memcpy(reply, got.body, size);
	return complete ? 0 : rxed_refuse(EMFILE, "there is no room for a descriptor; raise the limit on open files");
}

int rxed_call(struct rxed_conn *conn, uint32_t code, const void *request, size_t request_size, void *reply,
              size_t reply_size, struct rxed_fds *fds)
{
	struct rxed_fds none = {0};
	if (!fds)
		fds = &none;
	if (conn->lost) // After a fork the lock may be held by a thread that is no more.
		return lose(conn);

	int cancellation;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&conn->lock);
	int error = send_request(conn, code, request, request_size, fds->send);
	if (!error)
		error = receive_reply(conn, reply, reply_size, fds);
	pthread_mutex_unlock(&conn->lock);
	pthread_setcancelstate(cancellation, NULL);
	return error;
}

int rxed_release(struct rxed_conn *conn, uint32_t handle)
{
	int error = conn->lost ? 0 : rxed_destroy(conn, &(struct rxed_object){handle}, NULL);
	return conn->lost ? 0 : error;
}

// Says it once even without RXED_VERBOSE, since a program that finds no device may carry on over TCP.
static int report_unreachable(const char *path, int error)
{
	static atomic_bool said;
	const char *remedy = error == EACCES ? "start rxed with a --group that this user is in"
	                                     : "start rxed, and then the program with rxe run";
	if (!atomic_exchange(&said, true))
		dprintf(STDERR_FILENO, "rxed: cannot reach the daemon at %s: %s; %s\n", path, strerror(error), remedy);
	return errno = error;
}

static int greet(struct rxed_conn *conn, uint32_t *devices)
{
	const char *path = getenv("RXED_SOCKET");
	if (!path || !*path)
		path = DEFAULT_SOCKET;
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	if (strlen(path) >= sizeof address.sun_path)
		return rxed_refuse(ENAMETOOLONG, "RXED_SOCKET is too long for a socket; choose a shorter path");
	strcpy(address.sun_path, path);
	if (TEMP_FAILURE_RETRY(connect(conn->fd, (struct sockaddr *)&address, sizeof address)))
		return report_unreachable(path, errno);

	struct rxed_hello_reply hello = {0};
	setsockopt(conn->fd, SOL_SOCKET, SO_RCVTIMEO, &hello_timeout, sizeof hello_timeout);
	int error = rxed_hello(conn, &(struct rxed_hello_request){RXED_VERSION}, &hello, NULL);
	setsockopt(conn->fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0}, sizeof(struct timeval));
	*devices = hello.devices;
	return error;
}

int rxed_connect(struct rxed_conn *conn, uint32_t *devices)
{
	*conn = (struct rxed_conn){.fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0),
	                           .lock = PTHREAD_MUTEX_INITIALIZER};
	if (conn->fd < 0)
		return errno;
	int error = greet(conn, devices);
	if (error) {
		close(conn->fd);
		errno = error;
	}
	return error;
}

void rxed_disconnect(struct rxed_conn *conn)
{
	char end;
	if (!conn->lost && !shutdown(conn->fd, SHUT_WR))
		TEMP_FAILURE_RETRY(recv(conn->fd, &end, sizeof end, 0));
	if (conn->fd >= 0)
		close(conn->fd);
}

int rxed_read_event(int channel, void *event, size_t size, int flags)
{
	memset(event, 0, size);
	ssize_t got = recv(channel, event, size, flags);
	if (got > 0)
		return 0;
	return got == 0 || errno == ECONNRESET ? (errno = EIO) : errno;
}
