// Which paths lead into $RXED_ROOT, where "rxe run" keeps its view of the devices.
//
// It makes system calls directly where the C library's function is one that we wrap.
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "paths.h"

#define KEEPER_SOCKET "/view.sock"

// Bounds the wait for a keeper that is stopped. The program then reads what was last written.
static const struct timeval patience = {.tv_sec = 5};

static const char *const redirected[] = {
	"/dev/infiniband",         "/sys/class/infiniband",             "/sys/devices/virtual/infiniband",
	"/sys/class/misc/rdma_cm", "/sys/devices/virtual/misc/rdma_cm",
};

// A copy, since servers clear their environment or write their title over it.
static char saved_root[sizeof(struct sockaddr_un){0}.sun_path - sizeof KEEPER_SOCKET];

__attribute__((constructor)) static void save_root(void)
{
	const char *value = getenv("RXED_ROOT");
	if (value && strlen(value) < sizeof saved_root)
		strcpy(saved_root, value);
}

// Returns "" if there is none. Other libraries' constructors run before ours.
static const char *root(void)
{
	if (!*saved_root)
		save_root();
	return saved_root;
}

size_t added_length(const char *path, size_t length)
{
	size_t added = strlen(root());
	if (length < added + strlen("/sys") || memcmp(path, root(), added))
		return 0;
	return starts_with(path + added, "/sys") || starts_with(path + added, "/dev") ? added : 0;
}

size_t folder_path(int dir, char *path, size_t size)
{
	char link[sizeof "/proc/self/fd/-2147483648"];
	int error = errno;
	long length;
	if (dir == AT_FDCWD) {
		length = syscall(SYS_getcwd, path, size) - 1;
	} else {
		snprintf(link, sizeof link, "/proc/self/fd/%d", dir);
		length = syscall(SYS_readlinkat, AT_FDCWD, link, path, size - 1);
	}
	errno = error;
	return length > 0 ? length : 0;
}

static bool is_redirected(const char *path)
{
	for (size_t i = 0; i < sizeof redirected / sizeof *redirected; i++)
		if (starts_with(path, redirected[i]))
			return true;
	return false;
}

// It follows a path name by name until that reaches one of ours, and leaves the rest to the kernel.
const char *redirect(int dir, const char *path, char buffer[static PATH_MAX])
{
	if (!path || !(strstr(path, "infiniband") || strstr(path, "rdma_cm")) || !*root())
		return path;
	char *start = stpcpy(buffer, root()), *end = start, *limit = buffer + PATH_MAX;
	if (*path != '/') {
		size_t length = folder_path(dir, start, limit - start);
		if (!length)
			return path;
		end += length > 1 ? length : 0;
	}
	if (strlen(path) + sizeof "/" > (size_t)(limit - end))
		return path;
	for (const char *rest = path + strspn(path, "/"); *rest; rest += strspn(rest, "/")) {
		size_t length = strcspn(rest, "/");
		if (length == 2 && starts_with(rest, "..")) {
			while (end > start && *--end != '/')
				;
		} else if (length != 1 || *rest != '.') {
			*end++ = '/';
			end = mempcpy(end, rest, length);
		}
		*end = '\0';
		rest += length;
		if (is_redirected(start)) {
			strcpy(end, rest);
			return buffer;
		}
	}
	return path;
}

int connect_to_keeper(void)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	strcpy(stpcpy(address.sun_path, root()), KEEPER_SOCKET);
	int fd = *root() ? socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0) : -1;
	if (fd < 0)
		return -1;
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
	if (!TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address)))
		return fd;
	close(fd);
	return -1;
}

// The keeper brings the files up to date before it answers any message.
static void refresh(void)
{
	struct nlmsghdr message = {.nlmsg_len = sizeof message, .nlmsg_type = NLMSG_NOOP, .nlmsg_flags = NLM_F_ACK};
	int error = errno, cancellation;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	int fd = connect_to_keeper();
	if (fd >= 0) {
		if (send(fd, &message, sizeof message, MSG_NOSIGNAL) > 0)
			TEMP_FAILURE_RETRY(recv(fd, &message, sizeof message, 0));
		close(fd);
	}
	pthread_setcancelstate(cancellation, NULL);
	errno = error;
}

const char *redirect_to_read(int dir, const char *path, char buffer[static PATH_MAX])
{
	path = redirect(dir, path, buffer);
	if (!path)
		return NULL;
	if (*path == '/' ? added_length(path, strlen(path)) : added_length(buffer, folder_path(dir, buffer, PATH_MAX)))
		refresh();
	return path;
}
